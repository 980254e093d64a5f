from random import Random

import pytest
from packaging.requirements import Requirement

import pip_gpu
from pip_gpu.errors import NoFitError, UsageError
from pip_gpu.matrix.load import load_matrix
from support.running import cli

MIRROR = "http://127.0.0.1/whl"  # planning is offline, so nothing listens there
USUAL = {"platform": "linux-x86_64", "python_version": "3.12", "glibc": "2.35", "torch_index": MIRROR}


def plan(request, **options):
    return pip_gpu.plan(request.split(), **{**USUAL, **options})


def chosen(request, **options):
    return " ".join(f"{package.name}=={package.version}" for package in plan(request, **options).packages)


@pytest.mark.parametrize(
    ("request_", "options", "expected"),
    [
        ("torch", {"gpu": "GTX 1080 Ti", "driver": 580}, "torch==2.14.1+cu126"),
        ("torch", {"gpu": "GTX 1080 Ti", "driver": 580, "torch_index": "none"}, "torch==2.7.1"),
        ("torch", {"gpu": "k80", "driver": 470}, "torch==2.3.1+cu118"),
        ("torch", {"gpu": "rtx5090", "driver": 570}, "torch==2.13.0+cu129"),
        ("torch<2.8", {"gpu": "b200", "driver": 580}, "torch==2.7.1+cu128"),
        ("torch==2.8.0", {"gpu": "t4", "driver": 535}, "torch==2.8.0"),
        ("torch==2.8.0", {"gpu": "t4", "driver": 560, "platform": "windows"}, "torch==2.8.0+cu126"),
        ("torch==2.8.0+cu129", {"gpu": "t4"}, "torch==2.8.0+cu129"),
        ("torch", {"gpu": "t4", "backend": "cu128"}, "torch==2.11.0+cu128"),
        ("torch", {"gpu": "gh200", "driver": 580, "platform": "linux-aarch64"}, "torch==2.16.0"),
        ("torch", {"gpu": "a100", "glibc": "2.17", "torch_index": "none"}, "torch==2.6.0"),
        ("torch", {"gpu": "12.2", "driver": 700}, "torch==2.16.0"),
        ("torchvision==0.18.1", {"gpu": "t4"}, "torch==2.3.1 torchvision==0.18.1"),
        (
            "torchaudio torchvision",
            {"gpu": "v100"},
            "torch==2.14.1+cu126 torchvision==0.29.1+cu126 torchaudio==2.11.0+cu126",
        ),
        (
            "torch==2.8.0 torchvision",
            {"gpu": "rtx4090", "platform": "windows"},
            "torch==2.8.0+cu129 torchvision==0.23.0+cu129",
        ),
        ("cupy", {"gpu": "v100", "driver": 580}, "cupy-cuda12x==14.3.0"),
        ("cupy", {"gpu": "k80", "driver": 470}, "cupy-cuda11x==13.6.0"),
        ("cupy", {"gpu": "h100", "driver": 580}, "cupy-cuda13x==14.2.0"),
        ("cupy", {"gpu": "t4", "driver": 440}, "cupy-cuda102==12.3.0"),
        ("cupy", {"gpu": "t4", "driver": "450.51.05"}, "cupy-cuda110==12.3.0"),
        ("CuPy_CUDA12x", {"gpu": "h100", "driver": 580}, "cupy-cuda12x==14.3.0"),
        ("torch cupy", {"gpu": "h100", "driver": 580}, "torch==2.16.0 cupy-cuda13x==14.2.0"),
        ("cupy-cuda12x torch", {"gpu": "h100", "driver": 580}, "torch==2.14.1+cu126 cupy-cuda12x==14.3.0"),
        (
            "chainer==4.2.0",
            {"gpu": "k80", "toolkit": "8.0", "python_version": "3.6"},
            "chainer==4.2.0 cupy-cuda80==4.5.0",
        ),
        ("chainer", {"gpu": "v100", "python_version": "3.8", "toolkit": "10.2"}, "chainer==7.8.1 cupy-cuda102==7.8.0"),
    ],
)
def test_choices(request_, options, expected):
    assert chosen(request_, **options) == expected


@pytest.mark.parametrize(
    ("gpu", "driver", "minor"),
    [("k80", 470, "11.8"), ("a100", 535, "12.2"), ("a100", 550, "12.4"), ("v100", 580, "12.9"), ("h100", 580, "13.0")],
)
def test_libraries_stay_at_the_drivers_cuda_where_such_wheels_exist(gpu, driver, minor):
    libraries = plan("cupy", gpu=gpu, driver=driver).requirements[1]
    assert libraries == f"cuda-toolkit[cublas,cudart,cufft,curand,cusolver,cusparse,nvrtc]=={minor}.*"


