"""From what people and tools call a GPU to its compute capability."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from pip_gpu.errors import UsageError
from pip_gpu.files import read_data
from pip_gpu.machines import spellings
from pip_gpu.machines.model import APPLE, Description, Gpu, Host
from pip_gpu.model.cuda import JETSONS, Numbers, dotted, numbers

_SPARK = (12, 1)  # the capability of the GB10
# Words that people join to the model number, as in rtx3080ti.
_GLUED = re.compile(r"^(nvidia|geforce|tesla|quadro|jetson|titan|gtx|rtx|gt(?=\d)|pro(?=\d))(?=.)")
_GLUED_SUFFIX = re.compile(r"(?<=\d)(tisuper|ti|super|ada|nvl|sxm\d?|pcie)$")
# Words that never change the chip.
_NOISE = re.compile(
    r"nvidia|geforce|tesla|ti|super|tisuper|laptop|mobile|gpu|with|max|q|design|generation|server|workstation|edition"
    r"|sxm\d?|pcie?|nvl\d*|hbm\d\w?|\d+gb?|gb|\d{1,2}[abcq]|dgxs|fhhl|ls|sff|nvgpu|d|v2|3e|ac|oem|lhr|ceo|pascal|pg\d+"
    r"|embedded|gddr\dx?|cnx|hgx|boost|mac|se|le|active|passive|shared|maxq|oc|founders"
)
# How a typed word is shown. Any other word is shown in capitals.
_SPELLING = {"nvidia": "", "geforce": "", "ti": "Ti", "quadro": "Quadro", "ada": "Ada", "tesla": ""}
_CAPABILITY = re.compile(r"(?:sm|compute|cc)[_ -]?([0-9]{1,2})\.?([0-9])[af]?|([0-9]{1,2})\.([0-9])[af]?")
# Model numbers with letters that do not change the chip: K40c, K20Xm, 4090D.
_VARIANT = re.compile(r"^(k[0-9]+)[a-z]{1,2}$|^([45]090)d$")
_ORACLE_SHAPE = re.compile(r"(?:bm|vm)\.gpu\.(\w+?)t?(?:-\w+)?\.[0-9]+")
_AMD_TARGET = re.compile(r"(gfx[0-9]{1,2}[0-9a-f]{2})(:.*)?")
_APPLE_NAME = re.compile(r"mps|apple([ -]?silicon)?|(apple[ -]?)?m[1-9]([ -]?(pro|max|ultra))?")
_INTEL_NAME = re.compile(
    r"xpu|(intel[ -]?)?(arc([ -]?(pro[ -]?)?[ab]?[0-9]{2,3}[a-z]?)?|(data center gpu )?max[ -]?1[0-9]{3})"
)


@cache
def _data() -> dict[str, Any]:
    return read_data("gpus.toml")


def table(name: str) -> dict[str, Any]:
    """Return a copy of one table of gpus.toml."""
    return dict(_data()[name])


def _words(name: str) -> list[str]:
    """Split a name into lower-case words: RTX3080Ti gives rtx, 3080 and ti."""
    words = []
    for word in re.findall(r"[a-z0-9]+", name.lower()):
        while match := _GLUED.match(word):
            words.append(match[1])
            word = word[match.end() :]
        words += filter(None, _GLUED_SUFFIX.split(word))
    return words


@cache
def _known_gpus() -> list[tuple[frozenset[str], Gpu]]:
    """List each NVIDIA GPU of gpus.toml, with the words of its name."""
    known = []
    for capability, names in _data()["names"].items():
        for name in names:
            known.append((frozenset(_words(name)), Gpu(name, numbers(capability))))
    return known


@cache
def _candidates(name: str) -> list[Gpu]:
    """Return the known GPUs that a name can mean. nvidia-smi truncates long names with `...`."""
    truncated = name.endswith("...")
    name = name.rstrip(".")
    words = _words(re.sub(r"(?i)\bMIG[ -]\d.*", "", name))
    partial_word = ""
    if truncated and words and name[-1].isalnum():
        partial_word = words.pop()
    wanted = _significant(words)
    if partial_word and not _names_a_model(wanted):
        return _completions(wanted, partial_word)
    return _matches(wanted, truncated)


def _significant(words: list[str]) -> frozenset[str]:
    """Return the words that tell one chip from another."""
    significant = frozenset(word for word in words if not _NOISE.fullmatch(word))
    if significant in ({"grid", "k520"}, {"grid", "k340"}):  # real cards
        return significant
    return significant - {"grid"}  # a virtual GPU is named GRID, followed by the name of the real one


def _names_a_model(words: frozenset[str]) -> bool:
    return "titan" in words or any(word[0].isdigit() or word[-1].isdigit() for word in words)


def _completions(wanted: frozenset[str], partial_word: str) -> list[Gpu]:
    """Return the GPUs whose names have all the wanted words, and another that starts with `partial_word`."""
    gpus = []
    for words, gpu in _known_gpus():
        if wanted <= words and any(word.startswith(partial_word) for word in words - wanted):
            gpus.append(gpu)
    return gpus


def _matches(wanted: frozenset[str], truncated: bool) -> list[Gpu]:
    """Return the GPUs with exactly these words.

    If there is none, or the name was truncated, those with more words too.
    """
    listed = {word for words, _ in _known_gpus() for word in words}
    wanted = frozenset(word if word in listed else _VARIANT.sub(r"\1\2", word) for word in wanted)
    if not wanted:
        return []
    exact = [gpu for words, gpu in _known_gpus() if words == wanted]
    if exact and not truncated:
        return exact
    return [gpu for words, gpu in _known_gpus() if wanted <= words]


def capability_of(name: str) -> Numbers | None:
    """Return the compute capability of a GPU name. None if it is unknown, or fits GPUs of several capabilities."""
    capabilities = {gpu.capability for gpu in _candidates(name)}
    return capabilities.pop() if len(capabilities) == 1 else None


def by_pci_id(device: str) -> Gpu:
    """Return the NVIDIA GPU that has a PCI device id, given as four hexadecimal digits."""
    for name, ids in _data()["pci"].items():
        if device in ids.split():
            return Gpu(name, capability_of(name))
    return Gpu(f"NVIDIA device 10de:{device}", None)


def parse_gpu(value: str) -> Description:
    """Read a --gpu value: a capability, a cloud instance type or a name. Any driver after @ is left for the caller."""
    if not value.isprintable():
        raise UsageError(f"The GPU name {value!r} has a control character.")
    text, has_driver, driver = value.partition("@")
    if has_driver and driver != spellings.LATEST:
        spellings.driver(driver)
    spelled = text.strip().lower()
    if match := _CAPABILITY.fullmatch(spelled):
        gpu = _by_capability(match, text)
    elif notebook := hosted_notebook(text):
        gpu = _by_name(notebook["gpu"])
    elif other := _other_vendor(spelled):
        gpu = other
    elif (instance := cloud_instance(spelled)) is not None:
        gpu = _by_instance(instance, text)
    else:
        gpu = _by_name(text)
    return Description(Host((gpu,), label=value, source=value, found_by=(("gpus", "--gpu"),)), platform_of([gpu]))


def hosted_notebook(value: str) -> dict[str, str]:
    """Return the facts of the notebook service that a --gpu value names, as `colab` or `colab-a100` do; or none."""
    service, _, gpu = re.sub(r"[ _:]", "-", value.partition("@")[0].strip().lower()).partition("-")
    facts = dict(table("notebooks").get(service, {}))
    return facts | {"gpu": gpu} if facts and gpu else facts


def without_integrated(gpus: Sequence[Gpu]) -> list[Gpu]:
    """Leave out AMD's integrated GPUs if there is a discrete one, because they would only narrow the choice."""
    integrated = table("integrated")["amd"].split()
    return [gpu for gpu in gpus if gpu.gfx not in integrated] or list(gpus)


