"""Where pip goes on, so do we; and what its settings forbid, we do not do."""

import hashlib
import subprocess
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

import pip_gpu
from pip_gpu.errors import InstallerError, NetworkError, UsageError
from pip_gpu.index.cutoff import Cutoff
from pip_gpu.index.pip_config import read_pip_config
from pip_gpu.index.sources import Sources
from pip_gpu.inputs.requirements_files import read_requirements
from support import wheels
from support.index import LoopbackIndex
from support.running import linux_only, other_python

pytestmark = linux_only


@pytest.fixture
def install(index, venv):
    index.add(wheels.wheel("app", "1.0", ["dep"]), wheels.wheel("dep", "1.0"))

    def run(*words, **options):
        return pip_gpu.install(words, python=venv.python, gpu="h100", driver=580, **options)

    return run


@pytest.fixture
def second():
    server = LoopbackIndex()
    yield server
    server.close()


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    ("option", "path", "faults"),
    [
        ("extra_index_url", "/simple", None),
        ("extra_index_url", "/simple", {"/": 401}),
        ("extra_index_url", "/simple", {"/dep/": 500}),
        ("find_links", "/wheels.html", {"/": 403}),
        ("find_links", "/wheels.html", None),
    ],
)
def test_a_secondary_source_that_fails_is_passed_over(install, venv, second, monkeypatch, option, path, faults):
    monkeypatch.setenv("PIP_RETRIES", "0")
    second.faults = faults or second.close() or {}
    done = install("app", **{option: second.root + path})
    assert venv.versions() == {"app": "1.0", "dep": "1.0"}
    assert [warning for warning in done.plan.warnings if f"{second.root}{path} was passed over" in warning]
    second.faults["/absent/"] = 500
    with pytest.raises(InstallerError, match="was passed over"):
        install("absent", **{option: second.root + path})


def test_a_project_is_built_beside_a_dead_extra_index(install, venv, second, tmp_path, monkeypatch):
    second.close()
    monkeypatch.setenv("PIP_RETRIES", "0")
    install(str(wheels.project(tmp_path / "mine", "mine", ["app"], build_requires=["dep"])), extra_index_url=second.url)
    assert set(venv.versions()) == {"mine", "app", "dep"}


