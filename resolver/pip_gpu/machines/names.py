"""From what people and tools call a GPU to its compute capability."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from pip_gpu.cuda import JETSONS, Numbers, dotted, numbers
from pip_gpu.errors import UsageError
from pip_gpu.files import read_data
from pip_gpu.machines.model import APPLE, Description, Gpu, Host

_GLUED = re.compile(r"^(nvidia|geforce|tesla|quadro|jetson|titan|gtx|rtx|gt(?=\d)|pro(?=\d))(?=.)")
_GLUED_SUFFIX = re.compile(r"(?<=\d)(tisuper|ti|super|ada|nvl|sxm\d?|pcie)$")
# Words that never change the chip.
_NOISE = re.compile(
    r"nvidia|geforce|tesla|ti|super|tisuper|laptop|mobile|gpu|with|max|q|design|generation|server|workstation|edition"
    r"|sxm\d?|pcie?|nvl\d*|hbm\d\w?|\d+gb?|gb|\d{1,2}[abcq]|dgxs|fhhl|ls|sff|nvgpu|d|v2|3e|ac|oem|lhr|ceo|pascal|pg\d+"
)
_SPELLING = {"nvidia": "", "geforce": "", "ti": "Ti", "quadro": "Quadro", "ada": "Ada", "tesla": ""}
_CAPABILITY = re.compile(r"(?:sm|compute|cc)[_ -]?([0-9]{1,2})\.?([0-9])[af]?|([0-9]{1,2})\.([0-9])[af]?")


@cache
def _data() -> dict[str, Any]:
    return read_data("gpus.toml")


def table(name: str) -> dict[str, Any]:
    return dict(_data()[name])


def _words(name: str) -> list[str]:
    words = []
    for word in re.findall(r"[a-z0-9]+", name.lower()):
        while match := _GLUED.match(word):
            words.append(match[1])
            word = word[match.end() :]
        words += filter(None, _GLUED_SUFFIX.split(word))
    return words


@cache
def _table() -> list[tuple[frozenset[str], Gpu]]:
    gpus = [Gpu(name, numbers(capability)) for capability, names in _data()["names"].items() for name in names]
    return [(frozenset(_words(gpu.name or "")), gpu) for gpu in gpus]


@cache
def _candidates(name: str) -> list[Gpu]:
    """The table's GPUs that a name can mean. nvidia-smi cuts long names with `...`."""
    cut, uncut = name.endswith("..."), name.rstrip(".")
    words = _words(re.sub(r"(?i)\bMIG \d.*", "", uncut))
    stump = words.pop() if cut and words and uncut[-1].isalnum() else ""
    wanted = frozenset(word for word in words if not _NOISE.fullmatch(word))
    if wanted != {"grid", "k520"}:
        wanted -= {"grid"}  # virtual GPUs carry the name of the real one
    if "titan" not in wanted and not any(word[-1].isdigit() or word[0].isdigit() for word in wanted) and stump:
        return [gpu for key, gpu in _table() if wanted <= key and any(word.startswith(stump) for word in key - wanted)]
    plain = frozenset(re.sub(r"^(k[0-9]+)[a-z]{1,2}$|^([45]090)d$", r"\1\2", word) for word in wanted)  # K40c, K20Xm
    exact = [gpu for key, gpu in _table() if key == plain]
    return exact if exact and not cut else [gpu for key, gpu in _table() if plain and plain <= key]


def capability_of(name: str) -> Numbers | None:
    """None when the name is unknown, or fits GPUs of several capabilities."""
    capabilities = {gpu.capability for gpu in _candidates(name)}
    return capabilities.pop() if len(capabilities) == 1 else None


def by_pci_id(device: str) -> Gpu:
    name = next((name for name, ids in _data()["pci"].items() if device in ids.split()), None)
    return Gpu(name, capability_of(name)) if name else Gpu(f"NVIDIA device 10de:{device}", None)


