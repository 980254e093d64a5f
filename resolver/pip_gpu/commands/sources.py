"""From the options and pip's configuration to the sources, and to a locker that uses them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from pip_gpu.building.workshop import Workshop
from pip_gpu.commands.request import read_request, torch_index_root
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import UsageError
from pip_gpu.files import MAX_TEXT_BYTES, decode
from pip_gpu.index.extension_sources import ExtensionSources
from pip_gpu.index.http import Http, body
from pip_gpu.index.listings import Index
from pip_gpu.index.pip_config import read_pip_config
from pip_gpu.index.sources import ALL, Sources
from pip_gpu.index.torch_index import TorchIndex
from pip_gpu.index.working import WorkingSources
from pip_gpu.inputs.options import Options
from pip_gpu.inputs.requirements_files import WrittenRequest, read_requirements
from pip_gpu.locking.loop import Locker
from pip_gpu.locking.solvers import Solver
from pip_gpu.reporter import Reporter


def named_sources(options: Options) -> list[tuple[str, str]]:
    """The index options on the command line, as they would stand in a requirements file."""
    pairs = [("--index-url", options.index_url)] if options.index_url else []
    pairs += [("--extra-index-url", url) for url in options.extra_index_url]
    pairs += [("--find-links", place) for place in options.find_links]
    pairs += [("--trusted-host", host) for host in options.trusted_host]
    formats = [("--only-binary", names) for names in options.only_binary]
    formats += [("--no-binary", names) for names in options.no_binary]
    pairs += sorted(formats, key=lambda pair: ALL not in pair[1])  # so that a name is an exception to :all:
    switches = {"--no-index": options.no_index, "--pre": options.pre, "--prefer-binary": options.prefer_binary}
    return pairs + [(option, "") for option, given in switches.items() if given]


def configured_sources(options: Options, environment: Environment) -> Sources:
    """pip's configuration, with the command line on top."""
    for location in filter(None, (*options.find_links, *options.extension_index, options.cert)):
        if ":" not in location[2:] and not os.path.exists(os.path.expanduser(location)):
            raise UsageError(f"{location} does not exist.")
    configured = read_pip_config(environment.prefix if environment.site else None)
    # On the command line, unlike in a file, --index-url leaves the extra indexes in place.
    sources = configured.with_settings(pair for pair in named_sources(options) if pair[0] != "--index-url")
    return replace(
        sources,
        index_url=options.index_url or sources.index_url,
        cert=options.cert or sources.cert,
        no_build_isolation=options.no_build_isolation or sources.no_build_isolation,
        no_cache=options.no_cache_dir or sources.no_cache,
        break_system_packages=options.break_system_packages or sources.break_system_packages,
    )


def read_online(words: Sequence[str], options: Options, environment: Environment) -> tuple[WrittenRequest, Sources]:
    """The request, whose files may lie at URLs; and the sources, with the options in those files on top."""
    sources = configured_sources(options, environment)
    written = read_request(words, options, lambda url: _text_at(url, sources))
    return written, sources.with_settings(written.settings)


def with_pip_constraints(written: WrittenRequest, sources: Sources) -> WrittenRequest:
    """The request with the constraints that pip's configuration sets for every install."""
    configured = read_requirements(constraint_files=sources.constraint_files, fetch=lambda url: _text_at(url, sources))
    return replace(written, constraints=(*written.constraints, *configured.constraints))


def _text_at(url: str, sources: Sources) -> str:
    return decode(body(Http(sources).get(url), MAX_TEXT_BYTES), url)


def open_locker(
    options: Options,
    workshop: Workshop,
    state: InstalledState,
    index: Index,
    working: WorkingSources,
    scratch: Path,
    reporter: Reporter,
    pins: Mapping[str, Version] | None = None,
) -> Locker:
    """`pins` are the versions in a file that is being regenerated."""
    torch_index = TorchIndex(torch_index_root(options, state.matrix, index.sources.no_index), index, reporter)
    solver = Solver(working, workshop.environment, scratch, reporter)
    # What switches PyTorch's index off does so for every source that the user did not name.
    extension_sources = ExtensionSources(options.extension_index, bool(torch_index.root), index, reporter)
    return Locker(state, pins or {}, index, torch_index, extension_sources, solver, workshop, reporter)
