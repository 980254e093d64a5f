"""`uninstall`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pip_gpu import shell
from pip_gpu.building.helpers import HELPERS, LOADER_PREFIX
from pip_gpu.commands.request import read_request
from pip_gpu.commands.workplace import Outcome, workplace
from pip_gpu.environment.extensions import with_extension_rows
from pip_gpu.environment.requested import Requested
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import UsageError
from pip_gpu.inputs.options import Options
from pip_gpu.machines.tags import markers
from pip_gpu.outputs.orphans import ORPHANED, orphans_of
from pip_gpu.reporter import Reporter


def uninstall(words: Sequence[str], options: Options, reporter: Reporter) -> Outcome:
    """Remove packages, with their helpers and the library wheels that only they used."""
    written = read_request(words, options)
    if not words and not options.requirement:
        raise UsageError("Nothing to uninstall.", "Name a package, as in `pip-gpu uninstall cupy`.")
    with workplace(options, reporter) as place:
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
        warnings += [*orphans.notes, *_about_shared_files(list(remove), state)]
        remove |= dict.fromkeys(orphans.unused, ORPHANED)
        if not options.dry_run:
            place.apply([], remove)
        return place.outcome({}, remove, warnings)


def _helpers_of(names: Sequence[str], state: InstalledState) -> dict[str, str]:
    helpers = {f"{LOADER_PREFIX}{name}": name for name in names}
    families = {state.matrix.family(name): name for name in names}
    helpers |= {one.distribution: families[one.framework] for one in HELPERS.values() if one.framework in families}
    return {helper: f"it served {name}" for helper, name in helpers.items() if helper in state.distributions}


def _about_shared_files(names: Sequence[str], state: InstalledState) -> Iterator[str]:
    for survivor, removed in state.overlapping(names).items():
        requirement = f"{survivor}=={state.distributions[survivor].version}"
        command = shell.join(["pip-gpu", "install", "--force-reinstall", "--no-deps", requirement])
        yield f"{survivor} shares files with {removed}, and loses them.\nRun: {command}"
