"""JAX, TensorFlow, ONNX Runtime, Numba and RAPIDS."""

import pytest

from conftest import MODERN
from pip_gpu.errors import NoFitError
from support import wheels
from support.extensions import compiled, library_wheel
from support.running import cli, linux_only
from test_plan import plan

H100 = ["--gpu", "h100", "--driver", "580"]


@pytest.mark.parametrize(
    ("request_", "gpu", "driver", "wanted"),
    [
        ("jax", "h100", 580, {"jax-cuda13-plugin==0.12.1", "jax[cuda13]==0.12.1"}),
        ("jax[cuda12,k8s]", "h100", 580, {"jax-cuda12-plugin==0.12.1", "jax[cuda12]==0.12.1", "jax[k8s]"}),
        ("jax", "v100", 580, {"jax[cuda12]==0.12.1", "nvidia-cudnn-cu12<9.11"}),
        ("jax torch", "a100", 535, {"jax[cuda12]==0.12.1", "torch==2.14.1+cu126"}),
        ("tensorflow", "v100", 580, {"tensorflow[and-cuda]==2.22.1", "nvidia-cudnn-cu12<9.11"}),
        ("tensorflow torch", "h100", 580, {"tensorflow==2.22.1", "torch==2.14.1+cu126"}),
        ("onnxruntime-gpu", "a100", 535, {"onnxruntime-gpu==1.26.0", "nvidia-cudnn-cu12==9.*"}),
        ("onnxruntime-gpu", "b200", 580, {"onnxruntime-gpu==1.28.0"}),
        ("onnxruntime-gpu[cuda,cudnn]==1.27.0", "t4", 580, {"onnxruntime-gpu==1.27.0", "nvidia-cudnn-cu13==9.*"}),
        ("numba-cuda", "h100", 580, {"numba-cuda[cu13]==0.30.4", "numpy<2.5"}),
        ("numba-cuda", "v100", 580, {"numba-cuda[cu12]==0.30.4"}),
        ("cudf cuml", "h100", 580, {"cudf-cu13==26.10.2", "cuml-cu13==26.10.0"}),
        ("cuml", "v100", 580, {"cuml-cu12==26.10.0"}),
    ],
)
def test_choices(request_, gpu, driver, wanted):
    found = plan(request_, gpu=gpu, driver=driver)
    assert wanted <= {*found.requirements, *found.constraints}


def test_cudnn_is_held_back_only_where_it_must_be():
    assert not any("cudnn" in text for text in plan("jax", gpu="t4").constraints)


def test_tensorflow_warns_where_only_ptx_covers_the_gpu():
    assert any("only through PTX" in text for text in plan("tensorflow", gpu="b200").warnings)
    assert not any("PTX" in text for text in plan("tensorflow", gpu="a100").warnings)


@pytest.mark.parametrize(
    ("request_", "options", "said"),
    [
        ("jax", {"gpu": "t4", "platform": "windows"}, "WSL2"),
        ("tensorflow>2.11", {"gpu": "t4", "platform": "windows"}, "ends with 2.10"),
        ("cudf", {"gpu": "p100"}, "Volta or later"),
        ("cudf>=26", {"gpu": "a100", "driver": "525"}, "with driver 535"),
    ],
)
def test_refusals(request_, options, said):
    with pytest.raises(NoFitError, match=said):
        plan(request_, **options)


def add_jax(index, version, cudnn):
    code = {"jax_plugin/x.so": wheels.library(wheels.fatbin("sm_80", "sm_90"))}
    index.add(wheels.wheel("jax", version, [f"jax-cuda13-plugin=={version}; extra == 'cuda13'"]))
    index.add(wheels.wheel("jax-cuda13-plugin", version, [f"nvidia-cudnn-cu13{cudnn}"], code))


@pytest.mark.slow
@linux_only
def test_a_cpu_only_jax_is_found_and_given_its_plugin(stocked, venv):
    add_jax(stocked, "0.10.2", "")
    venv.put(wheels.wheel("jax", "0.10.2", ["jax-cuda13-plugin==0.10.2; extra == 'cuda13'"]))
    here = ["--python", venv.python, *H100]
    assert cli("doctor", *here, "--json", code=1).json["causes"][0]["code"] == "cpu-only-build"
    assert "CPU build" in cli("verify", *here, code=1).text
    cli("doctor", "--fix", "--no-verify", *here)
    assert venv.versions().items() >= {"jax": "0.10.2", "jax-cuda13-plugin": "0.10.2"}.items()
    assert "nothing to do" in cli("install", "jax", "--no-verify", *here).text


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize(("older", "expected"), [("", ["2.15.0", "0.10.1"]), (">=9.10", ["2.14.1", "0.10.2"])])
def test_torch_holds_while_jax_can_give_way_and_moves_when_it_cannot(stocked, venv, older, expected):
    stocked.add(
        wheels.torch("2.15.0", "13.2", MODERN, ["nvidia-cudnn-cu13==9.1"]), wheels.wheel("nvidia-cudnn-cu13", "9.1")
    )
    stocked.add(*wheels.cuda_libraries("13.2"))
    add_jax(stocked, "0.10.2", ">=9.10")
    add_jax(stocked, "0.10.1", older)
    done = cli("install", "jax", "torch", *H100, "--python", venv.python, "--dry-run", "--json").json
    assert [package["version"] for package in done["packages"]] == expected


