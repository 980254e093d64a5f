"""An extension's wheels as rows: read by Range, or taken from their labels until one of them is chosen."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from pip_gpu.binaries.cache import Effort, read_wheel
from pip_gpu.binaries.extension_rows import touches_gpu_stack
from pip_gpu.binaries.measure import row_of
from pip_gpu.binaries.scan import Scan
from pip_gpu.binaries.torch_tie import exactly
from pip_gpu.errors import NetworkError, UsageError
from pip_gpu.index.listings import File, Index
from pip_gpu.matrix.framework import Framework
from pip_gpu.matrix.labels import read_label
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.rows import Row
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.versions import ANY


class Offer(NamedTuple):
    """A wheel of an extension that the target can install, and where it is."""

    file: File
    outside: bool = False  # it is on none of the sources that the resolver is given
    page_label: str = ""  # what the page that lists it is for, as in cu126

    @property
    def backend(self) -> str:
        """What tells it from the other builds of its release."""
        return self.file.version.local or self.page_label

    @property
    def release(self) -> Version:
        """Its version without a label."""
        return Version(self.file.version.public)

    @property
    def is_self_built(self) -> bool:
        """Whether it has a tag that no index takes, so that a row of the same version is not about it."""
        return any(tag.platform.startswith("linux_") for tag in self.file.tags)

    def placed(self, row: Row, platform: str) -> Row:
        """Tie a row to this very wheel."""
        fragment = f"#sha256={self.file.sha256}" if self.file.sha256 else ""
        return row._replace(
            versions=(self.release,),
            platforms=(platform,),
            backends=(self.backend,),
            url=f"{self.file.url}{fragment}" if self.outside else "",
            unlabelled=not self.file.version.local,
        )


class ExtensionWheels:
    """Reads each wheel once. One that cannot be read tells nothing, and is not held against its release."""

    def __init__(self, index: Index) -> None:
        self._unread: dict[str, str] = {}  # by file name, the reason
        self._index = index
        self._scans: dict[tuple[str, Effort, bool], Scan | None] = {}

    def is_extension(self, file: File, is_suspect: bool) -> bool:
        """Tell whether a wheel touches CUDA or torch. Where nothing suggests so, a glance has to do."""
        found = self._scan(file, Effort.SPARING if is_suspect else Effort.GLANCE)
        if found and is_suspect and found.facts.unread and not touches_gpu_stack(found):
            self._unread[file.filename] = "It is too large to read before the download, and a sample shows no GPU code."
        return bool(found and touches_gpu_stack(found))

    def row(self, offer: Offer, platform: str, matrix: Matrix) -> Row:
        """Make a row from what a wheel's files show; or, if it cannot be read, from its label."""
        extension = matrix.frameworks[matrix.family(offer.file.project)]
        found = self._scan(offer.file, Effort.SPARING, extension if extension.essential else None)
        if not found:
            return row_by_label(offer, platform)._replace(evidence="documented", sampled=True)
        version = Version(f"{offer.release}+{offer.backend}") if offer.backend else offer.release
        if offer.file.version.local and "+" not in found.metadata.version:  # pip takes such a wheel only by its URL
            offer = offer._replace(outside=True)
        row = row_of(found, version, platform, extension, matrix)
        glibc = found.facts.glibc if offer.is_self_built else ()  # any other tag names one
        return offer.placed(row._replace(glibc=glibc), platform)

    def warnings(self, filenames: Iterable[str]) -> list[str]:
        """Warn of those among a lock's files that could not be read, once for each reason."""
        by_reason: dict[str, list[str]] = {}
        for filename in filter(self._unread.__contains__, filenames):
            by_reason.setdefault(self._unread[filename], []).append(filename)
        return [
            f"It is unknown whether {', '.join(names)} will run on the target. {why}"
            for why, names in by_reason.items()
        ]

    def _scan(self, file: File, effort: Effort, extension: Framework | None = None) -> Scan | None:
        key = file.url, effort, bool(extension)
        if key not in self._scans:
            try:
                self._scans[key] = read_wheel(file, self._index, extension, effort).scan
            except (NetworkError, UsageError) as error:
                self._scans[key] = None
                self._unread[file.filename] = error.message
        return self._scans[key]


def row_by_label(offer: Offer, platform: str, same_release: Candidate | None = None) -> Row:
    """Assume a row. Another build of the `same_release` tells its torch, and for the same CUDA its GPU code."""
    label, row = read_label(offer.backend), Row("assumed", "index")
    cuda = (*label.cuda, 0)[:2] if label.cuda else ()
    if same_release:
        facts = same_release.facts
        row = row._replace(needs=facts.tied_to, likely=facts.likely, requires=same_release.requires)
        if not same_release.is_on_main_index and read_label(same_release.backend).cuda == label.cuda:
            row, cuda = row._replace(libraries=facts.libraries, sampled=facts.sampled), facts.cuda
    if label.torch:
        requires = tuple(need for need in row.requires if need.name != "torch")
        row = row._replace(needs=Requirement(f"torch{exactly(label.torch)}"), likely=ANY, requires=requires)
    if row.needs:
        row = row._replace(links="cuda" if cuda else "cpu")
    loads = (f"libcudart.so.{cuda[0]}",) if cuda else ()
    return offer.placed(row._replace(cuda=cuda, loads=loads, cxx11_abi=label.cxx11_abi), platform)
