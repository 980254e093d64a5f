"""`doctor` on the packages around the GPU builds, and `--fix` for each fault."""

import subprocess

import pytest

from support import wheels
from support.extensions import TAG
from support.running import PIP_GPU, cli, linux_only, uv
from test_companions import broken_pair, opencv  # noqa: F401 (a fixture)
from test_imports import package

pytestmark = [linux_only, pytest.mark.usefixtures("no_gpu")]


def causes(venv, *flags, code=1):
    return cli("doctor", "--python", venv.python, "--json", *flags, code=code).json["causes"]


def from_the_index(index, venv, *some):
    index.add(*some)
    pins = ("==".join(name.split("-")[:2]) for name, _ in some)
    uv("pip", "install", "--python", venv.python, "--no-deps", "--default-index", index.url, *pins)


def assert_mended(venv, code, *flags):
    """There is one fault of that kind, and the very command that is printed mends it."""
    [cause] = causes(venv, *flags)
    assert cause["code"] == code
    shim = f'pip_gpu() {{ {" ".join(PIP_GPU)} "$@"; }}; '
    done = subprocess.run(
        shim + cause["command"].replace("pip-gpu ", "pip_gpu "), shell=True, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert causes(venv, *flags, code=0) == []


def test_a_requirement_that_is_not_installed(index, venv):
    index.add(package("lib", "1.0"))
    venv.put(package("app", "1.0", requires=["lib", "never; extra == 'more'", "never; python_version < '3'"]))
    assert_mended(venv, "missing-package")


def test_a_requirement_in_the_wrong_version(index, venv):
    index.add(package("lib", "2.0"))
    venv.put(package("app", "1.0", requires=["lib>=2"]), package("lib", "1.0"))
    assert_mended(venv, "companion-mismatch")


def test_two_packages_that_no_release_of_a_third_satisfies(index, venv):
    index.add(package("old", "2.0", requires=["lib>=2"]))
    from_the_index(
        index,
        venv,
        package("old", "1.0", requires=["lib<2"]),
        package("new", "1.0", requires=["lib>=2"]),
        package("lib", "2.0"),
    )
    assert_mended(venv, "companion-mismatch")


def test_opencvs_side_by_side_and_then_one_taken_out(index, venv):
    index.add(opencv("python"), opencv("python-headless"))
    venv.put(opencv("python"), opencv("python-headless"), package("ocr", "1.0", requires=["opencv-python-headless"]))
    assert_mended(venv, "duplicate-packages")
    assert venv.run("import cv2; print(cv2.kind)") == "python-headless"
    (venv.site / "cv2" / "__init__.py").unlink()
    assert_mended(venv, "duplicate-packages")
    assert venv.run("import cv2; print(cv2.kind)") == "python-headless"


@pytest.fixture
def two_of_one_module(index, venv):
    both = [wheels.wheel(name, "1.0", files={"jwt/__init__.py": f"by = {name!r}"}) for name in ("pyjwt", "jwt")]
    index.add(*both)
    venv.put(*both, package("app", "1.0", requires=["pyjwt"]))


@pytest.mark.usefixtures("two_of_one_module")
@pytest.mark.parametrize("by_fix", [True, False])
def test_of_two_that_share_a_module_the_needed_one_stays(venv, by_fix):
    if by_fix:
        causes(venv, "--fix", code=0)
        for has_both in (True, False):
            cli("undo", "--python", venv.python)
            assert ("jwt" in venv.versions()) == has_both
    else:
        assert_mended(venv, "duplicate-packages")
    assert (venv.run("import jwt; print(jwt.by)"), "jwt" in venv.versions()) == ("pyjwt", False)


@pytest.mark.usefixtures("two_of_one_module")
def test_no_command_is_printed_where_both_are_needed(venv):
    venv.put(package("other", "1.0", requires=["jwt"]))
    before = venv.contents()
    assert [cause["command"] for cause in causes(venv, "--fix")] == [None]
    assert venv.contents() == before


@pytest.mark.usefixtures("two_of_one_module")
def test_a_fix_that_fails_removes_nothing(venv):
    before = venv.contents()
    cli("doctor", "--fix", "--no-index", "--python", venv.python, code=4)
    assert venv.contents() == before


def test_the_requirements_of_an_extra_that_a_package_asks_for(index, venv):
    index.add(package("part", "1.0"))
    venv.put(package("app", "1.0", requires=["lib[x]"]), package("lib", "1.0", requires=["part; extra == 'x'"]))
    assert_mended(venv, "missing-package")


def test_the_users_own_project_is_never_replaced(index, venv, tmp_path):
    index.add(package("proj", "9.0"))
    cli("install", "-e", wheels.project(tmp_path / "proj", "proj", []), "--python", venv.python)
    venv.put(package("app", "1.0", requires=["proj>=2"]))
    assert [cause["command"] for cause in causes(venv, "--fix")] == [None]


def test_namespaces_stray_tests_and_stripped_files_are_no_faults(venv):
    for name in ("one", "two"):
        files = {
            "space/__init__.py": f"# {name}\n",
            f"space/{name}.py": "",
            "tests/conftest.py": name,
            "version.py": name,
        }
        venv.put(wheels.wheel(name, "1.0", files=files | {f"space/{name}.pyi": "", f"space/tests/{name}.py": ""}))
    for stripped in ("space/one.pyi", "space/tests/one.py"):
        (venv.site / stripped).unlink()
    assert causes(venv, code=0) == []


def test_a_package_that_came_as_a_file_is_never_mended_with_a_strangers(index, venv, tmp_path):
    index.add(package("corp", "1.0", "stranger = True", part=""))
    name, data = package("corp", "1.0", part="")
    (tmp_path / name).write_bytes(data)
    cli("install", tmp_path / name, "--python", venv.python)
    (venv.site / "corp" / "part.py").unlink()
    assert name in cli("doctor", "--fix", "--python", venv.python, code=2).text
    assert not venv.run("import corp; print(getattr(corp, 'stranger', ''))")


def built_for(numpy, version):
    names = b"\0numpy.core._multiarray_umath\0" + (b"numpy._core._multiarray_umath\0" if numpy == 2 else b"")
    files = {"frames/__init__.py": "", "frames/_libs.cpython-311-x86_64-linux-gnu.so": names}
    return wheels.wheel("frames", version, ["numpy"], files, TAG)


@pytest.mark.parametrize(("others", "after"), [([], ("1.0", "1.26.4")), (["numpy>=2"], ("2.0", "2.1.0"))])
def test_a_module_that_is_compiled_against_numpy_1(index, venv, others, after):
    index.add(package("numpy", "1.26.4"), built_for(2, "2.0"))
    from_the_index(
        index, venv, built_for(1, "1.0"), package("numpy", "2.1.0"), package("other", "1.0", requires=others)
    )
    assert_mended(venv, "numpy-abi")
    assert (venv.versions()["frames"], venv.versions()["numpy"]) == after


def test_a_known_break(venv, broken_pair):  # noqa: F811
    venv.put(package("app", "1.0", requires=["lib"]), package("lib", "3.0"))
    assert_mended(venv, "companion-mismatch", *broken_pair)
    assert venv.versions() == {"app": "1.0", "lib": "2.0"}


def test_a_break_that_no_release_for_this_gpu_avoids_gets_no_command(venv):
    venv.put(
        package("basicsr", "1.4.2"), wheels.torch("2.8.0", "12.8", "sm_120"), wheels.wheel("torchvision", "0.23.0")
    )
    [cause] = [
        cause for cause in causes(venv, "--gpu", "RTX 5090", "--driver", "580") if "basicsr" in cause["evidence"]
    ]
    assert cause["command"] is None
