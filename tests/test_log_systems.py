"""Logs whose wheel is missing because of the C library or the Mac, and not because of the Python."""

import pytest

from pip_gpu.check.diagnose.log_systems import stated_system
from pip_gpu.export.images import glibc_of_image
from support import wheels
from test_cures import first_cause

PLATFORMS = {
    "1.0": ("manylinux2014_x86_64", "manylinux2014_aarch64", "macosx_10_9_x86_64", "macosx_11_0_arm64"),
    "2.0": ("manylinux_2_17_x86_64", "manylinux_2_17_aarch64", "macosx_11_0_arm64"),
    "3.0": ("manylinux_2_28_x86_64", "manylinux_2_28_aarch64", "macosx_14_0_arm64"),
}
NO_WHEEL = "\nERROR: No matching distribution found for odd==3.0"
FROM_UV = (
    "error: Distribution `odd==3.0 @ registry+http://127.0.0.1/simple` can't be installed because it doesn't have a "
    "source distribution or wheel for the current platform\nhint: You're on {} (`{}`), but `odd` (v3.0) only has "
    "wheels for the following platforms: `manylinux_2_28_aarch64`, `manylinux_2_28_x86_64`, `macosx_14_0_arm64`"
)


def add(index, version, minors=(10, 11)):
    tags = (f"cp3{minor}-cp3{minor}-{platform}" for minor in minors for platform in PLATFORMS[version])
    index.add(*(wheels.wheel("odd", version, tag=tag) for tag in tags))


@pytest.fixture
def url(index):
    for version in PLATFORMS:
        add(index, version)
    return index.url


@pytest.mark.parametrize(
    ("log", "said", "command"),
    [
        ("Ubuntu 18.04.6 LTS, Python 3.11" + NO_WHEEL, "glibc 2.27", "pip-gpu install odd==2.0"),
        ("CentOS Linux release 7.9.2009" + NO_WHEEL, "manylinux_2_28_x86_64", "pip-gpu install odd==2.0"),
        ("Linux-5.10-aarch64-with-glibc2.26" + NO_WHEEL, "manylinux_2_28_aarch64", "pip-gpu install odd==2.0"),
        (FROM_UV.format("Linux", "manylinux_2_26_x86_64"), "manylinux_2_28_x86_64", "pip-gpu install odd==2.0"),
        ("(from versions: 1.0, 2.0)" + NO_WHEEL, "glibc before 2.28", "pip-gpu install odd==2.0"),
        ("RHEL 7\nodd-3.0.tar.gz\nFailed building wheel for odd", "glibc 2.17", "pip-gpu install odd==2.0"),
        (
            "Could not find a version that satisfies the requirement odd==3.0 (from app) (from versions: 1.0, 2.0)",
            "The pin is app's own",
            "pip-gpu install odd==2.0",
        ),
        ("FROM python:3.11-alpine" + NO_WHEEL, "`slim`", ""),
        (FROM_UV.format("Linux", "musllinux_1_2_x86_64"), "musl", ""),
        ("Apple M3, Python 3.11 (from versions: 1.0)" + NO_WHEEL, "install an arm64 one", ""),
        (FROM_UV.format("macOS", "macosx_14_0_x86_64"), "odd==1.0, the last", ""),
        ("macOS 12.6, Python 3.11" + NO_WHEEL, "Update macOS. Or take odd==2.0", ""),
        (FROM_UV.format("Windows", "win_amd64"), "none for windows-x86_64", ""),
    ],
)
def test_the_system_is_blamed_where_it_accepts_no_wheel(url, log, said, command):
    cause = first_cause(log, url)
    assert said in cause.fix
    assert cause.command == command


@pytest.mark.parametrize(
    "log",
    [
        "Ubuntu 22.04, Python 3.13" + NO_WHEEL,
        "CentOS 7, Python 3.13\nERROR: No matching distribution found for odd==2.0",
        "Python 3.13 (from versions: 1.0, 2.0)" + NO_WHEEL,
        FROM_UV.format("Linux", "manylinux_2_35_x86_64"),
    ],
)
def test_the_python_is_blamed_where_the_system_accepts_a_wheel(url, log):
    cause = first_cause(log, url)
    assert cause.command.endswith("--python-version 3.11")
    assert "glibc" not in cause.fix


def test_pips_list_overrules_a_system_that_may_be_only_the_host(url, index):
    index.add(wheels.wheel("odd", "4.0", tag="cp311-cp311-manylinux_2_28_x86_64"))
    assert "glibc 2.27" in first_cause("Ubuntu 18.04 (from versions: 2.0)" + NO_WHEEL, url).fix
    assert "glibc 2.27" not in first_cause("Ubuntu 18.04 (from versions: 4.0)" + NO_WHEEL, url).fix


def test_a_list_that_a_python_explains_as_well_blames_no_system(url, index):
    add(index, "2.0", minors=[9])
    assert first_cause("(from versions: 1.0, 2.0)" + NO_WHEEL, url).command.endswith("--python-version 3.11")
    assert "glibc before 2.28" in first_cause("Python 3.11 (from versions: 1.0, 2.0)" + NO_WHEEL, url).fix


def test_an_index_that_is_down_is_asked_once(url, index):
    index.faults["/simple/odd/"] = 503
    assert "few current wheels" in first_cause("CentOS 7" + NO_WHEEL, url).fix
    assert [path for path, _, _ in index.log] == ["/simple/odd/"]


@pytest.mark.parametrize(("system", "is_doubted"), [("CentOS 7", True), ("Alpine Linux", True), ("Debian 12", False)])
def test_without_the_index_only_an_outdated_system_is_doubted(system, is_doubted):
    assert ("few current wheels" in first_cause(system + NO_WHEEL).fix) == is_doubted


@pytest.mark.parametrize(
    ("text", "glibc"),
    [
        ("Red Hat Enterprise Linux Server release 7.9", "2.17"),
        ("Amazon Linux 2", "2.26"),
        ("Amazon Linux 2023", "2.34"),
        ("Debian GNU/Linux 11 (bullseye)", "2.31"),
        ("nvidia/cuda:11.8.0-devel-ubuntu18.04", "2.27"),
        ("Ubuntu 18.04\nldd (Ubuntu GLIBC 2.35-0ubuntu3) 2.35", "2.35"),
        ("[GCC 7.3.1 (Red Hat 7.3.1-5)]", None),
        ("Linux-5.4-x86_64-with-glibc2.10", None),
        ("Ubuntu 18.04 with an image of Ubuntu 22.04", None),
        ("Downloading odd-1.0-cp311-cp311-manylinux_2_17_x86_64.whl", None),
    ],
)
def test_the_glibc_that_a_log_states(text, glibc):
    system = stated_system(text, "linux-x86_64")
    assert (system and system.name.split()[-1]) == glibc


@pytest.mark.parametrize(
    ("image", "glibc"), [("amazonlinux:2", (2, 26)), ("amazonlinux:2023", (2, 34)), ("centos:7", (2, 17))]
)
def test_a_base_image_has_its_distributions_glibc(image, glibc):
    assert glibc_of_image(image, "3.11") == glibc
