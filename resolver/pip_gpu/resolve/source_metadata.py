"""The metadata of sources that only their code can tell. They are locked with a guess, and asked beside that torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from pip_gpu.building.cuda_builder import CudaBuilder
from pip_gpu.building.jobs import BuildJob
from pip_gpu.errors import InstallerError
from pip_gpu.finder.finder import Finder
from pip_gpu.finder.findings import Finding
from pip_gpu.resolve.completion import build_jobs
from pip_gpu.resolve.known import Known, TrueMetadata
from pip_gpu.resolve.outcomes import Answer
from pip_gpu.resolve.packages import direct_lines
from pip_gpu.selection.model import SelectionInput

_MAX_RESTARTS = 5  # for one request. Each follows from what some package's code has said


class MetadataReader:
    """Runs each source's build script once for each torch."""

    def __init__(self, finder: Finder, builder: CudaBuilder, search: Callable[[SelectionInput], Answer]) -> None:
        """`search` finds a torch for a smaller request."""
        self._finder, self._builder, self._search = finder, builder, search
        self._asked: set[tuple[object, str]] = set()  # each package whose code has run, with the torch that it had

    def check(self, answer: Answer) -> list[Finding]:
        """Find out whether the sources in an answer are what they were taken for."""
        assert answer.known.start
        asked = answer.known.start.inputs
        compiled = {choice.candidate.name for choice in answer.selection.choices or () if choice.candidate.recipe}
        direct = direct_lines(answer.resolution.solution, answer.known.inputs.request)
        unplanned = [line for line in direct if line.name not in compiled]
        if not self._finder.sources.add_found(unplanned, asked) and not self._ask(answer, asked):
            return []
        if answer.known.restarts >= _MAX_RESTARTS:
            raise InstallerError(
                "The build scripts of the source packages ask for another torch each time that they run."
            )
        return [TrueMetadata()]

    def check_apart(self, known: Known) -> list[Finding]:
        """Ask the sources with only the frameworks beside them, since a made-up name or version may cause a failure."""
        assert known.start
        inputs = known.start.inputs
        request, matrix = inputs.request, inputs.matrix
        unread = [line for line in request.lines if self._finder.sources.is_unread(line, inputs)]
        lines = (*unread, *(line for line in request.lines if matrix.is_framework(line.name) and line not in unread))
        constraints = tuple(line for line in request.constraints if matrix.is_framework(line.name))
        if not unread or (len(lines), constraints) == (len(request.lines), request.constraints):
            return []
        apart = replace(inputs, request=replace(request, lines=lines, constraints=constraints))
        return [TrueMetadata()] if self._ask(self._search(apart), apart) else []

    def _ask(self, answer: Answer, inputs: SelectionInput) -> bool:
        """Ask each source whose files do not state its metadata. Tell whether any says otherwise than the guess."""
        jobs = [job for job in build_jobs(answer, self._finder) if self._must_ask(job, inputs)]
        self._asked |= {(job.package, job.build.torch) for job in jobs}
        if jobs and not self._builder.environment.serves(inputs.target):
            packages = [job.package for job in jobs]
            here = self._search(self._for_this_python(inputs, jobs))
            jobs = [job for job in build_jobs(here, self._finder) if job.package in packages]
        changed = [self._finder.sources.learn(job.package, self._builder.metadata(job)) for job in jobs]
        return any(changed)

    def _must_ask(self, job: BuildJob, inputs: SelectionInput) -> bool:
        """Tell whether only its code can tell. The PKG-INFO of a package that the matrix knows can be trusted."""
        build = job.build
        if not build.recipe.is_read or job.package.declared.is_final or (job.package, build.torch) in self._asked:
            return False
        owner = inputs.matrix.owner(build.name)
        return bool(build.line.url or not owner or not owner.is_known or not job.package.declared.name)

    def _for_this_python(self, inputs: SelectionInput, jobs: Sequence[BuildJob]) -> SelectionInput:
        """Ask for the sources with a torch that this Python can import, since their code can run only here."""
        here, request = self._builder.environment, inputs.request
        target = replace(inputs.target, platform=here.platform, python=here.python, glibc=here.glibc or None)
        torch = (line for line in request.lines if line.name == "torch" and not line.url)
        lines = (*(job.build.line for job in jobs), *torch)
        if here.platform.startswith("macos"):
            target, request = target.without_gpus(), replace(request, backend="cpu")
        return replace(inputs, target=target, request=replace(request, lines=lines))
