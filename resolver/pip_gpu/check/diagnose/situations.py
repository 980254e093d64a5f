"""Fitting advice to the place where a program ran, by data/situations.toml."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from pip_gpu import shell
from pip_gpu.check.causes import Cause, spelled_out
from pip_gpu.check.diagnose.log_facts import Facts
from pip_gpu.files import read_data

_INSTALLS_IN_PLACE = re.compile(r"[Rr]un:? `?pip(?:-gpu)? (?:install|doctor)(?!.*--venv)|: `pip(?:-gpu)? install")


class Situation(NamedTuple):
    """A row of that file, which describes the fields."""

    causes: str = ""
    text: str = ""
    unless: str = ""
    installing: str = ""
    building: str = ""
    on: str = ""
    gpus: str = ""
    pythons: str = ""
    without_nvidia: bool = False
    has_a_prefix: bool | None = None
    fix: str = ""
    becomes: str = ""
    before_a_command: str = ""
    remark: str = ""

    def holds(self, cause: Cause, facts: Facts) -> bool:
        """Tell whether a log with that cause is from such a place."""
        if self.causes and cause.code not in self.causes.split():
            return False
        if self.on not in ("", facts.platform) or (self.without_nvidia and facts.has_nvidia):
            return False
        if not facts.has_a_gpu_in(self.gpus) or self.has_a_prefix not in (None, bool(facts.prefix)):
            return False
        if self.pythons and not (facts.python and facts.python in SpecifierSet(self.pythons)):
            return False
        if self.unless and re.search(self.unless, facts.flat):
            return False
        if not (re.search(self.installing, cause.command) and re.search(self.building, facts.requested)):
            return False
        return bool(re.search(self.text, facts.flat))


@cache
def situations() -> list[Situation]:
    """Read the rows."""
    data = read_data("situations.toml")
    return [Situation(**spelled_out(row, data["words"])) for row in data["situations"]]


def in_its_situation(cause: Cause, facts: Facts) -> Cause:
    """Fit the advice to where the program ran, such as a container or a Mac."""
    holding = [situation for situation in situations() if situation.holds(cause, facts)]
    if decisive := next((situation for situation in holding if situation.fix), None):
        found = re.search(decisive.text, facts.flat)
        fix = decisive.fix.format(**found.groupdict()) if found and found.groupdict() else decisive.fix
        return cause._replace(code=decisive.becomes or cause.code, fix=fix, command="", question="")
    advice, run, command = cause.fix.partition(f"Run: {cause.command}") if cause.command else (cause.fix, "", "")
    lines = [*(situation.remark for situation in holding), advice.rstrip()]
    if _INSTALLS_IN_PLACE.search(cause.fix):
        prefix = shell.printable(facts.prefix)
        lines += [situation.before_a_command.replace("PREFIX", prefix) for situation in holding]
    return cause._replace(fix="\n".join(filter(None, [*lines, run + command])))
