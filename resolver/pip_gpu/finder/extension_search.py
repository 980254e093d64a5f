"""Finding rows for one extension, a step at a time, for as long as a further one could better the selection."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import islice

from packaging.version import Version

from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.finder.extension_offers import Offers, Page
from pip_gpu.finder.extension_wheels import ExtensionWheels, Offer, row_by_label
from pip_gpu.finder.findings import NewBuild
from pip_gpu.finder.source_rows import SourceRows
from pip_gpu.finder.stepping import next_to_read
from pip_gpu.index.listings import File
from pip_gpu.matrix.labels import read_label
from pip_gpu.matrix.rows import Row
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.evidence import NoCode, OldDriver, arch_cause, root_fault
from pip_gpu.model.versions import releases_within
from pip_gpu.selection.model import Choice
from pip_gpu.selection.requirements import FrameworkRequirement
from pip_gpu.selection.search import Selection
from pip_gpu.selection.why_not import why_not

_MAX_SOURCES = 4  # archives of an unknown extension that are read when nothing fits


class ExtensionSearch:
    """What has been looked at for one extension. Its `step` is called until it gives no more rows."""

    def __init__(
        self,
        name: str,
        asked: FrameworkRequirement,
        selection: Selection,
        catalogue: Catalogue,
        wheels: ExtensionWheels,
        sources: SourceRows,
    ) -> None:
        self._name, self._wheels, self._sources = name, wheels, sources
        self._platform = catalogue.target.platform or ""
        self._extension = selection.inputs.matrix.frameworks[name]
        self._offers = Offers(self._extension, asked, catalogue)
        at_hand = self._offers.at_hand()
        self._labelled = [offer for offer in at_hand if read_label(offer.backend).names_a_build]
        plain = self._without_rows([offer for offer in at_hand if offer not in self._labelled], asked)
        preferred = releases_within(asked.preferred, (offer.release for offer in at_hand))
        self._preferred = max(preferred, default=None)
        self._plain = sorted(plain, key=lambda offer: self._merit(offer.release), reverse=True)
        self._pages: list[Page] | None = None
        self._tried_torch_index = not self._extension.on_torch_index

    def _merit(self, release: Version) -> tuple[bool, tuple[int, ...], Version]:
        """Rank a release; higher is better. From a preferred one the order goes on to the later, and then back."""
        is_onward = bool(self._preferred and release >= self._preferred)
        return is_onward, tuple(-number for number in (*release.release, 0, 0)[:3]) if is_onward else (), release

    def _without_rows(self, offers: list[Offer], asked: FrameworkRequirement) -> list[Offer]:
        """Pick the wheels to read.

        A known extension's releases before its rows count only where they are asked for, or are all that there is.
        """
        builds = self._extension.own_builds(self._platform)
        shipped = {build.release for build in builds if build.is_on_main_index and not asked.mismatch(build)}
        wanted = asked.preferred.filter(shipped & {offer.release for offer in offers}, prereleases=True)
        if not self._extension.is_known or not any(wanted):
            return offers
        return [one for one in offers if one.release > max(shipped) or one.outside or one.backend or one.is_self_built]

    def step(self, selection: Selection) -> list[NewBuild]:
        """Take the cheapest step that finds a further build."""
        chosen = next((one for one in selection.choices or () if one.candidate.family == self._name), None)
        if chosen and selection.is_on_disk(chosen) and _is_fine(chosen, selection):
            return []
        steps = (self._read_plain, self._by_labels, self._confirm, self._from_source, self._look_elsewhere)
        return next(filter(None, (step(selection, chosen) for step in steps)), [])

    def _read_plain(self, selection: Selection, chosen: Choice | None) -> list[NewBuild]:
        """Read the next of the wheels whose labels say nothing."""
        builds = [self._build_of(offer, selection) for offer in self._plain]
        if pinned := self._pinned_and_unread(builds, selection):
            return self._read(pinned, selection)
        read = {place: build for place, build in enumerate(builds) if build}
        good = None  # the place that the chosen release has, or would have
        if chosen and _is_fine(chosen, selection):
            good = sum(self._merit(offer.release) > self._merit(chosen.candidate.release) for offer in self._plain)
            if good < len(builds) and not builds[good] and self._plain[good].release == chosen.candidate.release:
                return self._read(self._plain[good], selection)
        faulty = (place for place in read if good is None or place < good)
        place = next_to_read(len(builds), {place: _kind_of_fault(read[place], selection) for place in faulty}, good)
        return [] if place is None else self._read(self._plain[place], selection)

    def _pinned_and_unread(self, builds: Sequence[Candidate | None], selection: Selection) -> Offer | None:
        """Return the release that a regenerated file or a retargeted one has, which stays if it works."""
        inputs = selection.inputs
        for offer, build in zip(self._plain, builds):
            pinned = inputs.installed.get(offer.file.project)
            wanted = (pinned and pinned.stays and pinned.version, inputs.request.preferred.get(offer.file.project))
            if not build and offer.file.version in wanted:
                return offer
        return None

    def _by_labels(self, selection: Selection, chosen: Choice | None) -> list[NewBuild]:
        new = [offer for offer in self._labelled if not self._build_of(offer, selection)]
        return [self._by_label(offer, self._main_build(offer, selection)) for offer in new]

    def _by_label(self, offer: Offer, same_release: Candidate | None) -> NewBuild:
        return NewBuild(offer.file.project, row_by_label(offer, self._platform, same_release))

    def _confirm(self, selection: Selection, chosen: Choice | None) -> list[NewBuild]:
        """Read the wheel that its label has got chosen. The others of that release and CUDA have the same GPU code."""
        if not chosen or chosen.candidate.evidence != "assumed":
            return []
        offers = [offer for offer in self._labelled if offer.release == chosen.candidate.release]
        offer = next((offer for offer in offers if offer.backend == chosen.candidate.backend), None)
        if not offer:
            return []
        [read] = self._read(offer, selection)
        [measured] = self._extension.builds_in(*read, self._platform)
        alike = (one for one in offers if read_label(one.backend).cuda == read_label(offer.backend).cuda)
        builds = ((one, self._build_of(one, selection)) for one in alike if one is not offer)
        unread = (one for one, build in builds if build and build.evidence == "assumed")
        return [read, *(self._by_label(one, measured) for one in unread)]

    def _from_source(self, selection: Selection, chosen: Choice | None) -> list[NewBuild]:
        """Read the source that an installer would have built, as the last resort; and that of a pinned release."""
        inputs = selection.inputs
        pinned = inputs.installed.get(self._name)
        wanted = (pinned.version if pinned and not pinned.on_disk else None, inputs.request.preferred.get(self._name))
        files = [*(self._offers.source_of(version) for version in wanted if version), self._offers.source_of()]
        for file in filter(None, files):
            if rows := self._source_rows(file, selection, or_unchecked=True):
                return rows
        is_stuck = selection.choices is None and not self._extension.is_known
        for file in islice(self._offers.sources(), _MAX_SOURCES) if is_stuck else ():
            if rows := self._source_rows(file, selection, or_unchecked=False):
                return rows
        return []

    def _source_rows(self, file: File, selection: Selection, or_unchecked: bool) -> list[NewBuild]:
        """Read a source that has no row yet. One that shows no GPU code may be left to the installer."""
        builds = self._builds(selection)
        if any(build.release == file.version and build.source_only for build in builds):
            return []
        if row := self._sources.of_release(file, selection.inputs):
            return [NewBuild(file.project, row)]
        has_wheels = any(build.release >= file.version and build.is_on_main_index for build in builds)
        unchecked = Row("documented", "index", (file.version,), source_only=True)
        return [NewBuild(file.project, unchecked)] if or_unchecked and not has_wheels else []

    def _look_elsewhere(self, selection: Selection, chosen: Choice | None) -> list[NewBuild]:
        """Go through the pages that the user did not name, until one has wheels."""
        torch_builds = selection.possible_torch_builds()
        if not self._tried_torch_index and not _is_best_with_best_torch(chosen, selection):
            self._tried_torch_index = True
            self._labelled += self._offers.on_torch_index(torch_builds)
        if self._pages is None:
            self._pages = self._offers.pages(torch_builds)
        while not (rows := self._by_labels(selection, chosen)):
            page = next((page for page in self._pages if _could_better(page, chosen, selection)), None)
            if not page:
                break
            self._pages.remove(page)
            self._labelled += self._offers.on_page(page)
        return rows

    def _read(self, offer: Offer, selection: Selection) -> list[NewBuild]:
        return [NewBuild(offer.file.project, self._wheels.row(offer, self._platform, selection.inputs.matrix))]

    def _builds(self, selection: Selection) -> list[Candidate]:
        return selection.inputs.matrix.frameworks[self._name].own_builds(self._platform)

    def _build_of(self, offer: Offer, selection: Selection) -> Candidate | None:
        """Return the build that has a row of this very wheel, as `placed` makes it."""
        wanted = offer.placed(Row("", ""), self._platform)
        for build in self._builds(selection):
            is_it = (build.name, build.release, build.backend) == (offer.file.project, offer.release, offer.backend)
            if is_it and (offer.backend or (build.unlabelled and build.url == wanted.url)):
                return build
        return None

    def _main_build(self, offer: Offer, selection: Selection) -> Candidate | None:
        return next((one for one in self._builds(selection) if one.version == offer.release and not one.recipe), None)


def _is_fine(choice: Choice, selection: Selection) -> bool:
    """Tell whether it is a wheel, nothing speaks against it, and nothing that is installed has to go for it."""
    if choice.loses_its_code and choice.candidate.framework and choice.candidate.framework.has_pure_wheel:
        return True
    others = [other for other in selection.choices or () if other is not choice]
    is_doubted = choice.uncertain_reasons or any(
        choice.candidate.family in selection.doubted(choice, other) for other in others
    )
    replacing = (selection.open_choices(other.candidate.family)[0].kept for other in others if not other.kept)
    return not (choice.candidate.source_only or is_doubted or (any(replacing) and not selection.inputs.request.upgrade))


def _kind_of_fault(build: Candidate, selection: Selection) -> Hashable:
    """Enough to tell a release that is too new from one that is too old."""
    ranked = selection.rankings[build.family].builds if build.family in selection.rankings else ()
    fault = root_fault(why_not(selection, build, selection.choices or ())) if any(map(build.is_same, ranked)) else None
    if isinstance(fault, NoCode):
        return arch_cause(fault.gpu.capability or (), fault.libraries[0].code)
    torches = selection.possible_torch_builds()
    if build.facts.tied_to and torches and not isinstance(fault, OldDriver):
        return type(fault).__name__, _is_for_later_torch(build, torches[0].release, selection)
    return type(fault).__name__


def _is_for_later_torch(build: Candidate, torch: Version, selection: Selection) -> bool:
    ties = [need.specifier for need in build.partners if need.name == "torch"]
    releases = (one.release for one in selection.rankings["torch"].builds if one.release <= torch)
    return not any(all(release in tie for tie in (*ties, build.facts.likely)) for release in releases)


def _is_best_with_best_torch(chosen: Choice | None, selection: Selection) -> bool:
    if not chosen or not _is_fine(chosen, selection):
        return False
    asked = selection.goal.frameworks[chosen.candidate.family]
    newest = next(build for build in selection.rankings[chosen.candidate.family].builds if not asked.mismatch(build))
    torch = [choice.candidate.key for choice in selection.choices or () if choice.candidate.family == "torch"]
    is_cpu_build = not chosen.candidate.facts.vendor and not selection.goal.cpu
    return (
        chosen.candidate.release == newest.release
        and torch == [build.key for build in selection.possible_torch_builds()[:1]]
        and not is_cpu_build
    )


def _could_better(page: Page, chosen: Choice | None, selection: Selection) -> bool:
    if not chosen or not _is_fine(chosen, selection):
        return True
    return bool(page.release and page.release > chosen.candidate.release)