def test_a_wheelhouse_does_without_the_main_index(install, index, venv, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_RETRIES", "0")
    index.faults["/simple/"] = 503
    name, data = wheels.wheel("local", "1.0")
    (tmp_path / name).write_bytes(data)
    install("local", find_links=".")
    assert venv.versions() == {"local": "1.0"}
    with pytest.raises(NetworkError, match="503"):
        install("app", find_links=".")


def test_find_links_takes_a_wheels_url_or_path_and_any_web_page(install, second, venv, tmp_path):
    second.add(far := wheels.wheel("far", "1.0"), paged := wheels.wheel("paged", "1.0"))
    name, data = wheels.wheel("near", "1.0")
    (tmp_path / name).write_bytes(data)
    links = (
        f'<base href="{second.root}/files/"><a href="#top">top</a><a href="mailto:a@b"></a><a href="{paged[0]}"></a>'
    )
    second.faults["/docs/"] = links.encode()
    (tmp_path / "r.txt").write_text(f"-f {second.link(far[0])}\n-f {name}\n-f {second.root}/docs/\nfar\nnear\npaged\n")
    install(requirement="r.txt")
    assert set(venv.versions()) == {"far", "near", "paged"}


@pytest.mark.parametrize(
    ("variable", "said"),
    [
        ("PIP_REQUIRE_HASHES", "require-hashes setting demands hashes"),
        ("UV_REQUIRE_HASHES", "UV_REQUIRE_HASHES demands hashes"),
        ("PIP_DRY_RUN", "dry-run"),
    ],
)
def test_a_setting_that_forbids_the_install_is_named(install, venv, monkeypatch, variable, said):
    monkeypatch.setenv(variable, "1")
    with pytest.raises(UsageError, match=said):
        install("app")
    assert venv.versions() == {}


def test_no_deps_holds_as_a_setting(install, venv, monkeypatch):
    monkeypatch.setenv("PIP_NO_DEPS", "1")
    install("app")
    assert set(venv.versions()) == {"app"}


def test_require_hashes_is_met_by_a_lock(install, index, venv, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_REQUIRE_HASHES", "true")
    lines = [f"{name.split('-')[0]}==1.0 --hash=sha256:{digest}\n" for name, digest in index.hashes.items()]
    (tmp_path / "r.txt").write_text(lines[0])
    with pytest.raises(UsageError, match="none for dep"):
        install(requirement="r.txt")
    (tmp_path / "r.txt").write_text("".join(lines))
    install(requirement="r.txt")
    assert set(venv.versions()) == {"app", "dep"}


def test_require_virtualenv(install, venv, monkeypatch):
    monkeypatch.setenv("PIP_REQUIRE_VIRTUALENV", "true")
    monkeypatch.setenv("PIP_BREAK_SYSTEM_PACKAGES", "true")
    with pytest.raises(UsageError, match=r"require-virtualenv.*\n.*--venv"):
        pip_gpu.install("app", python=Path(sys.base_prefix, "bin/python3"), gpu="h100", dry_run=True)
    install("app")
    assert "app" in venv.versions()


def test_uv_no_build_runs_no_build_script(install, index, venv, tmp_path, monkeypatch):
    prelude = f"open({str(tmp_path / 'ran')!r}, 'w').close()\n"
    index.add(wheels.sdist("source", "1.0", wheels.project_files("source", [], prelude=prelude)))
    monkeypatch.setenv("UV_NO_BUILD", "1")
    with pytest.raises(InstallerError):
        install("source")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("variable", ["PIP_UPLOADED_PRIOR_TO", "UV_EXCLUDE_NEWER"])
def test_recent_uploads_are_kept_out(install, index, venv, monkeypatch, variable):
    monkeypatch.setenv(variable, "2026-02-01T00:00:00Z")
    with pytest.raises(UsageError, match=r"cannot be honoured.*gives no upload times"):
        install("app")
    index.add(wheels.wheel("dep", "2.0"), late := wheels.wheel("dep", "1.0", tag="py3-none-any", files={"late.py": ""}))
    for name in index.files:
        month = 3 if "2.0" in name or name == late[0] else 1
        index.attributes[name] = f'data-upload-time="2026-0{month}-01T00:00:00.5Z"'
    install("app")
    assert venv.versions()["dep"] == "1.0" and not (venv.site / "late.py").exists()


@pytest.mark.parametrize(("text", "hours"), [("P7D", 168), ("2 weeks", 336), ("PT12H", 12), ("24 hours", 24)])
def test_a_cutoff_may_be_an_age(text, hours):
    age = datetime.now(timezone.utc) - Cutoff.parse(text, "it").moment
    assert round(age / timedelta(hours=1)) == hours
    with pytest.raises(UsageError, match="it is 'soon'"):
        Cutoff.parse("soon", "it")


def test_an_empty_value_clears_a_weaker_files_as_in_pip(tmp_path, monkeypatch):
    (tmp_path / "pip").mkdir()
    (tmp_path / "pip/pip.conf").write_text("[global]\nextra-index-url = http://127.0.0.1/weak\nclient-cert = kept\n")
    (tmp_path / "strong.conf").write_text("[global]\nextra-index-url =\n[install]\nclient-cert =\n")
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "strong.conf"))
    ask = "from pip._internal.commands import create_command as make; o = make('install').parse_args([])[0];"
    theirs = subprocess.check_output(
        [sys.executable, "-c", ask + "print(o.extra_index_urls, o.client_cert)"], text=True
    )
    ours = read_pip_config()
    assert f"{list(ours.extra_index_urls)} {ours.client_cert}" == theirs.strip() == "[] kept"