def test_cupy_takes_from_the_toolkit_only_what_torch_does_not_pin():
    assert "cuda-toolkit[curand]==13.2.*" in plan("cupy-cuda13x[ctk] torch", gpu="h100", driver=580).requirements
    assert not any(
        "toolkit" in text or "ctk" in text for text in plan("cupy-cuda12x[ctk] torch==2.7.1", gpu="t4").requirements
    )


def test_chainer_on_hopper_is_pinned_and_flagged():
    found = plan("chainer", gpu="h100", driver=580, python_version="3.11")
    assert found.requirements[:2] == ("chainer==7.8.1", "cupy-cuda13x==13.6.0")
    assert "setuptools<74" in found.requirements
    assert "numpy<2" in found.constraints
    assert any("unofficial" in text and "without cuDNN" in text for text in found.warnings)


def test_json_has_the_contracts_fields_and_other_packages_pass_through():
    options = ["--gpu", "gtx1080ti", "--driver", "580", "--platform", "linux", "--python-version", "3.12"]
    found = cli("plan", "torch", "scipy>=1", "--torch-index", MIRROR, *options, "--json").json
    assert found["packages"][0].items() >= {"name": "torch", "version": "2.14.1+cu126", "cuda": "12.6"}.items()
    assert (found["schema"], found["min_driver"], found["requirements"][-1]) == (1, "525.60.13", "scipy>=1")
    assert found["rejected"][0]["version"] == "2.16.0"
    assert "no code for GTX 1080 Ti" in found["rejected"][0]["reason"]


@pytest.mark.parametrize(
    ("request_", "options", "said"),
    [
        (
            "torch",
            {"gpu": ["gtx1080", "rtx5090"]},
            ["GTX 1080 (6.1) alone: torch 2.14.1+cu126", "RTX 5090 (12.0) alone: torch 2.13.0+cu129"],
        ),
        (
            "torch>=2.15",
            {"gpu": "a100", "driver": 535},
            ["with driver 580: torch 2.16.0", "another build of torch: torch 2.14.1+cu126"],
        ),
        ("torch", {"gpu": "k40c"}, ["with Python 3.7: torch 1.3.0"]),
        ("torch", {"gpu": "rtx4090", "platform": "windows", "torch_index": "none"}, ["with PyTorch's index"]),
        ("torch", {"gpu": "g5g.xlarge", "platform": None}, ["linux-aarch64", "no code for T4G"]),
        ("cupy-cuda13x", {"gpu": "v100", "driver": 580}, ["no code for V100", "cupy-cuda12x 14.3.0"]),
        ("cupy<13.4", {"gpu": "rtx5090"}, ["three-digit"]),
        ("cupy", {"gpu": "k80", "driver": 580}, ["Kepler ends with driver 470", "with driver 470"]),
        ("cupy", {"gpu": "b200", "driver": 535}, ["needs driver 570"]),
        ("cupy-cuda11x torch>=2.8", {"gpu": "t4"}, ["each fits alone"]),
        ("chainer", {"gpu": "h100", "python_version": "3.13"}, ["with Python 3.12"]),
        ("torch==9.9", {"gpu": "t4"}, ["no such release"]),
        ("torch==2.16.0+cu135", {"gpu": "t4", "driver": 620}, ["not confirmed"]),
    ],
)
def test_no_fit_names_the_limit_and_the_smallest_change(request_, options, said):
    with pytest.raises(NoFitError) as caught:
        plan(request_, **options)
    assert [text for text in said if text not in str(caught.value)] == []


def test_no_gpu_never_becomes_a_cpu_build_silently(no_gpu):
    run = cli("plan", "torch", code=3)
    assert "--gpu" in run.text
    assert "--allow-cpu" in run.text
    assert chosen("torch chainer", allow_cpu=True) == "torch==2.16.0+cpu chainer==7.8.1"
    with pytest.raises(NoFitError, match="GPUs only"):
        plan("cupy", allow_cpu=True)


def test_two_builds_of_one_framework_cannot_be_requested_together():
    with pytest.raises(UsageError, match="overwrite each other"):
        plan("cupy-cuda12x cupy-cuda13x", gpu="t4")


@pytest.mark.parametrize(("gpu", "driver"), [("t4", "535"), ("k80", "470"), ("rtx5090", "570"), ("gtx580", "390")])
def test_the_assumed_driver_is_the_nearest_that_supports_the_gpu(gpu, driver):
    found = plan("numpy", gpu=gpu)
    assert found.target.driver == driver
    assert f"R{driver}" in found.warnings[0]


FLOORS = {11: (450, 452), 12: (525, 528), 13: (580, 580)}
DRIVERS = {384: (9, 0), 418: (10, 1), 442: (10, 2), 461: (11, 2), 472: (11, 4), 517: (11, 7), 529: (12, 0)}
DRIVERS |= {537: (12, 2), 552: (12, 4), 572: (12, 8), 577: (12, 9), 581: (13, 0), 596: (13, 2), 700: (13, 5)}
REQUESTS = [
    "torch",
    "torch<2.8",
    "torch<2",
    "torchvision",
    "torchaudio",
    "cupy",
    "cupy<13",
    "cupy-cuda12x",
    "chainer",
    "six",
]


