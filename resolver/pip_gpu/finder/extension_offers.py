"""Where an extension's wheels are: in the user's sources, on PyTorch's index, and on its publisher's pages."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.finder.extension_wheels import Offer
from pip_gpu.index.listings import File, file_at
from pip_gpu.matrix.framework import Framework
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.cuda import dotted
from pip_gpu.selection.requirements import FrameworkRequirement

_MAX_RELEASE_PAGES = 8
_MAX_TORCH_PAGES = 48
_MAX_BACKENDS = 6
_FROM_NAMED_INDEX = "prebuilt"  # the backend of a wheel from there that has no label


class Page(NamedTuple):
    """A page of a publisher's, and what it is for."""

    url: str
    release: Version | None = None
    label: str = ""


class Offers:
    """The wheels of one extension that were asked for and that the target can install."""

    def __init__(self, extension: Framework, asked: FrameworkRequirement, catalogue: Catalogue) -> None:
        self._extension, self._asked, self._catalogue = extension, asked, catalogue
        self._names = [asked.distribution] if asked.distribution else list(extension.distributions)
        self._may_have_sources = not asked.url and len(self._names) == 1

    def at_hand(self) -> list[Offer]:
        """List the wheels in the sources that the user named, newest first."""
        if self._asked.url:
            return [Offer(file, outside=True) for file in [file_at(self._asked.url)] if file]
        catalogue, offers = self._catalogue, []
        for name in self._names:
            offers += [Offer(file) for file in self._best(catalogue.index.files(name))]
            named = self._best(catalogue.extension_sources.on_named_indexes(name))
            offers += [Offer(file, True, _FROM_NAMED_INDEX) for file in named]
        return sorted(offers, key=lambda offer: offer.release, reverse=True)

    def source_of(self, version: Version | None = None) -> File | None:
        """Return the source archive of a release, or else of the newest, if an installer would build that."""
        specifier = self._asked.specifier(self._extension.name) & SpecifierSet(f"=={version}" if version else "")
        file = self._catalogue.newest(self._names[0], specifier) if self._may_have_sources else None
        return file if file and not file.tags else None

    def sources(self) -> Iterator[File]:
        """List every source archive, newest first, whether or not it has wheels beside it."""
        files = self._catalogue.on_offer(self._names[0], self._asked.specifier(self._extension.name))
        return (file for file in (files if self._may_have_sources else ()) if not file.tags)

    def on_torch_index(self, torch_builds: Sequence[Candidate]) -> list[Offer]:
        """List the wheels on PyTorch's index, for the backends of the best builds of torch."""
        backends = list(dict.fromkeys(map(_backend_of, torch_builds)))[:_MAX_BACKENDS]
        listings = ((backend, self._catalogue.torch_index.files(self._names[0], backend)) for backend in backends)
        return [Offer(file, True, backend) for backend, files in listings for file in self._best(files)]

    def pages(self, torch_builds: Sequence[Candidate]) -> list[Page]:
        """List the publisher's pages, most promising first: one for each release, or for each build of torch."""
        pages: list[Page] = []
        for template in self._extension.pages if self._catalogue.extension_sources.use_publishers else ():
            if "{version}" in template:
                pages += [Page(template.replace("{version}", str(one)), one) for one in self._newest_releases()]
            else:
                pages += list(dict.fromkeys(_pages_by_torch(template, torch_builds)))[:_MAX_TORCH_PAGES]
        return [] if self._asked.url else pages

    def on_page(self, page: Page) -> list[Offer]:
        """List the wheels on a publisher's page. An unlabelled release asset is the main index's wheel again."""
        files = self._best(self._catalogue.extension_sources.on_page(page.url, self._names[0]))
        return [Offer(file, True, page.label) for file in files if page.label or file.version.local]

    def _newest_releases(self) -> list[Version]:
        listed = {Version(version.public) for version in self._catalogue.index.versions(self._names[0])}
        return sorted(self._allowed(listed), reverse=True)[:_MAX_RELEASE_PAGES]

    def _best(self, files: Sequence[File]) -> list[File]:
        """Return the wheel that an installer would take of each version."""
        sources, best = self._catalogue.index.sources, {}
        wanted = [file for file in files if file.tags and not sources.builds_from_source(file.project)]
        allowed = self._allowed({file.version for file in files})
        for file in reversed(self._catalogue.usable(wanted)):
            is_offered = self._asked.pinned or not file.yanked
            if is_offered and file.version in allowed and self._catalogue.suits_python(file):
                best[file.version] = file
        return list(best.values())

    def _allowed(self, versions: Iterable[Version]) -> set[Version]:
        """Filter versions as an installer does: pre-releases count where they are asked for, or are all there is."""
        specifier = self._asked.specifier(self._extension.name)
        return set(
            specifier.filter(versions, prereleases=self._catalogue.index.sources.prereleases(self._extension.name))
        )


def _backend_of(torch: Candidate) -> str:
    """Name the backend of a torch. The main index's build is also that of a backend."""
    return torch.backend or (f"cu{torch.facts.cuda[0]}{torch.facts.cuda[1]}" if torch.facts.cuda else "cpu")


def _pages_by_torch(template: str, torch_builds: Sequence[Candidate]) -> Iterator[Page]:
    for torch in torch_builds:
        minor, backend = dotted(torch.release.release[:2]), _backend_of(torch)
        url = template.replace("{torch_minor}", minor).replace("{backend}", backend)
        yield Page(url, label=f"{backend}.torch{minor}")