def platform_of(gpus: Iterable[Gpu]) -> str | None:
    """Return the platform of a machine that has these GPUs, if one of them exists on only one."""
    arm_only = set(_data()["aarch64_only"])
    for gpu in gpus:
        if gpu.vendor == "apple":
            return "macos-arm64"
        names = {candidate.name for candidate in _candidates(gpu.name or "")}
        if gpu.capability in (*JETSONS, _SPARK) or (names and names <= arm_only):
            return "linux-aarch64"
    return None


def reported_gpu(name: str) -> Gpu:
    """Return the GPU that a program has printed the name of. What the name does not tell is left unknown."""
    name = name.strip()
    spelled = name.lower()
    if target := re.search(r"\b(gfx[0-9]{1,2}[0-9a-f]{2})\b", spelled):
        return Gpu(name.partition("(gfx")[0].strip() or None, None, vendor="amd", gfx=target[1])
    if re.search(r"\b(amd|radeon|instinct)\b", spelled):
        known = _amd_by_name(spelled)
        return Gpu(name, None, vendor="amd", gfx=known.gfx if known else "")
    if re.match(r"intel\b", spelled):
        return Gpu(name, None, vendor="intel")
    return APPLE if spelled == "mps" else Gpu(name, capability_of(name))


def jetson_cuda(driver: str) -> Numbers | None:
    """Return the CUDA of a Jetson whose driver has a numbering of its own; None for any other."""
    releases = {numbers(first): numbers(cuda) for first, cuda in table("jetson")["cuda_of_driver"].items()}
    version = (*numbers(driver), 0)
    return max((cuda for first, cuda in releases.items() if first[0] == version[0] and first <= version), default=None)


