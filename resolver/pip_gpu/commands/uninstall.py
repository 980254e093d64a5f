"""`uninstall`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from packaging.utils import canonicalize_name

from pip_gpu.building.helpers import HELPERS, helpers_for
from pip_gpu.commands.locked_environment import Outcome, locked_environment
from pip_gpu.commands.request import read_request
from pip_gpu.environment.extensions import with_extension_rows
from pip_gpu.environment.library_use import libraries_for
from pip_gpu.environment.requested import Requested, Wishes
from pip_gpu.environment.staged import Staged
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import UsageError
from pip_gpu.inputs.options import Options
from pip_gpu.installing.orphans import ORPHANED, orphans_of
from pip_gpu.machines.tags import markers
from pip_gpu.reporter import Reporter


def uninstall(words: Sequence[str], options: Options, reporter: Reporter) -> Outcome:
    """Remove packages, with their helpers and the library wheels that only they used."""
    written = read_request(words, options)
    if not words and not options.requirement:
        raise UsageError("Nothing to uninstall.", "Name a package, as in `pip-gpu uninstall cupy`.")
    with locked_environment(options, reporter) as place:
        state, environment = with_extension_rows(place.state), place.access.environment
        remove, warnings = {}, []
        for line in written.for_target(markers(state.target)).lines:
            dist = state.provider(line.name)
            if dist and dist.root in environment.libraries:
                remove[dist.name] = ""
            else:
                fault = "is outside this environment, and stays" if dist else "is not installed"
                warnings.append(f"{line.name or line.written} {fault}.")
        remove |= _helpers_of(list(remove), state)
        wanted = Requested(environment).among(state.distributions.values())
        orphans = orphans_of(remove, (), wanted, state, environment.libraries)
        warnings += [*orphans.notes, *_about_lost_libraries(remove, state)]
        remove |= dict.fromkeys(orphans.unused, ORPHANED)
        outcome = place.outcome({}, remove, warnings)
        if not options.dry_run:
            place.apply(Staged(), remove, place.scratch, Wishes())
        return outcome


def _helpers_of(names: Sequence[str], state: InstalledState) -> dict[str, str]:
    helpers = {helper: name for name in names for helper in helpers_for(name)}
    families = {state.matrix.family(name): name for name in names}
    helpers |= {one.distribution: families[one.framework] for one in HELPERS.values() if one.framework in families}
    return {helper: f"it served {name}" for helper, name in helpers.items() if helper in state.distributions}


def _about_lost_libraries(names: Collection[str], state: InstalledState) -> Iterator[str]:
    """Warn of the removed libraries that a framework loads and does not declare."""
    for dist in (dist for dist in state.frameworks if dist.name not in names):
        declared = {canonicalize_name(need.name) for need in state.requirements_of(dist)}
        if lost := sorted(libraries_for([dist], state).intersection(names) - declared):
            yield f"{dist} uses {', '.join(lost)}, and may no longer run."
