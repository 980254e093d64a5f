"""`undo`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from packaging.version import Version

from pip_gpu.commands.sources import open_torch_index
from pip_gpu.commands.workplace import Outcome, workplace
from pip_gpu.environment.distributions import installed
from pip_gpu.environment.history import History, LastChange, Snapshot, fingerprint
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.packages import from_wheel
from pip_gpu.errors import UsageError
from pip_gpu.fetching.supply import Supply
from pip_gpu.index.extension_sources import ExtensionSources
from pip_gpu.index.listings import Index
from pip_gpu.inputs.options import Options
from pip_gpu.locking.catalogue import Catalogue
from pip_gpu.outputs.installers import staging_for
from pip_gpu.outputs.restoring import Restorer
from pip_gpu.reporter import Reporter


def undo(options: Options, reporter: Reporter) -> Outcome:
    """Go back to the packages from before pip-gpu's last change. That is a change too, so a second undo redoes it."""
    with workplace(options, reporter) as place, ExitStack() as cleanup:
        environment = place.access.environment
        history = History(environment)
        last = _last_change(history)
        returning = {one.name: Version(one.version) for one in last.before}
        remove = {one.name: "" for one in last.after if one.name not in returning}

        index = Index(place.sources)
        torch_index = open_torch_index(options, place.state.matrix, index, environment.executable, reporter)
        catalogue = Catalogue(index, torch_index, ExtensionSources((), False, index, reporter), place.state.target)
        staging = staging_for(options.installer, environment, index, place.scratch, cleanup)
        restorer = Restorer(history.folder, last.folders, staging.cache if staging else None, catalogue)
        with reporter.step("Finding the files"):
            supply = Supply(list(map(restorer.file_for, last.before)), {}, index, staging, place.scratch, reporter)
        outcome = place.outcome(returning, remove, ())
        if not options.dry_run:
            staged, paths = supply.obtain()
            wheels = [path if file.tags else place.builder.build_archive(path, ()) for file, path in paths.items()]
            place.apply([*staged, *map(from_wheel, wheels)], remove, last.requested)
            outcome.warnings.extend(_about_other_builds(last.before, environment))
        return outcome._replace(download_size=supply.download_size)


def _about_other_builds(wanted: Sequence[Snapshot], environment: Environment) -> list[str]:
    now = installed(environment)
    others = [str(one) for one in wanted if fingerprint(now[one.name].record) != one.fingerprint]
    return [f"{', '.join(others)}: the same version, but not the very same build as before."] if others else []


def _last_change(history: History) -> LastChange:
    last = history.read()
    if not last:
        raise UsageError("There is nothing to undo: pip-gpu has recorded no change to this environment.")
    if changed := last.changed_since(history.installed()):
        listed = "".join(f"\n  {line}" for line in changed)
        hint = "Nothing was changed. Install the versions that you want with `pip-gpu install`."
        raise UsageError(
            f"The last change cannot be undone, since other tools have been at work:{listed}", hint, changed=changed
        )
    return last
