"""Which GPU a log is from, and which GPUs it says that a build serves."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress

from pip_gpu.machines import names
from pip_gpu.machines.model import Gpu
from pip_gpu.model.cuda import Code, parse_arch, parse_arch_flags

_NVIDIA = re.compile(r"(?i)NVIDIA-SMI \d|GeForce|\b[GR]TX ?[A\d]|Tesla|Quadro")
_GPU_NAME = re.compile(
    r"(?ia)\b((?:[GR]TX|GT)[ -]?(?:PRO |A)?\d{3,4}(?:M|Ti|S|D)?(?: Ada)?|Quadro (?:RTX )?[KMP]?\d{3,4}"
    r"|TITAN (?:RTX|Xp|V)|Tesla [A-Z]\d{1,3}[a-zA-Z]?"
    r"|G?[ABH][128]00|[PV]100|K[248]0[cm]?|A10G?|A40|L40S?|T4|L4|GB10|[1-5]0[5-9]0 ?(?:Ti|Super)|[45]090D"
    r"|[HL]20|P40|G?B300|MX[12]50|9[456]0MX?|A[456]000|DGX Spark"
    r"|(?:(?<=NVIDIA )|(?<=GeForce )|(?<=GPU: )|(?<=GPU )|(?<=\ba )|(?<=\bmy )|(?<=\bon )|(?<=\btwo ))[1-5]0[5-9]0"
    r"|^[2-5]0[6-9]0(?=,? ?(?:cuda|gpu\b|laptop|ubuntu|windows|\d\d? ?GB))"
    r"|[2-5]0[6-9]0(?=GPU|\u663e\u5361))(?:GPU)?(?![A-Za-z0-9])"
)
# As an item of a list.
_BARE_MODEL = re.compile(r"(?m)(?:^|(?<=[^\d\s], ))(?:\d ?[x*] ?)?([2-5]0[6-9]0)(?=$|, [A-Za-z])")
_INSTANCE = re.compile(r"\b[gp]\d[a-z]{0,3}\.\d{0,2}x?large\b")
_SERIES = re.compile(r"(?i)\b(?:RTX|NVIDIA) ?([2-5])0(?:00|xx)?[ -]series")  # any of its cards stands for the others
_GENERATION = re.compile(r"(?im)(?:^|\b(?:on|my|an?) |, )(Blackwell|Hopper)\b")  # elsewhere, a message may ask for one
_GENERATIONS = {"blackwell": (12, 0), "hopper": (9, 0)}
_WHERE_IT_WORKS = re.compile(
    r"(?i)\b(?:work(?:s|ed)|fine|ok) (?:(?:fine|well) )?(?:on|with) (?:an? |my |the )?\S+(?: \d\w+)?"
)
_REFUSED_TARGET = re.compile(r"Unknown CUDA arch \((\d{1,2})\.(\d)")  # the GPU's own, unless a variable lists others
_CAPABILITY = re.compile(
    r"(?i)(?:with|of|is) (?:cuda |compute ){1,2}capability(?: \(CC\))?:? (?:sm_)?(\d{1,2})\.?(\d)\b(?! or)"
    r"|compute ?capability ?: ?(\d{1,2})\.?(\d)\b"
    r"|(?:-arch=|Value '|architecture '|for )(?:sm|compute)_(\d{1,2})(\d)[af]?(?=[':]|\s+(?!sm_|compute_)|$)"
    r"|GPU has (?:compute )?capability \(?(\d{1,2})[.,] ?(\d)\b"
    r"|, compute capability (\d{1,2})\.(\d)\b(?! or)|\((?:sm_?|compute )(\d{1,2})\.?(\d)\)"
    r"|GPU with CUDA capability (\d{1,2}) (\d)\b|GPU SM (\d{1,2})(\d)\b"
    r"|device capability: (\d{1,2})(\d)\b|Unsupported SM: 0x(\d)0(\d)"
)
_BUILT_FOR = re.compile(
    r"(?:supports CUDA capabilities|it is built for|Supported architectures:|has kernels for)"
    r"((?:,? (?:sm|compute)_\d{2,3}[af]?)+)"
)
_RANGE = re.compile(r"PyTorch is \((\d+)\.(\d)\) - \((\d+)\.(\d)\)")
_LISTED_TARGET = re.compile(r"\b(\d{1,2})\.(\d) which supports hardware CC")


def names_an_nvidia_gpu(flat: str) -> bool:
    """Tell whether a log has the name of one, even where its model is unknown."""
    return bool(_NVIDIA.search(flat) or _GPU_NAME.search(flat))


def gpu_of(text: str, pasted: tuple[Gpu, ...]) -> Gpu | None:
    """Find the log's GPU; None if it names several kinds and does not say which one failed."""
    flat, sure = text.replace("\n", " "), _identified(pasted)
    named = [*sure, *_identified(_mentioned_gpus(_WHERE_IT_WORKS.sub("", text)))]
    if match := _CAPABILITY.search(flat) or (not named and _REFUSED_TARGET.search(flat)):
        capability = tuple(map(int, filter(None, match.groups())))
        return next((gpu for gpu in named if gpu.capability == capability), Gpu(None, capability))
    gpus = sure or named or [Gpu(name, _GENERATIONS[name.lower()]) for name in _GENERATION.findall(text)]
    return gpus[0] if len({gpu.capability for gpu in gpus}) == 1 else None


def _mentioned_gpus(text: str) -> list[Gpu]:
    """List the GPUs that a text names: by their models, or else by a bare number, a series or a cloud instance."""
    flat = text.replace("\n", " ")
    models = _GPU_NAME.findall(_SERIES.sub("", flat))[:50]
    if not models:
        models += _BARE_MODEL.findall(text)
        models += [f"RTX {digit}070" for digit in _SERIES.findall(flat)]
        models += filter(None, map(names.cloud_instance, _INSTANCE.findall(flat)))
    return [Gpu(name, names.capability_of(name)) for name in dict.fromkeys(models)]


def _identified(gpus: Iterable[Gpu]) -> list[Gpu]:
    return [gpu for gpu in gpus if gpu.capability]


def stated_targets(flat: str) -> Code:
    """Read the GPUs that a build says it has code for."""
    if match := _BUILT_FOR.search(flat):
        return parse_arch_flags(match[1].replace(",", " ").split())
    targets = _LISTED_TARGET.findall(flat)
    if match := _RANGE.search(flat):
        targets = [match.group(1, 2), match.group(3, 4)]
    with suppress(ValueError):
        return Code(tuple(parse_arch(major + minor) for major, minor in targets))
    return Code()
