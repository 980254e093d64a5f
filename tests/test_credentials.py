"""Secrets stay out of what is printed and written, and that stays valid."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pip_gpu.credentials import redact, redact_settings, strip_credentials, with_quoted_login
from support import wheels
from support.running import cli

H100 = ["--gpu", "h100", "--driver", "580"]


@pytest.mark.parametrize(
    "text",
    [
        "git+https://example.org/team/repo@v1.2",
        "git+https://example.org:8443/repo@release.1",
        "git+https://server:8443/repo@v1.2",
        "git+ssh://git@example.org/repo.git@main",
        "https://example.org/_packaging/feed@Release/simple",
        "http://localhost:8080/a@b.c",
        "Cannot fetch http://example.org: write to me@example.org",
        "http://127.0.0.1:80 answered 500, and app @ http://example.org/a.whl",
        "file:///C:/Users/me@example.org/wheels",
        "http://[::1]:8080/a@b.c",
    ],
)
def test_what_is_no_secret_stays(text):
    assert redact(text) == strip_credentials(text) == with_quoted_login(text) == text


@given(
    st.sampled_from(["me", "__token__"]),
    st.from_regex(r"[a-z0-9][a-z0-9 /@:#?+=%!-]{0,20}", fullmatch=True).filter(lambda text: "://" not in text),
    st.sampled_from(["example.org", "127.0.0.1:8080", "localhost", "nexus:8081"]),
)
def test_any_password_is_found(user, password, host):
    url = f"https://{user}:{password}@{host}/simple"
    assert strip_credentials(url) == strip_credentials(with_quoted_login(url)) == f"https://{host}/simple"
    assert redact(f"Cannot fetch {url}: refused.") == f"Cannot fetch https://****@{host}/simple: refused."


@pytest.mark.slow_cases
@pytest.mark.parametrize("password", ["s3c r3t", "s3c/r3t", "12/s3c@r3t"])
def test_such_a_password_works_and_is_not_written(index, password):
    index.add(wheels.wheel("app", "1.0"))
    index.login = f"me:{password}"
    run = cli("requirements", "app", "--lock", "-i", index.url.replace("//", f"//me:{password}@"), *H100)
    assert "app==1.0" in run.out and f"--index-url {index.url} " in run.out
    assert "s3c" not in run.text and "r3t" not in run.text


def test_json_stays_valid_after_a_token_is_hidden():
    url = "http://127.0.0.1/app-1.0-py3-none-any.whl?token=s3cr3t"
    assert cli("plan", "cupy", f"app @ {url}", *H100, "--json").json["requirements"][-1].endswith("?token=****")


@pytest.mark.parametrize(
    "text",
    [
        "https://host.test/x.whl?auth=s3cr3t",
        "https://host.test/x.whl?a=1&pwd=s3cr3t",
        "https://host.test/t/tk-s3cr3t",
        "https://host.test/api/conda/t/tk-s3cr3t/main",
        'extra-build-variables = { x = { API_KEY = "s3cr3t" } }',
        'password = """s3cr3t"""',
    ],
)
def test_secrets_of_other_shapes_are_hidden(text):
    assert "s3cr3t" not in redact_settings(text)


@pytest.mark.parametrize(
    "url", ["https://host.test/packages/source/t/timm/timm-1.0.tar.gz", "https://host.test/t/torch/"]
)
def test_an_ordinary_path_is_no_secret(url):
    assert strip_credentials(url) == url
