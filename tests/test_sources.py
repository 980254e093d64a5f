"""The user's set-up holds, and what comes over the network is checked."""

import shutil
import ssl
import subprocess
import sys

import certifi
import pytest

from pip_gpu.index.pip_config import default_index_url, read_pip_config, without_pip_settings
from support import wheels
from support.index import LoopbackIndex
from support.running import cli, linux_only

pytestmark = linux_only


def install(venv, *arguments, **more):
    return cli(
        "install", "--python", venv.python, "--no-verify", "--gpu", "h100", "--driver", "580", *arguments, **more
    )


def test_pips_files_give_the_index_links_and_constraints(stocked, venv, installer, tmp_path, monkeypatch):
    (tmp_path / "links").mkdir()
    name, data = wheels.wheel("local", "1.0")
    (tmp_path / "links" / name).write_bytes(data)
    (tmp_path / "c.txt").write_text("torch<2.8\nnumpy<2\n")
    (tmp_path / "pip.conf").write_text(
        f"[global]\nindex-url = {stocked.url}\n[install]\nconstraint = {tmp_path}/c.txt\n"
    )
    (venv.path / "pip.conf").write_text(f"[global]\nfind-links = {tmp_path}/links\n")
    monkeypatch.delenv("PIP_INDEX_URL")
    install(venv, "torch", "local", env={"PIP_CONFIG_FILE": str(tmp_path / "pip.conf")})
    assert venv.versions().items() >= {"torch": "2.7.1", "numpy": "1.26.4", "local": "1.0"}.items()


@pytest.mark.slow_cases
@pytest.mark.parametrize("way", ["url", "netrc"])
def test_credentials_are_used_and_never_shown_or_written(stocked, venv, installer, tmp_path, way):
    stocked.login = "me:s3cr3t"
    secret = {
        "PIP_INDEX_URL": stocked.url.replace("//", "//me:s3cr3t@"),
        "PIP_GPU_TORCH_INDEX": stocked.torch_url.replace("//", "//me:s3cr3t@"),
    }
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password s3cr3t\n")
    env = secret if way == "url" else {"NETRC": str(tmp_path / "netrc")}
    runs = [
        install(venv, "torch==2.14.1+cu126", "-v", "--json", env=env),
        install(venv, "absent", "-v", env=env, code=4),
    ]
    assert venv.versions()["torch"] == "2.14.1+cu126"
    assert not any("s3cr3t" in run.text for run in runs)
    written = [path for folder in (venv.path, tmp_path / "caches") for path in folder.rglob("*") if path.is_file()]
    assert not [path for path in written if b"s3cr3t" in path.read_bytes()]


def test_a_proxy_carries_everything(stocked, venv):
    origin = LoopbackIndex()  # it is empty: only the proxy has the packages
    try:
        install(venv, "torch", "--torch-index", "none", env={"PIP_INDEX_URL": origin.url, "PIP_PROXY": stocked.root})
    finally:
        origin.close()
    assert (venv.versions()["torch"], origin.log) == ("2.14.1", [])


