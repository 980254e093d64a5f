"""What one command works from: its options, and the machine, the requirements and the sources that they name."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from pip_gpu.environment.interpreter import Environment
from pip_gpu.errors import NoFitError, UsageError
from pip_gpu.files import MAX_TEXT_BYTES, decode
from pip_gpu.index.sources import Sources
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.options import Options
from pip_gpu.inputs.requirements_files import Request, read_request
from pip_gpu.machines import spellings, tags
from pip_gpu.machines.model import VENDORS, Description, Target
from pip_gpu.machines.target import combine, describe_machines, find_environment, with_defaults, with_driver
from pip_gpu.machines.vendors import vendor_of
from pip_gpu.matrix.load import load_matrix
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.rows import PLATFORMS
from pip_gpu.reporter import Reporter
from pip_gpu.selection.freeze import Retargeted, retarget
from pip_gpu.selection.model import InstalledBuild, SelectionInput
from pip_gpu.selection.requirements import gather_library_pins, gather_wishes, is_planned

if TYPE_CHECKING:
    from pip_gpu.index.listings import Index

_NO_GPU_ADVICE = (
    "Name the GPU to install for with --gpu (as in --gpu t4; in a Dockerfile, ARG PIP_GPU_GPU), "
    "or accept CPU builds with --allow-cpu."
)


class Job:
    """Each part is worked out when it is first needed, so `plan` never pays for the network's set-up."""

    def __init__(
        self,
        requirements: Sequence[str],
        options: Options,
        reporter: Reporter | None = None,
        online: bool = True,
        exporting: bool = False,
    ) -> None:
        """When `exporting`, a described target takes nothing from this machine but its Python and platform."""
        self.exporting = exporting
        self.requirements = tuple(requirements)
        self.options = options
        self.reporter = reporter or Reporter()
        self.online = online

    @cached_property
    def matrix(self) -> Matrix:
        return load_matrix(self.options.matrix or None)

    @cached_property
    def environment(self) -> Environment:
        return find_environment(self.options)

    @cached_property
    def described(self) -> list[Description]:
        """The machines as their sources tell them."""
        with self.reporter.step("Looking at the machine"):
            return describe_machines(self.options, self.matrix, self.environment)

    def detected(self) -> Target:
        """What is known, with no driver assumed. A machine file is reported as it stands."""
        described = self.described
        return combine(described if self.options.machine else with_defaults(described, self.environment, False))

    @cached_property
    def machines(self) -> list[Description]:
        """The machines with every gap filled, as planning needs them."""
        elsewhere = bool(self.options.machine or (self.exporting and self.options.gpu))
        return [with_driver(one, self.matrix) for one in with_defaults(self.described, self.environment, elsewhere)]

    def narrowed(self, machines: list[Description], online: bool = True) -> Job:
        """The same job for some of its machines."""
        job = Job(self.requirements, self.options, self.reporter, self.online and online, self.exporting)
        job.matrix, job.environment, job.written_request = self.matrix, self.environment, self.written_request
        job.described = job.machines = machines
        return job

    @cached_property
    def target(self) -> Target:
        target = combine(self.machines)
        if not target.platform or not target.python:
            kinds = sorted({f"{one.platform} with Python {one.python}" for one in self.machines})
            raise NoFitError(
                f"One set of wheels cannot serve {' and '.join(kinds)}.",
                "`pip-gpu requirements -o FILE` writes a file for each group of machines.",
            )
        if len(target.vendors) > 1:
            raise NoFitError(
                f"One set of wheels cannot serve GPUs of {' and '.join(VENDORS[v][0] for v in target.vendors)}."
            )
        if target.platform not in PLATFORMS:
            raise NoFitError(f"There are no GPU builds for {target.platform}.", "Name another with --platform.")
        return target

    @property
    def for_this_environment(self) -> bool:
        environment, target = self.environment, self.target
        return (target.platform, str(target.python)) == (environment.platform, str(environment.python))

    @cached_property
    def written_request(self) -> Request:
        options = self.options
        fetch = self._fetch if self.online else None
        return read_request(self.requirements, options.editable, options.requirement, options.constraint, fetch)

    def _fetch(self, url: str) -> str:
        from pip_gpu.index.http import Http, body

        return decode(body(Http(self._configured).get(url), MAX_TEXT_BYTES), url)

    @cached_property
    def loosened(self) -> Retargeted:
        """The requirements that hold on the target, after any --retarget."""
        lines = self.written_request.for_target(tags.markers(self.target)).lines
        return retarget(lines, self.matrix) if self.options.retarget else Retargeted(lines, {}, [])

    @cached_property
    def constraints(self) -> list[RequirementLine]:
        lines = list(self.written_request.constraints)
        if self.online:
            lines += read_request(constraint_files=self._configured.constraint_files, fetch=self._fetch).constraints
        return Request([], lines).for_target(tags.markers(self.target)).constraints

    @cached_property
    def _configured(self) -> Sources:
        """pip's configuration with the command line on top."""
        from pip_gpu.index.pip_config import read_pip_config

        options = self.options
        for location in (*options.find_links, options.cert):
            if location and ":" not in location[2:] and not os.path.exists(os.path.expanduser(location)):
                raise UsageError(f"{location} does not exist.")
        given = [("--find-links", value) for value in options.find_links]
        given += [("--extra-index-url", value) for value in options.extra_index_url]
        given += [("--trusted-host", value) for value in options.trusted_host]
        base = read_pip_config(self.environment.prefix if self.environment.site else None).with_settings(given)
        return replace(
            base,
            index_url=options.index_url or base.index_url,
            no_index=options.no_index or base.no_index,
            pre=options.pre or base.pre,
            cert=options.cert or base.cert,
            no_cache=options.no_cache_dir or base.no_cache,
            break_system_packages=options.break_system_packages or base.break_system_packages,
        )

    @cached_property
    def sources(self) -> Sources:
        return self._configured.with_settings(self.written_request.settings)

    @cached_property
    def index(self) -> Index:
        from pip_gpu.index.listings import Index

        return Index(self.sources)

    @property
    def torch_index(self) -> str | None:
        """The root of PyTorch's index, or None where it is not to be used."""
        given = self.options.torch_index
        if given.lower() != "none" and given and "://" not in given and not os.path.isdir(given):
            raise UsageError(f"--torch-index takes a URL, a folder or `none`, not {given!r}.")
        settings = self.written_request.settings
        no_index = self.sources.no_index if self.online else self.options.no_index or ("--no-index", "") in settings
        return None if no_index or given.lower() == "none" else (given or self.matrix.torch_index).rstrip("/")

    def question(
        self,
        matrix: Matrix,
        present: Mapping[str, InstalledBuild],
        lines: Sequence[RequirementLine] = (),
        constraints: Sequence[RequirementLine] = (),
    ) -> SelectionInput:
        """The planner's input for the request and any further `lines` and `constraints`."""
        options, target = self.options, self.target
        requested = self.loosened.lines
        wishes = gather_wishes([*requested, *lines], [*self.constraints, *constraints], matrix)
        wishes = {name: wish._replace(preferred=self.loosened.versions.get(name)) for name, wish in wishes.items()}
        backend = options.backend.lower()
        if backend and not re.fullmatch(r"cpu|cuda|cu[0-9]{2,3}|rocm[0-9.]*|xpu|mps", backend):
            raise UsageError(
                f"Unknown backend {options.backend!r}.", "Write it as PyTorch does: cu126, rocm7.2, xpu or cpu."
            )
        toolkit = self._toolkit()
        usable = target.gpus and not any(h.problem and h.problem.code == "no-gpu-access" for h in target.hosts)
        cpu = backend == "cpu" or (not usable and options.allow_cpu and not backend)
        if wishes and not (usable or cpu or backend or options.toolkit not in ("", "system")):
            problem = target.hosts[0].problem
            raise NoFitError(problem.message if problem else "No GPU was found.", _NO_GPU_ADVICE)
        passing: set[str] = set()
        if cpu:
            # Chainer needs CuPy for a GPU only. And where we only add GPU parts, the plain package is the CPU build.
            named = {framework.name for line in (*requested, *lines) if (framework := matrix.owner(line.name))}
            frameworks = [matrix.frameworks[name] for name in wishes]
            passing = {f.name for f in frameworks if f.runs_on_cpu and f.libraries}
            wishes = {
                f.name: wishes[f.name]
                for f in frameworks
                if f.name not in passing and (f.name in named or f.runs_on_cpu)
            }
        others = tuple(line for line in requested if not is_planned(line, matrix) or line.name in passing)
        vendor = vendor_of(backend) or next(iter(target.vendors), "nvidia")
        if target.gpus and not cpu and vendor not in target.vendors:
            raise NoFitError(
                f"--backend {backend} is for {VENDORS[vendor][0]} GPUs, and the target has {target.gpus[0]}."
            )
        exact = backend if re.search("[0-9]", backend) or cpu else ""
        return SelectionInput(
            matrix, target, wishes, others, gather_library_pins(others), present, exact, toolkit, cpu, vendor
        )

    def _toolkit(self) -> tuple[int, ...]:
        if self.options.toolkit.lower() != "system":
            return spellings.cuda(self.options.toolkit) if self.options.toolkit else ()
        if not self.target.toolkit:
            raise UsageError("No system CUDA toolkit was found.", "Set CUDA_PATH, or give its version: --toolkit 11.8.")
        return self.target.toolkit.version
