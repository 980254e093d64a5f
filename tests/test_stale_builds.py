"""A build is reused only while all that it read is the same."""

import shutil
from pathlib import Path

import pytest

from support import sources, wheels
from support.killing import H100
from support.running import Venv, cli, linux_only
from support.sources import project

pytestmark = linux_only

CC = "subprocess.run(['cc', '-c', 'host.c', '-o', os.devnull, '-I', os.environ['outside'], *{}], check=True, env={})"
NINJA = """
folder = open(os.environ['DIST_EXTRA_CONFIG']).read().split('= ')[1].strip()
rule = 'rule cc\\n command = cc -MMD -MF $out.d -c $in -o $out -I %s\\n depfile = $out.d\\n deps = gcc\\n'
Path(folder, 'build.ninja').write_text(rule % os.environ['outside'] + 'build host.o: cc %s/host.c\\n' % os.getcwd())
subprocess.run(['ninja', '-C', folder], check=True)
"""
# What the backend does, the file that then changes, and whether an unchanged project is certainly the same.
CHANGES = {
    "a header outside": (CC.format([], None), "outside/config.h", True),
    "a header, by a dependency file": (CC.format(["-MD", "-MF", "build/host.d"], None), "outside/config.h", True),
    "a header, by ninja's log": (NINJA, "outside/config.h", True),
    "a header that no compiler names": (CC.format([], {"PATH": "/usr/bin"}), "outside/config.h", False),
    "a linked folder": ("", "shared/part.cuh", True),
    "a vendored library": ("", "ext/vendor/libfast.so", True),
    "a hidden file": ("Path('.settings').read_text()", "ext/.settings", True),
    "a file outside": ("Path(os.environ['outside'], 'config.h').read_text()", "outside/config.h", True),
    "a new file outside": ("os.listdir(os.environ['outside'])", "outside/new.cu", True),
    "a file that is only looked for": ("os.path.exists(os.environ['outside'] + '/fast.h')", "outside/fast.h", True),
    "the same, with pathlib": ("Path(os.environ['outside'], 'fast.h').is_file()", "outside/fast.h", True),
    "a header that shadows another": ("subprocess.run(['true', '-I' + os.environ['outside']])", "outside/new.h", True),
    "a file that a script names": ("subprocess.run(['sh', 'generate.sh'])", "outside/config.h", True),
    "a file that is opened to append": ("open('.settings', 'a').close(); open('.settings')", "ext/.settings", True),
    "a program on PATH": ("subprocess.run(['foo-config'])", "tools/foo-config", True),
    "a library on LIBRARY_PATH": ("subprocess.run(['true', '-lz'])", "outside/libz.a", True),
    "a static library": ("subprocess.run(['true', '-L' + os.environ['outside'], '-lz'])", "outside/libz.a", True),
}


def install(venv, *more, **options):
    return cli("install", "./ext", *more, *H100, "--python", venv.python, "--no-verify", "--json", **options).json


@pytest.mark.slow_cases
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_input_is_built_again(builds, venv, monkeypatch, change):
    prelude, changed, is_certain = CHANGES[change]
    if prelude is NINJA and not shutil.which("ninja"):
        pytest.skip("needs ninja")
    monkeypatch.setenv("outside", str(Path("outside").absolute()))
    files = ("outside/config.h", "outside/libz.a", "shared/part.cuh", "ext/vendor/libfast.so", "ext/.settings")
    sources.write(".", {**dict.fromkeys(files, "/* one */"), "ext/build/keep": ""})
    sources.write("ext", {"generate.sh": f"cat '{Path('outside/config.h').absolute()}'"})
    sources.program("tools/foo-config", "#!/bin/sh\n")
    monkeypatch.setenv("PATH", str(Path("tools").absolute()), prepend=":")
    if "LIBRARY_PATH" in change:
        monkeypatch.setenv("LIBRARY_PATH", str(Path("outside").absolute()))
    if "host.c" in prelude:
        Path("ext/host.c").write_text('#include "config.h"\n')
    project(prelude=prelude)
    Path("ext/csrc").symlink_to(Path("shared").absolute())
    Path("shared/loop").symlink_to(Path("ext").absolute())
    install(venv)
    install(venv)
    assert builds() == ["ext build"] * (1 if is_certain else 2)
    Path(changed).write_text("#!/bin/sh\n# two" if "tools" in changed else "/* two */")
    install(venv)
    assert builds() == ["ext build"]


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    "reading",
    [
        "os.getenv('fast' + '_math')",
        "dict(os.environ).get('FAST_MATH')",
        "os.environb.get(b'fast_math')",
        "[name for name in os.environ if name.startswith('FAST_')]",
        "os.getenv('CONDA_PREFIX')",
    ],
)
def test_a_variable_that_a_helper_module_reads(builds, venv, reading):
    project(prelude="import importlib; importlib.import_module('tools.flags')")
    sources.write("ext", {"tools/flags.py": f"import os\n{reading}"})
    install(venv)
    assert install(venv, env={"UNRELATED": "1"})["changes"] == []
    install(venv, env={"fast_math": "s3cr3t", "FAST_MATH": "s3cr3t", "CONDA_PREFIX": "s3cr3t"})
    install(venv)
    assert builds() == ["ext build"] * 2 and "fast_math" not in sources.seen(venv)["env"]
    assert not [path for path in Path("caches").rglob("inputs.json") if "s3cr3t" in path.read_text()]


def test_a_wheel_that_was_built_against_numpy_1_is_not_reused_beside_numpy_2(builds, venv, tmp_path):
    project()
    install(venv, "numpy==1.26.4")
    install(Venv(tmp_path / "second"), "numpy==2.1.0")
    install(Venv(tmp_path / "third"), "numpy==1.26.4")
    assert builds() == ["ext build"] * 2


def test_force_reinstall_always_builds(builds, venv):
    project()
    install(venv)
    install(venv, "--force-reinstall")
    assert builds() == ["ext build"] * 2


def test_a_plain_folder_is_built_once_and_installed_again_only_when_it_differs(index, venv, tmp_path):
    calls = tmp_path / "calls"
    files = wheels.project_files("ext", [])
    files["pyproject.toml"] += '[project]\nname = "ext"\nversion = "1.0"\n'
    files["backend.py"] = files["backend.py"].replace(
        "    stem =", f"    open({str(calls)!r}, 'a').write('x')\n    stem ="
    )
    sources.write("ext", files)
    assert len(install(venv)["changes"]) == 1 and calls.read_text() == "x"
    assert install(venv)["changes"] == []
    Path("ext/ext.py").write_text("answer = 43")
    install(venv)
    assert venv.run("import ext; print(ext.answer)") == "43"


@pytest.mark.slow_cases
def test_a_new_commit_counts_for_a_build_that_asks_git(builds, venv):
    project(prelude="subprocess.run(['git', 'rev-list', '--count', 'HEAD'])")
    Path(".gitignore").write_text("/*\n!/ext\n!/notes")
    for text in ("one", "two"):
        Path("notes").write_text(text)
        sources.commit(".")
        install(venv)
        install(venv)
    assert builds() == ["ext build"] * 2


def test_without_isolation_a_plain_build_finds_the_environments_headers(index, venv):
    venv.put(wheels.wheel("headers", "1", files={"headers-1.data/data/include/h.h": ""}))
    sources.write("ext", wheels.project_files("ext", [], prelude="import sys; open(sys.prefix + '/include/h.h')\n"))
    install(venv, "--no-build-isolation")
    assert "ext" in venv.versions()