def parse_gpu(text: str) -> Description:
    """Read a --gpu value: a capability, a cloud instance type or a name."""
    spelled = text.strip().lower()
    platform = None
    if not text.isprintable():
        raise UsageError(f"The GPU name {text!r} has a control character.")
    if match := _CAPABILITY.fullmatch(spelled):
        gpu = Gpu(None, (int(match[1] or match[3]), int(match[2] or match[4])))
        if gpu.capability and gpu.capability < (2,):
            raise UsageError(f"{text} is not a compute capability that CUDA 7.5 or later supports.")
    elif other := _other_vendor(spelled):
        gpu, platform = other, "macos-arm64" if other.vendor == "apple" else None
    elif (instance := _cloud(spelled)) is not None:
        if not instance:
            raise UsageError(f"The instance type {text} comes with several GPUs.", "Name the GPU, as in --gpu t4.")
        gpu, platform = Gpu(instance[0], capability_of(instance[0])), (*instance[1:], None)[0]
    else:
        gpu = _named(text)
    if gpu.capability in JETSONS:
        platform = "linux-aarch64"
    return Description(Host((gpu,), label=text, found_by=(("gpus", "--gpu"),)), platform)


def _other_vendor(spelled: str) -> Gpu | None:
    if match := re.fullmatch(r"(gfx[0-9]{1,2}[0-9a-f]{2})(:.*)?", spelled):
        return Gpu(None, None, vendor="amd", gfx=match[1])
    if re.fullmatch(r"mps|apple([ -]?silicon)?|(apple[ -]?)?m[1-9]([ -]?(pro|max|ultra))?", spelled):
        return APPLE
    if re.fullmatch(
        r"xpu|(intel[ -]?)?(arc([ -]?(pro[ -]?)?[ab]?[0-9]{2,3}[a-z]?)?|(data center gpu )?max[ -]?1[0-9]{3})", spelled
    ):
        return Gpu(f"Intel {spelled.removeprefix('intel').strip(' -').title()}", None, vendor="intel")
    model = re.sub(r"amd|instinct|radeon|pro|rx|xtx?|gre|[ _-]", "", spelled)
    for gfx, listed in _data()["amd"].items():
        for name in (name for name in listed if model == re.sub(r"radeon|rx| ", "", name.lower())):
            return Gpu(name, None, vendor="amd", gfx=gfx)
    return None


def _cloud(spelled: str) -> list[str] | None:
    if spelled.isalnum() and _candidates(spelled):
        return None
    spelled = spelled.removeprefix("ml.")
    return next((value for pattern, value in _data()["cloud"].items() if re.fullmatch(pattern, spelled)), None)


def _named(text: str) -> Gpu:
    found = _candidates(text)
    if capability := capability_of(text):
        typed = " ".join(filter(None, (_SPELLING.get(word, word.upper()) for word in _words(text))))
        listed = found[0].name or ""
        return Gpu(listed if len(found) == 1 and len(listed) >= len(typed) else typed, capability)
    if found:
        digits = re.findall(r"[0-9]{4}", text)  # "RTX 6000" may also mean the RTX A6000
        found = [*found, *(gpu for key, gpu in _table() if digits and {"rtx", f"a{digits[0]}"} == key)]
        choices = ", ".join(f'"{gpu.name}" ({dotted(gpu.capability or ())})' for gpu in found[:8])
        raise UsageError(f"The GPU name {text!r} is ambiguous.", f"Give --gpu one of these, or its number: {choices}.")
    import difflib

    names = {"".join(sorted(key, key=_words(gpu.name or "").index)): gpu.name for key, gpu in _table()}
    close = difflib.get_close_matches("".join(_words(text))[:60], names, 3, 0.5)
    guess = f"Did you mean {' or '.join(repr(names[key]) for key in close)}? " if close else ""
    raise UsageError(f"Unknown GPU {text!r}.", f"{guess}Any GPU can be given by its target: --gpu 8.6, --gpu gfx1100.")
