"""What is known about the compiled code in a package, wherever that knowledge comes from."""

from __future__ import annotations

from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from pip_gpu.model.cuda import Code, Library, Numbers, Support
from pip_gpu.model.libraries import shared_library
from pip_gpu.model.versions import ANY


class Recipe(NamedTuple):
    """What it takes to compile a release."""

    dependencies: tuple[str, ...] = ()  # all that it declares, with their markers
    build_requires: tuple[str, ...] = ()
    compiles: bool = True  # it needs a C++ compiler
    uses_cuda: bool = True  # and for an NVIDIA GPU, nvcc
    has_kernels: bool = True  # the result must then have GPU code
    cxx_standard: int = 0  # that its sources force; 0 where they leave it to torch
    cuda_libraries: tuple[str, ...] = ()  # those that it links, where no torch brings them
    is_read: bool = False  # it comes from reading the build scripts, and no row vouches for it


class BinaryFacts(NamedTuple):
    """A package's compiled code, from a row of the matrix, a wheel or installed files."""

    vendor: str = ""  # whose GPUs it is for; empty where it shows no GPU code
    cpu_only: bool = False  # it is known to be built without GPU support
    cuda: Numbers = ()  # (12, 8), or (12,) when only the major shows
    libraries: tuple[Library, ...] = ()  # those with NVIDIA code
    gfx: tuple[str, ...] = ()  # AMD's targets
    needs: tuple[str, ...] = ()  # the shared CUDA libraries that it names and does not carry
    tied_to: Requirement | None = None  # the framework that it is built against
    likely: SpecifierSet = ANY  # the releases of that which it was probably built for
    links: str = ""  # "cpu" or "cuda", if it links that part of torch
    cxx11_abi: bool | None = None
    brings: tuple[str, ...] = ()  # the CUDA libraries that it declares, by their names in the matrix
    searches: tuple[str, ...] = ()  # the folders under `nvidia` that its search path names
    pythons: tuple[str, ...] | SpecifierSet = ANY
    glibc: Numbers = ()
    sampled: bool = False  # only a part of its code was read
    unread: tuple[str, ...] = ()  # the files that may hold GPU code and were not read to their end
    recipe: Recipe | None = None  # where its code is yet to be compiled

    @property
    def undeclared(self) -> set[str]:
        """The CUDA libraries that it needs and does not declare, by their names in the matrix."""
        return {library.name for library in map(shared_library, self.needs) if library} - set(self.brings)

    def common_code(self) -> Code:
        """Return the targets that every library serves. A union would let one library vouch for the others."""
        codes = [library.code for library in self.libraries]

        def all_native(gpu: Numbers) -> bool:
            return all(code.support(gpu, self.cuda) is Support.NATIVE for code in codes)

        def all_by_ptx(gpu: Numbers) -> bool:
            return all(Code(ptx=code.ptx).support(gpu) for code in codes)

        sass = {arch for code in codes for arch in code.sass if all_native(arch.capability)}
        ptx = {arch for code in codes for arch in code.ptx if all_by_ptx(arch.capability)}
        return Code(tuple(sorted(sass)), tuple(sorted(ptx)))