@pytest.mark.slow
def test_a_private_certificate_authority(venv, tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    subprocess.run(
        [*new, "-subj", "/CN=ca", "-keyout", "ca.key", "-out", "ca.pem", "-addext", "keyUsage=keyCertSign"],
        check=True,
        capture_output=True,
    )
    leaf = [
        "-CA",
        "ca.pem",
        "-CAkey",
        "ca.key",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-addext",
        "basicConstraints=CA:FALSE",
    ]
    subprocess.run(
        [*new, "-subj", "/CN=index", "-keyout", "index.key", "-out", "index.pem", *leaf],
        check=True,
        capture_output=True,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("index.pem", "index.key")
    server = LoopbackIndex(context)
    server.add(wheels.wheel("one", "1.0"), wheels.wheel("two", "1.0"), wheels.wheel("three", "1.0"))
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    # The system's store is where OpenSSL looks by default, so it is replaced for one process.
    store = ssl.get_default_verify_paths().cafile
    in_store = ["unshare", "-rm", "sh", "-c", f'mount --bind ca.pem {store} && "$@"', "sh"]
    try:
        install(venv, "one", "-i", server.url, code=4, env={"PIP_RETRIES": "0"})
        install(venv, "one", "-i", server.url, env={"PIP_CERT": str(tmp_path / "ca.pem")})
        install(venv, "two", "-i", server.url, "--trusted-host", "127.0.0.1")
        assert set(venv.versions()) == {"one", "two"}
        if not store or subprocess.run([*in_store, "true"], capture_output=True).returncode:
            pytest.skip("cannot stand in for the system's certificates")
        install(venv, "three", "-i", server.url, prefix=in_store)
        # As in pip, a named certificate adds to the system's.
        install(venv, "one", "-U", "-i", server.url, "--cert", certifi.where(), prefix=in_store)
    finally:
        server.close()
    assert "three" in venv.versions()


NUMPY = "numpy-2.1.0-py2.py3-none-any.whl"


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    ("fault", "said"), [("hash", "does not have the hash"), ("cut", "broke off"), ([500] * 9, "500")]
)
def test_a_bad_download_changes_nothing(stocked, venv, installer, fault, said):
    venv.put(wheels.torch("2.14.1+cpu", None))
    before = venv.contents()
    if fault == "hash":
        stocked.files[NUMPY] = wheels.wheel("numpy", "2.1.0")[1]
    else:
        stocked.faults[NUMPY] = fault[:]
    assert said in install(venv, "torch", code=4).text
    assert venv.contents() == before


def test_a_download_that_fails_once_is_tried_again(stocked, venv):
    stocked.faults[NUMPY] = [503, "cut"]
    install(venv, "torch")
    assert venv.versions()["numpy"] == "2.1.0"


def test_an_index_that_is_down_exits_4(stocked, venv):
    stocked.faults["/simple/"] = 502
    assert install(venv, "cupy", "--json", code=4).json["error"]["code"] == "network-failed"


@pytest.mark.slow
def test_a_corrupt_cache_is_refilled(stocked, venv, tmp_path):
    install(venv, "numpy", "--installer", "pip")
    cached = next((tmp_path / "caches" / "PIP_GPU_CACHE_DIR").rglob(NUMPY))
    cached.write_bytes(b"junk")
    cli("install", "numpy", "--gpu", "t4", "--venv", "second", "--installer", "pip", "--no-verify")
    assert cached.read_bytes() == stocked.files[NUMPY]


@pytest.mark.slow_cases
def test_the_users_hashes_are_enforced(stocked, venv, installer, tmp_path):
    stocked.add(app := wheels.wheel("app", "1.0", ["numpy"]))
    lines = [f"app==1.0 --hash=sha256:{stocked.hashes[app[0]]}", f"numpy==2.1.0 --hash=sha256:{stocked.hashes[NUMPY]}"]
    for text, code, said in [
        (lines[0], 2, "none for numpy"),
        (f"{lines[0]}\nnumpy==2.1.0 --hash=sha256:{'0' * 64}", 4, "does not have the hash given by the requirements"),
        ("\n".join(lines), 0, "install 2 new packages"),
    ]:
        assert venv.versions() == {}
        (tmp_path / "r.txt").write_text(text)
        assert said in install(venv, "-r", "r.txt", code=code).text


@pytest.mark.parametrize("named", [False, True])
def test_configuration_is_layered_as_pip_itself_layers_it(tmp_path, monkeypatch, named):
    layers = {
        "system/pip": "index-url cert proxy client-cert",
        "home/.pip": "index-url cert proxy",
        "config/pip": "index-url cert",
        "named": "index-url",
    }
    for folder, keys in layers.items():
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "pip.conf").write_text(
            "[global]\n" + "".join(f"{key} = {folder}\n" for key in keys.split())
        )
    for key, folder in {"XDG_CONFIG_DIRS": "system", "HOME": "home", "XDG_CONFIG_HOME": "config"}.items():
        monkeypatch.setenv(key, str(tmp_path / folder))
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "named" / "pip.conf") if named else str(tmp_path / "absent"))
    ask = (
        "from pip._internal.commands import create_command as make; options = make('install').parse_args([])[0];"
        "print(options.index_url, options.cert, options.proxy, options.client_cert)"
    )
    ours = read_pip_config()
    theirs = subprocess.check_output([sys.executable, "-c", ask], text=True).split()
    assert [ours.index_url, ours.cert, ours.proxy, ours.client_cert] == theirs
    assert (ours.index_url, ours.client_cert) == ("named" if named else "config/pip", "system/pip")


def test_the_default_index_is_pips_own():
    assert default_index_url() in subprocess.check_output(
        [sys.executable, "-m", "pip", "--isolated", "download", "-h"], text=True, env=without_pip_settings()
    )


def test_a_constraint_that_holds_a_framework_back_is_called_one(tmp_path):
    (tmp_path / "c.txt").write_text("torch<=2.8.0\n")
    found = cli("plan", "torch", "-c", "c.txt", "--gpu", "h100", "--driver", "580", "--json").json
    assert found["rejected"][0]["reason"] == "does not match the constraint torch<=2.8.0 (c.txt:1)"
