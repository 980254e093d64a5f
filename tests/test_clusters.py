"""What --on needs no scheduler for."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pip_gpu
from pip_gpu.errors import UsageError
from pip_gpu.machines import hostlists
from pip_gpu.machines.clusters.kubernetes import KubernetesNode
from pip_gpu.machines.clusters.sinfo import SlurmNode
from pip_gpu.matrix.load import load_matrix
from support.clusters import gpu_labels, node_object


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
    ("gres", "types"),
    [
        ("gpu:4", ("gpu",)),
        ("gpu:a100:4(S:0-1),gpu:1g.5gb:7(S:0,1),shard:a100:16,mps:200", ("gpu:a100", "gpu:1g.5gb")),
        ("lscratch:800,gpu:2080:2", ("gpu:2080",)),
        ("(null)", ()),
    ],
)
def test_the_gpus_that_slurm_lists(gres, types):
    assert SlurmNode("n", "p", "up", "1-02:03:00", "idle", "2", gres, "", "none").gpu_types == types


@pytest.mark.parametrize(
    ("state", "is_down"),
    [("idle~", False), ("allocated", False), ("mixed-", False), ("idle*", True), ("draining", True)],
)
def test_the_states_in_which_a_node_takes_no_job(state, is_down):
    node = SlurmNode("n", "p", "up", "1-02:03:00", state, "2", "gpu:1", "", "none")
    assert (bool(node.why_down), node.minutes) == (is_down, 1563)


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
    node = KubernetesNode.parse(node_object("n", "pool", {**gpu_labels("T4", "7.5", "535.1", "12.2"), **labels}), "k8s")
    host = node.describe(load_matrix()).host
    assert str(host).isprintable() and len(host.gpus) <= 64 and (host.gpus or host.is_left_out)