def test_an_unyanked_file_beats_its_yanked_sibling(install, index, venv):
    index.add(best := wheels.wheel("dep", "1.0", tag=f"py3{sys.version_info[1]}-none-any", files={"yanked.py": ""}))
    index.attributes[best[0]] = 'data-yanked="broken"'
    install("dep")
    assert (venv.site / "dep").exists() and not (venv.site / "yanked.py").exists()


@pytest.mark.parametrize("algorithm", ["md5", "sha512"])
def test_a_links_hash_of_any_kind_is_checked(install, index, venv, algorithm):
    name = index.pages["/simple/dep/"][0]
    index.fragments[name] = f"{algorithm}={hashlib.new(algorithm, b'another file').hexdigest()}"
    with pytest.raises(InstallerError, match="does not have the hash"):
        install("dep")
    index.fragments[name] = f"{algorithm}={hashlib.new(algorithm, index.files[name]).hexdigest()}"
    install("dep")
    assert "dep" in venv.versions()


def test_a_version_that_is_not_in_its_normal_form(install, index, venv, installer):
    index.add(wheels.wheel("Unidecode", "0.04.21"))
    install("Unidecode==0.04.21")
    assert list(venv.versions()) == ["unidecode"]


def test_only_final(install, index, venv, tmp_path):
    index.add(wheels.wheel("dep", "2.0rc1"), wheels.wheel("app", "2.0rc1", ["dep"]))
    (tmp_path / "r.txt").write_text("--only-final dep\napp\n")
    install(requirement="r.txt", pre=True)
    assert venv.versions() == {"app": "2.0rc1", "dep": "1.0"}


def test_options_in_variables_and_on_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("LINKS", "-f http://127.0.0.1/links")
    monkeypatch.setenv("HASH", f"--hash=sha256:{'0' * 64}")
    monkeypatch.setenv("PASSWORD", "a -b")
    (tmp_path / "r.txt").write_text(
        "${LINKS}\n--extra-index-url http://me:${PASSWORD}@127.0.0.1/x -i http://127.0.0.1/y\napp==1 ${HASH}\n"
    )
    written = read_requirements(files=["r.txt"])
    sources = Sources(extra_index_urls=("displaced",)).with_settings(written.settings)
    assert (sources.find_links, sources.index_url) == (("http://127.0.0.1/links",), "http://127.0.0.1/y")
    assert sources.extra_index_urls == ("http://me:a%20-b@127.0.0.1/x",)
    assert [(str(line), len(line.hashes)) for line in written.lines] == [("app==1", 1)]


def test_the_later_word_about_a_project_wins():
    sources = Sources().with_settings([("--no-binary", "One_Pkg,two"), ("--only-binary", "one-pkg")])
    assert (sources.refuses_source("one-pkg"), sources.builds_from_source("one-pkg")) == (True, False)
    assert not sources.with_settings([("--only-binary", ":none:")]).refuses_source("one-pkg")
    assert not sources.with_settings([("--only-binary", ":all:")]).builds_from_source("two")


def test_a_broken_shim_is_passed_over(tmp_path, monkeypatch):
    version = "3.12" if sys.version_info[:2] != (3, 12) else "3.11"
    real = Path(other_python(version))
    (tmp_path / f"python{version}").write_text("#!/bin/sh\necho 'pyenv: command not found' >&2; exit 127\n")
    (tmp_path / f"python{version}").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{real.parent}")
    assert str(pip_gpu.detect(venv="new", python_version=version, gpu="t4").python) == version


def test_a_dry_run_names_the_python_of_the_new_venv(install, tmp_path):
    assert pip_gpu.install("app", venv="new", gpu="t4", dry_run=True).python == tmp_path / "new/bin/python"
    assert not (tmp_path / "new").exists()


def test_a_safety_setting_in_quotes_or_before_a_comment_is_not_dropped(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    (tmp_path / "pip.conf").write_text('[global]\nonly-binary = ":all:"  # policy\n')
    assert read_pip_config().refuses_source("anything")
    (tmp_path / "pip.conf").write_text("[global]\nrequire-hashes = true  # policy\n")
    with pytest.raises(UsageError, match="'true  # policy', and must be true or false"):
        read_pip_config()
