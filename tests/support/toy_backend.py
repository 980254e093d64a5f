"""A build backend that behaves as torch's does: it needs torch and an nvcc, and compiles for TORCH_CUDA_ARCH_LIST.

The tests put NAME, VERSION, REQUIRES and PRELUDE in front. What it saw is in the module that it builds, as `seen`.
"""

# ruff: noqa: F821
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

MODULE = NAME.replace("-", "_")
INFO = f"{MODULE}-{VERSION}.dist-info"


def note(hook):
    with open(os.environ.get("toy_calls", os.devnull), "a") as calls:  # noqa: SIM112 (or it would be in the cache's key)
        print(NAME, hook, file=calls)


def metadata():
    headers = ["Metadata-Version: 2.1", f"Name: {NAME}", f"Version: {VERSION}", "Provides-Extra: more"]
    return "\n".join([*headers, *(f"Requires-Dist: {need}" for need in REQUIRES), ""])


def prepare_metadata_for_build_wheel(folder, config_settings=None):
    note("metadata")
    os.mkdir(f"{folder}/{INFO}")
    Path(folder, INFO, "METADATA").write_text(metadata())
    return INFO


def fatbin(targets):
    heads = (struct.pack("<HHIQ8xHHI8xQ", 2, 0x101, 64, 64, 0, 8, int(target), 0) for target in targets)
    entries = b"".join(head.ljust(64, b"\0") + b"\1" * 64 for head in heads)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries if entries else b"\0"


def compiled(settings):
    """The package's files."""
    note("build")
    exec(PRELUDE)
    compiler = os.environ.get("FORCE_CUDA") == "1" and Path(os.environ["CUDA_HOME"], "bin", "nvcc")
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "") if compiler else ""
    targets = [entry.removesuffix("+PTX").replace(".", "") for entry in listed.split(";") if entry]
    seen = {
        "torch": getattr(sys.modules.get("torch"), "__version__", None),
        "nvcc": compiler and subprocess.check_output([compiler, "--version"], text=True).split()[-1],
        "python": sys.prefix,
        "settings": settings,
        "env": {name: value for name, value in os.environ.items() if name != "toy_calls"},
    }
    print("[1/2] nvcc", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        source = f"const unsigned char code[] = {{{','.join(map(str, fatbin(targets)))}}};"
        command = [shutil.which("cc", path=os.defpath), "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/_C.so"]
        subprocess.run(command, input=source, text=True, check=True, env={"PATH": os.defpath})
        library = Path(folder, "_C.so").read_bytes()
    return {f"{MODULE}/_C.so": library, f"{MODULE}/.seen": json.dumps(seen)}


def write_wheel(folder, files):
    files[f"{INFO}/METADATA"] = metadata()
    files[f"{INFO}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-linux_x86_64\n"
    files[f"{INFO}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{INFO}/RECORD"])
    name = f"{MODULE}-{VERSION}-py3-none-linux_x86_64.whl"
    with zipfile.ZipFile(Path(folder, name), "w") as wheel:
        for member, data in files.items():
            wheel.writestr(member, data)
    return name


def build_wheel(folder, config_settings=None, metadata_directory=None):
    init = f"{MODULE}/__init__.py"
    return write_wheel(folder, {init: Path(init).read_text(), **compiled(config_settings)})


def build_editable(folder, config_settings=None, metadata_directory=None):
    for name, data in compiled(config_settings).items():
        Path(name).unlink(missing_ok=True)
        Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return write_wheel(folder, {f"{MODULE}.pth": os.getcwd() + "\n"})
