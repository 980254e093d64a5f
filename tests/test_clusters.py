"""What --on needs no scheduler for."""

import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pip_gpu
from pip_gpu.errors import UsageError
from pip_gpu.export.kubernetes_jobs import jobs_for
from pip_gpu.machines import hostlists
from pip_gpu.machines.clusters.kubernetes import KubernetesNode
from pip_gpu.machines.clusters.sinfo import SlurmNode
from pip_gpu.machines.clusters.slurm import SlurmRoute
from pip_gpu.machines.clusters.ssh import SshRoute
from pip_gpu.machines.system import System
from pip_gpu.matrix.load import load_matrix
from pip_gpu.process import Result
from support.clusters import A100, gpu_labels, node_object

T4_LABELS = gpu_labels("T4", "7.5", "535.1", "12.2")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("node[08-11]", "node08 node09 node10 node11"),
        ("a, b,,a c", "a b c"),
        ("r[1-2]n[1,9-10].ib", "r1n1.ib r1n9.ib r1n10.ib r2n1.ib r2n9.ib r2n10.ib"),
        ("me@[::1]:2222,n[7]", "me@[::1]:2222 n7"),
    ],
)
def test_host_lists(text, names):
    assert hostlists.expand(text) == names.split()


@given(st.sets(st.from_regex(r"(a|gpu-|r1n)(0?[0-9]|1[0-2])?(\.ib)?", fullmatch=True), max_size=40))
def test_the_short_form_names_exactly_the_same_nodes(names):
    assert sorted(hostlists.expand(hostlists.compress(names))) == sorted(names)


@pytest.mark.parametrize(
    ("on", "said"),
    [
        ("node1", "does not say how to reach"),
        ("ray:gpu", "does not say how to reach"),
        ("ssh:", "names no host"),
        ("ssh:-oProxyCommand=x", "is not a host name"),
        ("ssh:a;b", "is not a host name"),
        ("ssh:$(x)", "is not a host name"),
        ("ssh:node[1-3", "is not a host name"),
        ("ssh:node[9-1]", "is not a range"),
        ("ssh:n[1-999999999]x[1-999999999]", "limit of 10,000"),
        ("ssh:node1", "needs `ssh`"),
        ("slurm", "needs `sinfo`"),
        ("k8s:pool=a", "needs `kubectl`"),
    ],
)
def test_a_bad_value_or_a_missing_tool_is_named(on, said, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match=said):
        pip_gpu.detect(on=on)


@pytest.mark.parametrize(
    ("gres", "types", "count"),
    [
        ("gpu:4", ("gpu",), 4),
        ("gpu:a100:4(S:0-1),gpu:1g.5gb:7(S:0,1),shard:a100:16,mps:200", ("gpu:a100", "gpu:1g.5gb"), 11),
        ("lscratch:800,gpu:2080:2", ("gpu:2080",), 2),
        ("gpu:tesla:no_consume:4", ("gpu:tesla",), 4),
        ("gpu:no_consume:2", ("gpu",), 2),
        ("(null)", (), 0),
    ],
)
def test_the_gpus_that_slurm_lists(gres, types, count):
    node = SlurmNode("n", "p", "up", "1-02:03:00", "idle", "2", gres, "", "none")
    assert (node.gpu_types, node.gpu_count) == (types, count)


@pytest.mark.parametrize(
    ("state", "is_down"),
    [("idle~", False), ("allocated", False), ("mixed-", False), ("idle*", True), ("draining", True)],
)
def test_the_states_in_which_a_node_takes_no_job(state, is_down):
    node = SlurmNode("n", "p", "up", "1-02:03:00", state, "2", "gpu:1", "", "none")
    assert (bool(node.why_down(has_reservation=True)), node.minutes) == (is_down, 1563)


def test_a_node_under_maintenance_takes_only_the_jobs_of_a_reservation():
    node = SlurmNode("n", "p", "up", "infinite", "maint", "2", "gpu:1", "", "none")
    assert node.why_down(has_reservation=False) and not node.why_down(has_reservation=True)


