"""What data/guides.toml knows of single packages."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from pip_gpu.check.causes import usual
from pip_gpu.check.diagnose.fix import Fix
from pip_gpu.files import read_data

_MAX_PARTS = 5  # of a module's name
_OF_THE_GPU = ("gpus", "setting")
_STILL_SO = ("missing-compiler", "extension-abi", "driver-too-old")  # their usual advice holds beside any guide
_OF_A_BUILD = re.compile(
    r"(?:_+(?:cu(?:da)?\d*x?|gpu|c|ext|ops|kernels?|bindings|backends?|py|python|full|nightly|\d+))*"
)
# A package's folder, an import, or a word that stands by itself. One in a prompt, a path or an option does not count.
_BY_ITSELF = r"(?:(?<=-packages[\\/])|(?<![^\s,])(?=[\w-]+(?:[,.;\[]|: |==|(?!\S))))[\w-]{2,60}"
_TAG = r"(?<=\[)\w{2,20}(?=\])"  # as a logger writes it before a line
_COMPILED_FROM = r"(?<=/)\w{2,30}(?=[\w/.-]{1,150}\.(?:cc|cu|cpp|h):\d)"  # a folder above the source of a C++ error
_IN_A_RELATIVE_PATH = r"(?<![^\s\"'])\w{2,30}(?=/[\w/.-]{1,150}\.(?:py|cc|cu|cpp|h)\b)"  # as people shorten a frame
_IN_USE = re.compile(f"{_BY_ITSELF}|{_TAG}|{_COMPILED_FROM}|{_IN_A_RELATIVE_PATH}")
_IN_A_LIST = r"(?m:^(?:\[\w+\] )?[\w-]+(?: version)?[ :=]{1,3}\d\S*(?: \S+ \S+)?$)"  # of installed packages
_IN_PASSING = re.compile(
    rf"{_IN_A_LIST}|already satisfied: \S+|Could not find TensorRT|No module .xformers"
    r"|APEX normalization not installed"
)


class Guide(NamedTuple):
    """A row of that file, which describes the fields."""

    name: str
    role: str = ""
    modules: str = ""
    install: str = ""
    gpus: str = ""
    cuda: str = ""
    setting: str = ""
    releases: str = ""
    requirement: str = ""
    runs_others: bool = False

    @property
    def is_a_base(self) -> bool:
        """Whether other packages' GPU code runs through it."""
        return self.role in ("framework", "companion") or self.runs_others


@cache
def guides_by_module() -> dict[str, Guide]:
    """Read the rows, and file each under all of its names."""
    guides = [Guide(name, **row) for name, row in read_data("guides.toml").items()]
    return {module: guide for guide in guides for module in (guide.name.replace("-", "_"), *guide.modules.split())}


def leading_parts(name: str) -> Iterator[str]:
    """Yield the modules that a name may start with, the longest first: a_b and a, for liba_b."""
    for spelling in dict.fromkeys((name, name.removeprefix("lib"))):
        parts = spelling.strip("_").split("_")[:_MAX_PARTS]
        yield from ("_".join(parts[:length]) for length in range(len(parts), 0, -1))


def words_of(text: str) -> list[str]:
    """List the distinct words of a text, spelled as modules are."""
    return list(dict.fromkeys(re.findall(r"\w+", text.lower().replace("-", "_"))))


def words_in_use(log: str) -> str:
    """Keep the words of a log that may name a package that its program uses."""
    return " ".join(_IN_USE.findall(_IN_PASSING.sub("", log)))


def guided(fix: Fix, cause: str, culprit: str, log: str) -> Fix:
    """Add what is known of the package at fault, which takes the place of a guess."""
    topic = usual(cause, "topic")
    guide, is_at_fault = _guide_for(topic, culprit, log)
    if not guide:
        return fix
    if cause == "missing-package" and fix.command and guide.role != "extension":  # the command is all that it takes
        return fix

    sentence = getattr(guide, topic)
    if not is_at_fault:
        return fix._replace(outlook=f"{fix.outlook}\n{sentence}") if topic in _OF_THE_GPU else fix
    is_replaced = fix.is_a_guess or not (fix.outlook or fix.command)
    if is_replaced:
        fix = Fix(finding=fix.finding)
    if topic == "install" and not fix.command:
        fix = fix._replace(requirements=guide.requirement.split())
    if cause not in _STILL_SO and (is_replaced or topic == "install"):
        fix = fix._replace(says_it_all=True)
    return fix._replace(outlook=f"{fix.outlook}\n{sentence}".strip())


def _guide_for(topic: str, culprit: str, log: str) -> tuple[Guide | None, bool]:
    """Find the one guide with a sentence on a topic, and tell whether its package is at fault.

    Where no package is blamed, look among those that the log shows in use. Do so too where a GPU does not suit a
    framework, since the package on top of that may have limits of its own.
    """
    suspects = _guides_in(culprit)
    is_open = not culprit or (topic in _OF_THE_GPU and any(guide.is_a_base for guide in suspects))
    if is_open:
        suspects = _guides_in(words_in_use(log))
    guides = [guide for guide in suspects if getattr(guide, topic, "")]
    if len(guides) != 1:
        return None, False
    return guides[0], not is_open or guides[0].role in ("extension", "standalone")


def _guides_in(text: str) -> set[Guide]:
    """Find the packages that a text names, by themselves or with the ending of a build, as in mxnet-cu112."""
    known = guides_by_module()
    found = set()
    for word in words_of(text):
        module = next((part for part in leading_parts(word) if part in known), "")
        if module and _OF_A_BUILD.fullmatch(word.partition(module)[2]):
            found.add(known[module])
    return found
