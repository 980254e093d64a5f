"""Base images: what their names tell, which one a plan needs, and the first steps of a Dockerfile."""

from __future__ import annotations

import re

from pip_gpu.errors import NoFitError, UsageError
from pip_gpu.export.system_packages import apt_lines
from pip_gpu.machines.distributions import glibc_by_distribution
from pip_gpu.machines.model import Target
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.cuda import Numbers, dotted, needs_jetson_builds, numbers
from pip_gpu.selection.model import Plan

Block = list[str]  # lines that stand together

GCC_OF_SLIM_IMAGES = 12
_NAME = re.compile(r"[a-z0-9][a-zA-Z0-9._/:-]{0,254}(@sha256:[0-9a-f]{64})?")
_HAS_NO_PIP = re.compile(r"(^|/)(nvidia/cuda:.*ubuntu|ubuntu:|debian:|l4t-(base|cuda|jetpack):)")
_FOR_SERVERS = re.compile(r"(^|/)(nvidia/cuda|python|ubuntu|debian|pytorch/pytorch):")
_DEBIAN_OF = {"2.7": "buster", "3.5": "buster", "3.6": "bullseye"}  # the last that each Python's image was built on
_UBUNTU_OF_L4T = {"32": "ubuntu18.04", "35": "ubuntu20.04", "36": "ubuntu22.04"}
_PYTHON_OF = {"ubuntu18.04": "3.6", "ubuntu20.04": "3.8", "ubuntu22.04": "3.10", "ubuntu24.04": "3.12"}
_PYTHON_OF |= {"bullseye": "3.9", "bookworm": "3.11", "trixie": "3.13"}
_JETPACK_IMAGES = {  # by the CUDA that each has
    (10, 2): "nvcr.io/nvidia/l4t-base:r32.7.1",
    (11, 4): "nvcr.io/nvidia/l4t-jetpack:r35.4.1",
    (12, 2): "nvcr.io/nvidia/l4t-jetpack:r36.3.0",
    (12, 6): "nvcr.io/nvidia/l4t-jetpack:r36.4.0",
}
# Debian's packages of Intel's driver are too old for torch. Intel publishes current ones for this Ubuntu.
_INTEL_SYSTEM, _INTEL_ARCHIVE = "ubuntu:24.04", "ppa:kobuk-team/intel-graphics"
_INTEL_DRIVER = ["intel-opencl-icd", "libze-intel-gpu1", "libze1"]


def _system_in(image: str) -> str:
    """Return the image's name, in a form that has its system's name in it."""
    l4t = re.search(r"l4t-\w+:r([0-9]+)", image)
    return _UBUNTU_OF_L4T.get(l4t[1], "") if l4t else image.replace(":", "")


def python_of_image(image: str) -> str:
    """Return the Python version that a base image has, if its name tells.

    Raises UsageError for an image that cannot serve.
    """
    if image and not _NAME.fullmatch(image):
        raise UsageError(f"{image!r} is not an image name.", "Write it as in python:3.12-slim-bookworm.")
    if "alpine" in image:
        raise UsageError("Alpine has no glibc, which GPU wheels need.", "Use a Debian or Ubuntu image.")
    if named := re.search(r"(?:^|/)python:([23]\.[0-9]+)", image):
        return named[1]
    return next((version for system, version in _PYTHON_OF.items() if system in _system_in(image)), "")


def glibc_of_image(image: str, python: str) -> Numbers | None:
    """Find the glibc of a base image, if its name tells; with no name, that of the slim image of a Python."""
    glibcs = glibc_by_distribution()
    usual = glibcs[_DEBIAN_OF.get(python, "bookworm")]
    known = next((glibc for system, glibc in glibcs.items() if system in _system_in(image)), None)
    is_pythons = not image or re.search(r"(^|/)python:", image)  # built on the latest Debian of its day, or a later one
    return known or (usual if is_pythons else None)


def jetpack_image(target: Target) -> str:
    """Return the base for a Jetson whose CUDA libraries come only with JetPack; empty for any other target."""
    cuda = numbers(target.cuda or "0")
    if not any(needs_jetson_builds(capability, cuda) for capability in target.capabilities):
        return ""
    return _JETPACK_IMAGES[max((one for one in _JETPACK_IMAGES if one <= cuda), default=min(_JETPACK_IMAGES))]


def check_serves_jetson(image: str, jetpack: str) -> None:
    """Raises UsageError for an image that is known to lack JetPack's libraries."""
    if _FOR_SERVERS.search(image):
        raise UsageError(
            f"{image} lacks the CUDA libraries of JetPack, which this Jetson needs.", f"Use --base {jetpack}."
        )


def first_blocks(base: str, plan: Plan, matrix: Matrix) -> list[Block]:
    """Return the steps up to an image that has Python, pip and any CUDA toolkit.

    With no `base`, Python's slim image is it.
    """
    if base:
        return (
            [[f"FROM {base}"], apt_lines(["python3", "python3-pip"])]
            if _HAS_NO_PIP.search(base)
            else [[f"FROM {base}"]]
        )
    version = str(plan.target.python)
    if version.endswith("t"):
        raise UsageError("There is no official image of free-threaded Python.", "Name one with --base.")
    slim = f"python:{version}-slim-{_DEBIAN_OF.get(version, 'bookworm')}"
    if plan.target.vendor == "intel" and not plan.cpu:
        # The libraries that this Python links come with Ubuntu's own, which the driver's step installs.
        return [
            [f"FROM {slim} AS python"],
            [f"FROM {_INTEL_SYSTEM}", "COPY --from=python /usr/local /usr/local", "RUN ldconfig"],
        ]
    cuda = next((choice.cuda for choice in plan.choices if choice.libraries == "system"), None)
    return _with_toolkit(slim, cuda, matrix) if cuda else [[f"FROM {slim}"]]


def toolkit_image(cuda: Numbers, matrix: Matrix) -> str:
    """Name NVIDIA's image that has a toolkit. Raises NoFitError if none is known."""
    if not (image := matrix.toolkit(cuda).image):
        message = f"This needs CUDA toolkit {dotted(cuda)}, and pip-gpu knows no image of it."
        raise NoFitError(message, "Name an image that has that toolkit and Python with --base.")
    return f"nvidia/cuda:{image.format(flavour='devel')}"


def _with_toolkit(slim: str, cuda: Numbers, matrix: Matrix) -> list[Block]:
    """NVIDIA's images have no Python, and refuse to start on drivers that minor-version compatibility would allow."""
    return [
        [f"FROM {toolkit_image(cuda, matrix)} AS cuda"],
        [f"FROM {slim}", f"COPY --from=cuda /usr/local/cuda-{dotted(cuda)} /usr/local/cuda"],
        ["ENV CUDA_PATH=/usr/local/cuda \\", "    LD_LIBRARY_PATH=/usr/local/cuda/lib64"],
    ]


def lacks_intel_driver(base: str, step: bool) -> str:
    """Warn of an image into which we cannot put Intel's user-mode driver; empty where we can."""
    if "ubuntu24.04" in _system_in(base) or not (base or step):
        return ""
    return (
        f"The image must have Intel's user-mode driver, which no container runtime mounts: {' '.join(_INTEL_DRIVER)}."
    )


def intel_driver(base: str, step: bool) -> list[Block]:
    """Return the steps that install that driver, where we can."""
    if lacks_intel_driver(base, step):
        return []
    return [
        apt_lines(["gpg-agent", "software-properties-common"]),
        [f"RUN add-apt-repository -y {_INTEL_ARCHIVE}"],
        apt_lines(_INTEL_DRIVER),
    ]