@pytest.mark.skipif(sys.platform != "linux", reason="Slurm's nodes run Linux")
@pytest.mark.parametrize(
    ("gpus", "allocated", "mig", "is_missing"),
    [(3, "0", 0, True), (4, "0", 0, False), (3, "0,1,2", 0, False), (3, "", 0, False), (3, "0", 2, False)],
)
def test_a_gpu_is_called_missing_only_where_slurms_count_can_be_compared(fake_driver, gpus, allocated, mig, is_missing):
    fake_driver(",".join([A100] * gpus), mig=mig)
    node = System()
    node.environ = {**os.environ, "CUDA_VISIBLE_DEVICES": allocated}
    route = SlurmRoute("slurm", ["n"], [], {}, 1, "job", [], frozenset(), gpu_count=4)
    assert bool(route.missing_gpus(node, 30)) == is_missing


@pytest.mark.parametrize(
    ("status", "said", "code"),
    [
        (127, "fish: Unknown command: python3\n^~~~~~^", "no-python"),
        (1, "python3: Command not found.", "no-python"),
        (127, "mkdir: /scratch: Permission denied\nbash: python3: command not found", "no-python"),
        (255, "me@n: Permission denied (publickey).", "refused"),
    ],
)
def test_why_a_login_gave_no_python(status, said, code):
    assert SshRoute("ssh:n", ["n"], [], {}, 1).problem(Result(status, "", said)).code == code


def kubernetes_node(capacity, allocatable=(), labels=T4_LABELS, taints=()):
    item = node_object("n", "pool", labels, taints=taints)
    item["status"] |= {"capacity": capacity, "allocatable": {**capacity, **dict(allocatable)}}
    return KubernetesNode.parse(item, "k8s")


def pod_of(job):
    return job["spec"]["template"]["spec"]


def test_a_network_card_is_no_gpu():
    [job] = jobs_for([kubernetes_node({"nvidia.com/hostdev": "4", "nvidia.com/mig-1g.10gb": "7"})], "app")
    assert pod_of(job)["containers"][0]["resources"]["limits"] == {"nvidia.com/mig-1g.10gb": 1}
    assert not kubernetes_node({"nvidia.com/hostdev": "4"}, labels={}).has_gpus


@pytest.mark.parametrize("capacity", ["8", "0"])
def test_a_node_with_no_gpu_to_allocate_is_down(capacity):
    node = kubernetes_node({"nvidia.com/gpu": capacity}, {"nvidia.com/gpu": "0"})
    assert node.describe(load_matrix()).host.problem.code == "down" and not jobs_for([node], "app")


def test_a_job_can_be_scheduled_and_runs_afresh_each_time():
    nodes = [kubernetes_node({"nvidia.com/gpu": "1"}, taints=[team]) for team in ("team-a", "team-b")]
    [first], [second] = jobs_for(nodes, "app"), jobs_for(nodes, "app")
    assert {"key": "team-a", "operator": "Exists"} in pod_of(first)["tolerations"]
    assert first["metadata"]["name"] != second["metadata"]["name"]
    assert pod_of(first)["containers"][0]["imagePullPolicy"] == "Always"


@pytest.mark.parametrize(
    ("product", "capability"),
    [
        ("NVIDIA-A100-SXM4-40GB-MIG-1g.5gb-SHARED", (8, 0)),
        ("Tesla-T4-SHARED", (7, 5)),
        ("NVIDIA-H100-NVL-MIG-3g.47gb", (9, 0)),
    ],
)
def test_the_labels_names_are_taken_by_gpu_too(product, capability):
    assert pip_gpu.detect(gpu=product).capabilities == [capability]


@given(st.dictionaries(st.sampled_from(list(gpu_labels("", "0.0", "", ""))), st.text(max_size=12) | st.integers()))
def test_any_label_gives_a_description_that_can_be_printed(labels):
    node = KubernetesNode.parse(node_object("n", "pool", {**T4_LABELS, **labels}), "k8s")
    host = node.describe(load_matrix()).host
    assert str(host).isprintable() and len(host.gpus) <= 64 and (host.gpus or host.is_left_out)