@linux_only
def test_the_cpu_build_of_onnxruntime_goes_and_its_dependents_are_met(stocked, venv):
    cpu, gpu = (
        wheels.wheel(n, "1.28.0", files={"onnxruntime/__init__.py": f"kind = {n!r}"})
        for n in ("onnxruntime", "onnxruntime-gpu")
    )
    stocked.add(cpu, gpu, wheels.wheel("app", "1.0", ["onnxruntime>=1.20"]))
    venv.put(gpu, cpu)
    assert "duplicate-packages" in cli("doctor", "--python", venv.python, *H100, code=1).out
    cli("install", "onnxruntime-gpu", "app", *H100, "--python", venv.python, "--no-verify")
    assert "onnxruntime" not in venv.versions()
    assert venv.run("import onnxruntime; print(onnxruntime.kind)") == "onnxruntime-gpu"


OPENS_CUDNN = """
import ctypes
try:
    ctypes.CDLL("libcudnn.so.9")
except OSError:
    raise RuntimeError("a failure that does not tell its cause") from None
"""


@pytest.fixture
def onnxruntime_without_a_loader(stocked, venv):
    cudnn = library_wheel("nvidia-cudnn-cu13", "9.20.0", "cudnn", "libcudnn.so.9")
    stocked.add(cudnn, wheels.wheel("onnxruntime-gpu", "1.28.0", files={"onnxruntime/__init__.py": OPENS_CUDNN}))
    cli("install", "onnxruntime-gpu", *H100, "--python", venv.python, "--no-verify")
    cli("uninstall", "pip-gpu-libraries-for-onnxruntime-gpu", "--python", venv.python, "-y")
    assert "pip-gpu-libraries-for-onnxruntime-gpu" not in venv.versions()


@linux_only
@pytest.mark.usefixtures("onnxruntime_without_a_loader")
def test_doctor_names_the_lack_and_an_install_lets_a_plain_program_find_cudnn(venv):
    [cause] = cli("doctor", "--python", venv.python, *H100, "--json", code=1).json["causes"]
    assert (cause["code"], "nothing loads them" in cause["evidence"]) == ("missing-cuda-library", True)
    assert cli("verify", "--python", venv.python, *H100, "--json", code=1).json["causes"] == [cause]
    cli("install", "onnxruntime-gpu", *H100, "--python", venv.python, "--no-verify")
    assert cli("doctor", "--python", venv.python, *H100, "--json").json["ok"]
    loaded = (
        "import onnxruntime; print(next(l for l in open('/proc/self/maps') if 'libcudnn' in l).split('packages/')[1])"
    )
    assert venv.run(loaded) == "nvidia/cudnn/lib/libcudnn.so.9"

    bundled = compiled(soname="libcudnn.so.9")
    venv.put(wheels.wheel("torch", "2.14.1", files={"torch/lib/libcudnn.so.9": bundled}))
    assert venv.run(loaded) == "torch/lib/libcudnn.so.9"


@pytest.mark.parametrize("gpu", ["v100", "a100", "h100", "b200"])
@pytest.mark.parametrize("beside", [[], ["torch"]])
@pytest.mark.parametrize("name", ["jax", "tensorflow", "onnxruntime-gpu", "numba-cuda", "cudf", "cuml"])
def test_locks_resolve_from_the_real_index(outside, name, beside, gpu):
    target = ["--gpu", gpu, "--driver", "580", "--platform", "linux", "--python-version", "3.12"]
    found = cli("requirements", name, *beside, *target, "--lock", "--json", env=outside).json
    assert {name, *beside} <= {package["framework"] for package in found["packages"]}


@pytest.mark.parametrize("request_", ["cupy", "cupy==14.0.1", "cupy==13.6.0"])
def test_real_cupy_releases_pass_the_checks_that_need_no_gpu(outside, request_):
    """A check that leans on CuPy's internals would fail a sound release, and an older one would be installed."""
    found = cli("install", request_, "--gpu", "v100", "--driver", "580", "--venv", "v", "--json", env=outside).json
    statuses = {check["check"]: check["status"] for check in found["verification"]["checks"]}
    assert statuses["nvrtc-compile"] == "passed"
    assert not [warning for warning in found["warnings"] if "smoke test" in warning]
