"""--on k8s[:SELECTOR]: the nodes, as NVIDIA's GPU feature discovery has labelled them. No pod is started."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from pip_gpu.errors import NetworkError, PipGpuError, UsageError
from pip_gpu.machines import names, spellings
from pip_gpu.machines.clusters.routes import find_tool, unreached
from pip_gpu.machines.model import CPU_NODE, Description, Gpu, Host, Problem
from pip_gpu.machines.probes import DRIVER_VERSION
from pip_gpu.machines.target import cuda_of_driver
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.cuda import Numbers, numbers
from pip_gpu.process import Child, Result, run
from pip_gpu.shell import printable

REQUEST_SECONDS = 30
PREFIX = "nvidia.com/"
_ARCH = "kubernetes.io/arch"
_PAGE = 500  # nodes; `kubectl get nodes` would hold them all in memory, several times over
_MAX_GPUS = 64  # MIG slices are counted as GPUs
_GPU_RESOURCE = re.compile(r"nvidia\.com/(gpu|mig-)|amd\.com/|gpu\.intel\.com/")  # NVIDIA makes network cards too
_SIGNS_OF_A_GPU = re.compile(r"nvidia\.com/gpu\.present|feature\.node\.kubernetes\.io/pci-(03.._)?10de\.present")
_UNKNOWN = Problem("unknown", "Its GPUs are unknown, since GPU feature discovery has not labelled it.")


class KubernetesNode(NamedTuple):
    """What matters here of a Node object."""

    name: str
    source: str  # the --on value
    labels: dict[str, str]  # those of NVIDIA's, without their prefix
    arch_label: dict[str, str]  # if it has one
    architecture: str
    resources: tuple[str, ...]  # the kinds of GPU that a pod can ask for
    has_gpus: bool
    taints: tuple[str, ...]  # their keys
    why_down: str

    @classmethod
    def parse(cls, item: dict[str, Any], source: str) -> KubernetesNode:
        """From the API's form."""
        labels, spec, status = item["metadata"].get("labels") or {}, item.get("spec") or {}, item.get("status") or {}
        capacity = _gpu_counts(status.get("capacity", {}))
        allocatable = capacity | _gpu_counts(status.get("allocatable", {}))
        resources = tuple(name for name, count in allocatable.items() if count != "0")
        own = {key.removeprefix(PREFIX): value for key, value in labels.items() if key.startswith(PREFIX)}
        is_labelled = "gpu.product" in own or "gpu.compute.major" in own
        signs = (key for key, value in labels.items() if value == "true" and _SIGNS_OF_A_GPU.fullmatch(key))
        is_ready = all(one["status"] == "True" for one in status.get("conditions", ()) if one["type"] == "Ready")
        faults = {
            "not ready": not is_ready,
            "cordoned": spec.get("unschedulable"),
            "having no GPU to allocate": allocatable and not resources,
        }
        return cls(
            printable(item["metadata"]["name"]),
            source,
            own,
            {key: value for key, value in labels.items() if key == _ARCH},
            labels.get(_ARCH) or status.get("nodeInfo", {}).get("architecture", ""),
            resources,
            any(count != "0" for count in capacity.values()) or bool(resources) or is_labelled or any(signs),
            tuple(taint["key"] for taint in spec.get("taints", ())),
            next((fault for fault, is_so in faults.items() if is_so), ""),
        )

    def describe(self, matrix: Matrix) -> Description:
        """Describe the node. One that is down still counts, since its labels are known and it will be back."""
        if not self.has_gpus:
            return unreached(self.name, self.source, Problem(CPU_NODE, "Kubernetes lists no GPU for it."))
        gpu = self._gpu()
        if not gpu.capability:
            return unreached(self.name, self.source, _UNKNOWN)
        count = self.labels.get("gpu.count", "")
        gpus = (gpu,) * min(int(count) if re.fullmatch("[1-9][0-9]{0,3}", count) else 1, _MAX_GPUS)
        driver, cuda = self._driver(), self._version("cuda.runtime-version") or self._version("cuda.runtime")
        found_by = [("gpus", "labels"), *([("driver", "labels")] if driver else [])]
        if cuda or driver:
            found_by.append(("cuda", "labels" if cuda else "driver table"))
        if driver and not cuda:
            cuda = cuda_of_driver(Host(gpus), driver, False, matrix)
        problem = Problem("down", f"Kubernetes has it as {self.why_down}.") if self.why_down else None
        host = Host(gpus, driver, cuda, problem=problem, found_by=tuple(found_by)).as_node(self.name, self.source)
        return Description(host, self._platform() or names.platform_of([gpu]))

    def _gpu(self) -> Gpu:
        """Read the GPU from the labels. A label cannot hold a space, so the model's name has hyphens."""
        products = (value for key, value in sorted(self.labels.items()) if key.endswith(".product"))
        name = printable(next(products, "")).replace("-", " ")
        return Gpu(name or None, self._version("gpu.compute") or names.capability_of(name))

    def _version(self, label: str) -> Numbers | None:
        """From LABEL.full, or from LABEL.major and LABEL.minor."""
        parts = f"{self.labels.get(f'{label}.major')}.{self.labels.get(f'{label}.minor')}"
        match = re.match(r"[1-9][0-9]?\.[0-9]{1,2}(?![0-9])", self.labels.get(f"{label}.full") or parts)
        return numbers(match[0]) if match else None

    def _driver(self) -> str | None:
        older_form = (self.labels.get(f"cuda.driver.{part}") for part in ("major", "minor", "rev"))
        version = self.labels.get("cuda.driver-version.full") or ".".join(filter(None, older_form))
        return version if re.fullmatch(DRIVER_VERSION, version) else None

    def _platform(self) -> str | None:
        with suppress(UsageError):
            return spellings.platform(f"linux/{self.architecture}") if self.architecture else None
        return f"linux-{printable(self.architecture)}"


