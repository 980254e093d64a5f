"""--on ssh:, against the real sshd. The stand-in driver gives each node its own GPUs."""

import json
import os
import signal
import subprocess
from functools import partial

import pytest

import pip_gpu
from conftest import MODERN
from pip_gpu.errors import NetworkError
from support import clusters, wheels
from support.clusters import A100, V100, wait_until
from support.running import PIP_GPU, cli, other_python

OLD = {"driver": "535.230.02", "cuda": 12020}
BOTH = "sm_70 sm_80"


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    ssh = clusters.start_sshd(tmp_path_factory.mktemp("ssh"))
    yield ssh
    ssh.stop()


@pytest.fixture
def node(sshd, driver_libraries, no_gpu, monkeypatch, tmp_path):
    """Call it to set a node up. The first two have an A100 and a V100, and the login node has no GPU."""
    monkeypatch.setenv("PATH", f"{sshd.bin}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "on-nodes").mkdir()

    def set_up(number, gpus=A100, before="", **variables):
        before = f"export TMPDIR={tmp_path / 'on-nodes'} OPENBLAS_NUM_THREADS=1\n{before}"
        sshd.set_up_node(f"node{number}", driver_libraries, gpus, before, **variables)

    set_up(1)
    set_up(2, V100)
    yield set_up
    wait_until(lambda: not os.listdir(tmp_path / "on-nodes"), 10)


def without(folder):
    """Commands after which a node sees an empty folder there."""
    return f"""exec unshare -m sh -c 'mount -t tmpfs none "{folder}"; NODE=none exec python3 "$@"' - "$@\""""


def outcomes(document):
    return {one["machine"]: (one["status"], one["cause"]) for one in document["machines"]}


def test_kinds_are_counted_and_the_odd_and_the_absent_are_named(node):
    for number in (1, 2, 3):
        node(number, f"{A100},{A100}")
    node(4, A100, **OLD)
    node(5, V100, nvml=18, cuinit=803)
    said = cli("detect", "--on", "ssh:node[1-5],off,locked").text
    assert "3 nodes 2 x NVIDIA A100-SXM4-80GB (8.0), driver 580.95.05, CUDA 13.0 node[1-3]" in said
    assert "node4: an older driver and fewer GPUs than the 3 others" in said
    assert "node5 linux-x86_64" in said and "differ in version" in said
    assert "off (down): It gave no answer: Connection refused." in said
    assert "locked (refused): The login was refused: Permission denied" in said


@pytest.mark.slow
def test_a_saved_cluster_is_read_back_whole_and_gives_the_same_plan(node, tmp_path):
    node(1, mig=2)
    node(3, "", nvml=9, cuinit=100)
    on = ("--on", "ssh:node[1-3],off")
    live = cli("detect", *on, "--json")
    (tmp_path / "saved.json").write_text(live.out)
    assert cli("detect", "--machine", "saved.json", "--json").json == live.json
    assert [one["node"] for one in live.json["machines"]] == ["node1", "node2", "node3"]
    plan = cli("plan", "cupy", *on, "--json").json
    assert plan == cli("plan", "cupy", "--machine", "saved.json", "--json").json
    assert plan["packages"][0]["name"] == "cupy-cuda12x"
    assert {warning.split(" (")[0] for warning in plan["warnings"]} >= {"Left out node3", "Left out off"}
    assert "off (down)" in cli("plan", "cupy", *on, "--require-gpu", code=1).text


def test_the_absent_nodes_of_a_saved_cluster_are_named_by_the_checks(node, venv, tmp_path):
    (tmp_path / "saved.json").write_text(cli("detect", "--on", "ssh:node1,off", "--json").out)
    venv.put(wheels.torch("2.7.1", "12.6", BOTH))
    assert "skipped off down" in cli("doctor", "--machine", "saved.json", "--venv", venv.path).text
    assert "off (down)" in cli("verify", "--machine", "saved.json", "--venv", venv.path).text


def test_it_is_a_setting_a_variable_and_a_keyword_and_mixes_with_other_machines(node, tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text('[tool.pip-gpu]\non = "ssh:node2"\n')
    assert pip_gpu.detect().capabilities == [(7, 0)]
    assert pip_gpu.detect(gpu="t4").capabilities == [(7, 5)]
    assert pip_gpu.detect(gpu="t4", on="ssh:node1").capabilities == [(7, 5), (8, 0)]
    monkeypatch.setenv("PIP_GPU_ON", "ssh:node1,node2 ssh:off")
    target = pip_gpu.detect()
    assert [host.node for host in (*target.hosts, *target.left_out)] == ["node1", "node2", "off"]


@pytest.mark.slow
def test_a_requirements_file_records_the_cluster_and_is_checked_against_it(node):
    cli("requirements", "cupy", "--on", "ssh:node1", "-o", "gpu.txt")
    cli("requirements", "--check", "gpu.txt")
    node(1, **OLD)
    cli("requirements", "--check", "gpu.txt", code=1)


@pytest.mark.parametrize(
    ("host", "said"),
    [("locked", "Permission denied"), ("stranger", "Host key verification failed"), ("off", "Connection refused")],
)
def test_a_failed_login_never_prompts_and_is_an_error_that_says_why(node, host, said):
    with pytest.raises(NetworkError, match=said):
        pip_gpu.detect(on=f"ssh:{host}")


@pytest.mark.slow
def test_a_slow_node_a_hung_driver_and_a_node_without_python_are_told_apart(node):
    node(2, before="sleep 30")
    node(3, nvml="hang", cuinit="hang")
    node(4, before="echo 'sh: python3: command not found' >&2; exit 127")
    target = pip_gpu.detect(on="ssh:node[1-4]", node_timeout=4, probe_timeout=1.5)
    problems = {host.node: host.problem and host.problem.code for host in (*target.hosts, *target.left_out)}
    assert problems == {"node1": None, "node2": "slow", "node3": "driver-unresponsive", "node4": "no-python"}


def test_what_nodes_print_stays_text(node):
    node(1, "\x1b]0;title\x07A100\rpassed:8.0", before=r"""printf '{"number": 0}\n\377\033[2Jwelcome'; seq 99999 >&2""")
    node(2, before=r"printf '\033[31mgo\raway\n' >&2; exit 1")
    done = cli("detect", "--on", "ssh:node1,node2")
    assert "]0;title A100 passed (8.0)" in done.text and "[31mgo away" in done.text
    assert all(character.isprintable() or character == "\n" for character in done.out + done.err)


def test_python_3_6_is_enough_on_a_node(node):
    node(1, before=f"PYTHON={other_python('3.6')}", mig=2)
    [host] = pip_gpu.detect(on="ssh:node1").hosts
    assert (host.driver, host.gpus[0].capability, len(host.gpus[0].mig)) == ("580.95.05", (8, 0), 2)


@pytest.mark.slow
def test_logins_that_a_crowded_server_drops_are_tried_again(driver_libraries, tmp_path, monkeypatch):
    ssh = clusters.start_sshd(tmp_path, hosts=12, limits="MaxStartups 3")
    monkeypatch.setenv("PATH", f"{ssh.bin}{os.pathsep}{os.environ['PATH']}")
    target = pip_gpu.detect(on="ssh:node[1-12]")
    ssh.stop()
    assert "drop" in (tmp_path / "log").read_text()
    assert (len(target.hosts), target.left_out) == (12, ())


@pytest.mark.parametrize("command", ["verify", "doctor"])
def test_each_node_gets_its_outcome_and_its_cause(node, venv, command):
    venv.put(wheels.computing_torch("2.14.1", "13.0", MODERN))
    node(3, **OLD)
    node(4, nvml=18, cuinit=803)
    node(5, "", nvml=9, cuinit=100)
    node(6, before=without(venv.path))
    node(7, before=without(venv.site))
    report = cli(command, "--on", "ssh:node[1-7],off", "--venv", venv.path, "--json", code=1).json
    assert outcomes(report) == {
        "node1": ("passed", None),
        "node2": ("failed", "arch-too-old"),
        "node3": ("failed", "driver-too-old"),
        "node4": ("failed", "driver-library-mismatch"),
        "node5": ("failed", "driver-not-loaded"),
        "node6": ("failed", "no-environment"),
        "node7": ("failed", "no-environment"),
        "off": ("skipped", "down"),
    }
    assert "a file system that the nodes share" in report["machines"][5]["detail"]
    assert all(check["machine"] for check in report.get("checks", ()))


def test_a_node_that_is_down_or_busy_is_skipped_unless_gpus_are_required(node, venv):
    venv.put(wheels.computing_torch("2.7.1", "12.6", BOTH))
    node(2, V100, context=2)
    verify = partial(cli, "verify", "--on", "ssh:node1,node2,off", "--venv", venv.path)
    said = verify().text
    assert "passed node1: NVIDIA A100" in said and "skipped off down: It gave no answer" in said
    assert "busy: Another job holds its GPU's memory" in said
    report = verify("--require-gpu", "--json", code=1).json
    assert (report["blame"], [one["status"] for one in report["machines"]]) == (
        "machine",
        ["passed", "failed", "failed"],
    )
    cli("verify", "--on", "ssh:off", "--venv", venv.path, code=4)


def test_a_node_that_is_lost_during_its_test_has_failed(node, venv, tmp_path):
    kill_the_agent = "import os\nos.kill(int(os.environ['AGENT']), 9)\nos._exit(0)"
    venv.put(wheels.computing_torch("2.7.1", "12.6", BOTH, kill_the_agent))
    node(1, before=f"export AGENT=$$ TMPDIR={tmp_path}")
    report = cli("verify", "--on", "ssh:node1", "--on", "ssh:node[1]", "--venv", venv.path, "--json", code=1).json
    assert [(one["status"], one["cause"]) for one in report["machines"]] == [("failed", "lost")]
    assert report["blame"] == "machine" and "out of memory or time" in report["advice"][0]


def test_doctor_looks_at_the_nodes_own_library_path(node, venv, tmp_path):
    venv.put(wheels.torch("2.7.1", "12.6"), *wheels.cuda_libraries("12.6"))
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "libcublas.so.12").write_text("another")
    node(2, V100, before=f"export LD_LIBRARY_PATH=$LD_LIBRARY_PATH:{tmp_path / 'old'}")
    report = cli("doctor", "--on", "ssh:node1,node2", "--venv", venv.path, "--json", code=1).json
    assert outcomes(report) == {"node1": ("passed", None), "node2": ("failed", "library-conflict")}


@pytest.fixture
def install(index, node, venv):
    index.add(wheels.numpy("2.1.0"))

    def run(hosts, code=0, init=""):
        index.add(wheels.computing_torch("2.14.1", "13.0", MODERN), wheels.computing_torch("2.7.1", "12.6", BOTH, init))
        return cli("install", "torch", "--on", f"ssh:{hosts}", "--venv", venv.path, "--json", code=code).json

    return run


def test_one_set_is_installed_for_all_and_proven_on_each_whatever_is_down(install, venv):
    done = install("node1,node2,off")
    assert venv.versions()["torch"] == "2.7.1"
    assert outcomes(done["verification"]) == {
        "node1": ("passed", None),
        "node2": ("passed", None),
        "off": ("skipped", "down"),
    }


def test_a_build_that_fails_on_one_kind_is_rolled_back(install, venv):
    before = venv.contents()
    error = install("node1,node2", 1, "import os\nassert 'V100' not in os.environ['FAKE_GPUS']")["error"]
    assert (error["kept"], error["verification"]["blame"]) == (False, "build")
    assert "node2" in error["message"] and venv.contents() == before


@pytest.mark.slow_cases
@pytest.mark.parametrize("fault", ["mismatch", "not shared", "unlike its twin", "killed"])
def test_a_faulty_node_fails_the_install_and_rolls_nothing_back(install, node, venv, fault):
    settings = {
        "mismatch": {"nvml": 18, "cuinit": 803},
        "not shared": {"before": without(venv.path)},
        "unlike its twin": {"gpus": V100, "fault": "skewed", "fault_on": 0, "fault_in": "matmul"},
        "killed": {"kill": 1},
    }
    node(3, **settings[fault])
    error = install("node2,node3", 1, "import os\nif 'FAKE_KILL' in os.environ: os.kill(os.getpid(), 9)")["error"]
    assert (error["kept"], error["verification"]["blame"]) == (True, "machine")
    assert "node3" in error["message"] and venv.versions()["torch"] == "2.7.1"


@pytest.mark.slow_cases
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_an_interrupt_ends_the_tests_on_the_nodes(node, venv, tmp_path, name):
    started = tmp_path / "started"
    lock = f"import fcntl, time\nfile = open({str(started)!r}, 'w')\nfcntl.flock(file, fcntl.LOCK_EX)\ntime.sleep(600)"
    venv.put(wheels.torch("2.7.1", "12.6", init=lock))
    process = subprocess.Popen(
        [*PIP_GPU, "verify", "--on", "ssh:node1", "--venv", venv.path, "--json"], stdout=subprocess.PIPE
    )
    wait_until(started.exists)
    process.send_signal(signal.Signals[name])
    said = process.communicate(timeout=30)[0]
    assert name == "SIGKILL" or json.loads(said)["error"]["code"] == "interrupted"
    assert subprocess.run(["flock", "--timeout", "20", started, "true"]).returncode == 0


def test_nodes_that_cannot_share_a_set_get_a_file_for_each_group_that_names_its_gpus(node, tmp_path):
    node(1, "NVIDIA B200:10.0")
    root = (tmp_path / "torch").as_uri()
    said = cli(
        "requirements", "torch>=2.14", "--on", "ssh:node1,node2,off", "--torch-index", root, "-o", "r.txt", code=3
    )
    assert "off: left out" in said.text
    assert "--gpu 7.0 --driver 580.95.05" in (tmp_path / "r-1.txt").read_text()
