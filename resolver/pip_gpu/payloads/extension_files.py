"""An installed extension's compiled files, and the fatbins in them."""

import fnmatch
import mmap
import os
import re
import struct
import sys

from distribution_files import built_in_place, files_of

MYPY = False
if MYPY:
    from typing import Any, Dict, Iterator, List, Tuple

FATBIN = struct.pack("<IHH", 0xBA55ED50, 1, 16)
ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")  # kind, header size, payload size, ISA minor and major, architecture, flags
PTX, CUBIN = 1, 2  # kinds of entry
SUFFIXES = {0x100000: "a", 0x200000: "f"}  # by flag, as in sm_90a
LIBRARY = re.compile(r"\.(so(\.[0-9]+)*|dll|pyd)$")
TORCH_NAMES = (b"libtorch", b"libc10", b"torch_cpu.dll", b"_ZN3c10", b"_ZN2at", b"aoti_torch_")
OWN_PYTHON = "%d%d" % sys.version_info[:2]


def libraries_of(name):
    # type: (str) -> Dict[str, str]
    """Find the path of each of a distribution's libraries, by its name in the wheel."""
    libraries = {member: path for member, path in files_of(name).items() if LIBRARY.search(member)}
    return dict(libraries, **built_in_place(name))


def is_python_module(member, path):
    # type: (str, str) -> bool
    """Tell whether a library is a top-level module, as the smallest extensions are."""
    return "/" not in member and _mapped(path).find(b"PyInit_" + member.partition(".")[0].encode("utf-8")) >= 0


def groups_of(libraries, patterns):
    # type: (Dict[str, str], List[str]) -> List[List[str]]
    """Group the libraries that hold GPU code, link torch or match a pattern, with the alternatives of each.

    Those whose names differ only in numbers are alternatives: one for each CUDA, FFmpeg or generation of GPU.
    """
    groups = {}  # type: Dict[str, List[str]]
    for member in sorted(libraries):
        groups.setdefault(re.sub(r"[0-9]+[af]?", "", member), []).append(member)
    relevant = [
        group
        for _, group in sorted(groups.items())
        if any(matches(member, patterns) or _touches_gpu_stack(libraries[member]) for member in group)
    ]
    return [group for group in relevant if not all(map(_is_for_another_python, group))] or relevant


def matches(member, patterns):
    # type: (str, List[str]) -> bool
    """Tell whether a file's name in its wheel matches any of some patterns."""
    return any(fnmatch.fnmatchcase(member, pattern) for pattern in patterns)


def _is_for_another_python(member):
    # type: (str) -> bool
    tag = re.search(r"\.cp(?:ython-)?([0-9]+)", member)
    return bool(tag and tag.group(1) != OWN_PYTHON)


def _mapped(path):
    # type: (str) -> Any
    if not os.path.isfile(path) or not os.path.getsize(path):
        return b""
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _touches_gpu_stack(path):
    # type: (str) -> bool
    data = _mapped(path)
    return data.find(FATBIN) >= 0 or any(data.find(name) >= 0 for name in TORCH_NAMES)


def fatbins(path, most):
    # type: (str, int) -> Iterator[bytes]
    """At most that many of a library's fatbins, from all over it, the smallest first."""
    data = _mapped(path)
    spans = []  # type: List[Tuple[int, int]]
    start = data.find(FATBIN)
    while 0 <= start <= len(data) - 16:
        size = 16 + struct.unpack("<Q", data[start + 8 : start + 16])[0]
        is_whole = 16 < size <= len(data) - start
        if is_whole:
            spans.append((size, start))
        start = data.find(FATBIN, start + (size if is_whole else 1))
    for size, start in sorted(spans[:: len(spans) // most + 1]):
        yield data[start : start + size]


def images_of(fatbin):
    # type: (bytes) -> List[bytes]
    """Return what the driver is to load for a fatbin: its compiled code, and an empty module for each of its PTX.

    Real PTX can take the driver many minutes to compile. An empty module of its version and target is judged alike.
    """
    cubins, modules, start = [], [], 16
    while start + ENTRY.size <= len(fatbin):
        kind, header_size, payload_size, minor, major, arch, flags = ENTRY.unpack_from(fatbin, start)
        end = start + max(header_size, ENTRY.size) + payload_size
        if kind == CUBIN:
            cubins.append(fatbin[start:end])
        if kind == PTX:
            suffix = "".join(letter for flag, letter in SUFFIXES.items() if flags & flag)
            modules.append(".version %d.%d\n.target sm_%d%s\n.address_size 64\n" % (major, minor, arch, suffix))
        start = end
    compiled = b"".join(cubins)
    images = [FATBIN + struct.pack("<Q", len(compiled)) + compiled] if cubins else []
    return images + [module.encode("ascii") for module in modules]