def _gpu_counts(resources: dict[str, str]) -> dict[str, str]:
    return {name: count for name, count in resources.items() if _GPU_RESOURCE.match(name)}


def list_nodes(source: str, selector: str, timeout: float) -> Iterator[KubernetesNode]:
    """List those of kubectl's current context that the label selector matches. A `timeout` of 0 is the usual one."""
    kubectl = find_tool("kubectl", source, "Install it, and check that `kubectl get nodes` works.")
    timeout = timeout or REQUEST_SECONDS
    count = 0
    try:
        for items in _pages(kubectl, source, selector, timeout):
            count += len(items)
            yield from (KubernetesNode.parse(item, source) for item in items)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise NetworkError("What kubectl printed is not a list of nodes.", "Check `kubectl get nodes`.") from None
    if not count:
        raise UsageError(f"No node matches --on {source}.", "`kubectl get nodes --show-labels` lists them.")


def _pages(kubectl: str, source: str, selector: str, timeout: float) -> Iterator[list[dict[str, Any]]]:
    """Yield the nodes, a page at a time. The next page is on its way while the caller works on this one."""
    path = f"{_path_of_server(kubectl, timeout)}/api/v1/nodes"

    def ask(token: str) -> Child:
        query = urlencode({"limit": _PAGE, "labelSelector": selector, "continue": token})
        return Child([kubectl, "get", "--raw", f"{path}?{query}"])

    request: Child | None = ask("")
    while request:
        result = request.wait(timeout)
        if not result.ok:
            raise _failure(result, source)
        page = json.loads(result.stdout)
        token = page.get("metadata", {}).get("continue")
        request = ask(token) if token else None
        yield page["items"]


def _path_of_server(kubectl: str, timeout: float) -> str:
    """`get --raw` drops the path of a server's address, which proxies such as Rancher's need."""
    command = [kubectl, "config", "view", "--minify", "-o", "jsonpath={.clusters[0].cluster.server}"]
    server = run(command, timeout).stdout.strip()
    return urlsplit(server).path.rstrip("/") if server.startswith("http") else ""


def _failure(result: Result, source: str) -> PipGpuError:
    said = printable(result.stderr.strip().rpartition("\n")[2])[:500] or f"it {result.ending()}"
    if "(BadRequest)" in said:
        return UsageError(f"--on {source} is not a label selector: {said}", "Write it as in --on k8s:pool=train.")
    hint = "Check that `kubectl get nodes` works."
    if "(Forbidden)" in said:
        hint = "Ask someone who may list nodes for the output of `pip-gpu detect --on k8s --json`, and use --machine."
    return NetworkError(f"kubectl cannot list the nodes: {said}", hint)