def _by_capability(match: re.Match[str], text: str) -> Gpu:
    major = int(match[1] or match[3])
    minor = int(match[2] or match[4])
    if major < 2:
        raise UsageError(f"{text} is not a compute capability that CUDA 7.5 or later supports.")
    return Gpu(None, (major, minor))


def _other_vendor(spelled: str) -> Gpu | None:
    """Return the AMD, Apple or Intel GPU that a lower-case name means, if any."""
    if match := _AMD_TARGET.fullmatch(spelled):
        return Gpu(None, None, vendor="amd", gfx=match[1])
    if _APPLE_NAME.fullmatch(spelled):
        return APPLE
    if _INTEL_NAME.fullmatch(spelled):
        model = spelled.removeprefix("intel").strip(" -").title()
        return Gpu(f"Intel {model}", None, vendor="intel")
    return _amd_by_name(spelled)


def _amd_by_name(spelled: str) -> Gpu | None:
    model = re.sub(r"amd|instinct|radeon|pro|rx|xtx?|gre|[ _-]", "", spelled)
    for gfx, names in _data()["amd"].items():
        for name in names:
            if model == re.sub(r"radeon|rx| ", "", name.lower()):
                return Gpu(name, None, vendor="amd", gfx=gfx)
    return None


def cloud_instance(spelled: str) -> str | None:
    """Return the GPU of a cloud instance type: empty if that varies, and None if this is not one."""
    if spelled.isalnum() and _candidates(spelled):  # a word that also names a GPU means the GPU
        return None
    instance_type = spelled.removeprefix("ml.")  # SageMaker's prefix
    for pattern, name in _data()["cloud"].items():
        if re.fullmatch(pattern, instance_type):
            return str(name)
    shape = _ORACLE_SHAPE.fullmatch(spelled)
    return shape[1].upper() if shape else None


def _by_instance(name: str, text: str) -> Gpu:
    if not name:
        raise UsageError(f"The instance type {text} comes with several GPUs.", "Name the GPU, as in --gpu t4.")
    return _amd_by_name(name.lower()) or _by_name(name)._replace(name=name)


def _by_name(text: str) -> Gpu:
    candidates = _candidates(text)
    if not candidates:
        hint = f"{_did_you_mean(text)}Any GPU can be given by its target: --gpu 8.6, --gpu gfx1100."
        raise UsageError(f"Unknown GPU {text!r}.", hint)
    capability = capability_of(text)
    if not capability:
        hint = f"Give --gpu one of these, or its number: {_choices(text, candidates)}."
        raise UsageError(f"The GPU name {text!r} is ambiguous.", hint)
    return Gpu(_display_name(text, candidates), capability)


def _display_name(text: str, candidates: list[Gpu]) -> str:
    """Return the name in gpus.toml, unless several fit or the user's own says more."""
    words = [_SPELLING.get(word, word.upper()) for word in _words(text)]
    typed = " ".join(filter(None, words))
    listed = candidates[0].name or ""
    if len(candidates) == 1 and len(listed) >= len(typed):
        return listed
    return typed


def _choices(text: str, candidates: list[Gpu]) -> str:
    """List the GPUs that an ambiguous name may mean, each with its capability."""
    gpus = list(candidates)
    if model := re.search(r"[0-9]{4}", text):  # "RTX 6000" may also mean the RTX A6000
        gpus += [gpu for words, gpu in _known_gpus() if words == {"rtx", f"a{model[0]}"}]
    return ", ".join(f'"{gpu.name}" ({dotted(gpu.capability or ())})' for gpu in gpus[:8])


def _did_you_mean(text: str) -> str:
    """Return a sentence that suggests similar names, or nothing if there are none."""
    import difflib

    names = {}
    for _, gpu in _known_gpus():
        distinct_words = dict.fromkeys(_words(gpu.name or ""))
        names["".join(distinct_words)] = gpu.name
    typed = "".join(_words(text))[:60]
    close = difflib.get_close_matches(typed, names, n=3, cutoff=0.5)
    if not close:
        return ""
    suggestions = " or ".join(repr(names[key]) for key in close)
    return f"Did you mean {suggestions}? "