# Each generation of GPUs, with the drivers and Pythons of its years, so that most of what is drawn has an answer.
ERAS = [
    (["3.5", "3.7", "5.0", "5.2", "6.0", "6.1", "7.0"], [418, 442, 461, 472], ["3.6", "3.8"]),
    (["5.0", "5.2", "6.0", "6.1", "7.0", "7.5", "8.0", "8.6"], [472, 517, 529, 537, 552, 572], ["3.8", "3.10"]),
    (["7.0", "7.5", "8.0", "8.6", "8.9", "9.0"], [529, 537, 552, 572, 577], ["3.10", "3.11", "3.12"]),
    (["7.5", "8.6", "9.0", "10.0", "10.3", "12.0"], [577, 581, 596, 700], ["3.11", "3.12", "3.14"]),
]


def draw_case(random):
    """A request and a machine. One in five machines mixes the eras, and so mostly has no answer."""
    one_era = random.random() < 0.8
    eras = [random.choice(ERAS)] * 3 if one_era else random.choices(ERAS, k=3)
    options = {
        "driver": random.choice(eras[1][1]),
        "python_version": random.choice(eras[2][2]),
        "platform": random.choices(["linux-x86_64", "windows-x86_64", "linux-aarch64"], [5, 3, 1])[0],
        "glibc": random.choices(["2.35", "2.28", "2.17"], [3, 2, 1])[0],
    }
    request = random.sample(REQUESTS, random.choice([1, 1, 2, 2, 3]))
    return request, random.sample(eras[0][0], random.randint(1, 2)), options


def outcome(request, gpus, options):
    try:
        return plan(" ".join(request), gpu=gpus, **options)
    except NoFitError as error:
        return str(error)


@pytest.mark.slow_cases
@pytest.mark.parametrize("cases", [12, 120])
def test_no_plan_breaks_a_hard_rule_and_order_changes_nothing(cases):
    random, judged = Random(0), 0
    for _ in range(cases):
        request, gpus, options = draw_case(random)
        found, mirrored = outcome(request, gpus, options), outcome(request[::-1], gpus[::-1], options)
        if isinstance(found, str):
            assert found == mirrored
            continue
        assert (found.packages, found.requirements) == (mirrored.packages, mirrored.requirements)
        assert found.constraints == mirrored.constraints
        assert_hard_rules(found, request, gpus, **options)
        judged += any(choice.candidate.family in ("torch", "cupy") for choice in found.choices)
    assert judged >= cases // 2, "too few examples reach the rules"


def assert_hard_rules(found, request, gpus, driver, python_version, platform, glibc):
    """The rules are written out again here, on purpose, from the matrix's rows."""
    builds = {choice.candidate.family: choice.candidate for choice in found.choices}
    for wanted in map(Requirement, set(request) - {"six"}):
        build = builds[wanted.name.split("-")[0]]
        assert build.release in wanted.specifier
        assert wanted.name in (build.name, build.family)
    assert len({choice.cuda[0] for choice in found.choices if choice.cuda}) <= 1
    for choice in found.choices:
        build = choice.candidate
        assert build.platform == platform
        assert python_version in build.facts.pythons
        assert build.facts.glibc <= (2, int(glibc[2:]))
        assert build.evidence != "assumed"
        if build.facts.tied_to:
            assert builds[build.facts.tied_to.name].release in build.facts.tied_to.specifier
        if build.family in ("torchvision", "torchaudio"):
            assert build.backend == builds["torch"].backend
        if build.family not in ("torch", "cupy"):
            continue
        full = DRIVERS[driver] >= choice.cuda
        assert full or driver >= FLOORS[choice.cuda[0]][platform.startswith("win")]
        for gpu in (tuple(map(int, text.split("."))) for text in gpus):
            native = any(a.capability[0] == gpu[0] and a.capability <= gpu for a in build.code.sass)
            assert native or (DRIVERS[driver] >= build.facts.cuda and any(a.capability <= gpu for a in build.code.ptx))
            if build.family == "cupy":
                known = [arch.capability for arch in load_matrix().toolkit(choice.cuda).targets]
                assert gpu in known or (gpu > max(known) and (full or gpu[0] == max(known)[0]))


def test_the_driver_that_a_refusal_names_is_enough():
    with pytest.raises(NoFitError, match=r"needs driver 450\.80\.02 or newer \(CUDA 11\.2\)"):
        plan("tensorflow", gpu="k80", driver="418", python_version="3.9")
    assert plan("tensorflow", gpu="k80", driver="450.80.02", python_version="3.9").packages


def test_plans_are_values_that_a_set_can_hold():
    assert len({plan("torch cupy", gpu=gpu, driver=580) for gpu in ("v100", "v100", "h100")}) == 2
