"""The lines of each format, and reading the pins back out of one."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from pip_gpu.errors import strip_credentials
from pip_gpu.files import read_toml
from pip_gpu.index.http import local_path
from pip_gpu.index.tools import as_url
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.requirements_files import read_request
from pip_gpu.job import Job
from pip_gpu.machines.tags import markers
from pip_gpu.outputs.contents import Contents, Entry
from pip_gpu.outputs.header import public

FORMATS = ("requirements", "constraints", "pylock")


def source_options(job: Job, contents: Contents) -> list[str]:
    """The sources that were named for this command. pip's configuration belongs to each machine, and stays there."""
    options = job.options
    pairs = [("--index-url", options.index_url)] * bool(options.index_url)
    for name in ("extra_index_url", "find_links", "trusted_host"):
        pairs += [(f"--{name.replace('_', '-')}", value) for value in getattr(options, name)]
    pairs += [("--no-index", "")] * options.no_index + [("--pre", "")] * options.pre
    pairs += [pair for pair in job.written_request.settings if pair[0] not in ("--require-hashes", "--use-feature")]
    pairs += [("--only-binary", name) for name in contents.plan.only_binary]

    def spelled(option: str, value: str) -> str:
        if option == "--find-links" and local_path(value):  # pip would look beside the file, and uv knows no quotes
            value = as_url(value)
        return f"{option} {public(value, job).replace(' ', '%20')}".strip()

    return list(dict.fromkeys(spelled(*pair) for pair in pairs))


def _pin(name: str, extras: str, version: Version | str, job: Job) -> str:
    """`==2.7.1` is also met by an installed 2.7.1+cpu; `===` is not."""
    framework = job.matrix.owner(name)
    labelled = framework and any(build.backend for build in job.matrix.builds(framework, job.target.platform or ""))
    return f"{name}{extras}{'===' if labelled and '+' not in str(version) else '=='}{version}"


def _framework_lines(job: Job, contents: Contents, with_extras: bool) -> list[str]:
    """A page of one project is the only way into PyTorch's index that lets no other package through."""
    links, pins = [], []
    root = job.narrowed(job.machines, online=False).torch_index
    for pin, choice in zip(contents.plan.pins, contents.plan.choices):
        extras = f"[{','.join(pin.extras)}]" if pin.extras and with_extras else ""
        if choice.build.backend and root and not pin.url:
            pages = [pin.name, *(name for rule in choice.rules for name in rule.from_index)]
            links += [f"--find-links {public(as_url(root))}/{choice.build.backend}/{page}/" for page in pages]
        pins.append(
            f"{pin.name}{extras} @ {public(pin.url, job)}"
            if pin.url
            else _pin(pin.name, extras, choice.build.full_version, job)
        )
    return links + pins


def _as_written(line: RequirementLine, job: Job, contents: Contents) -> str:
    if line.name in job.loosened.versions:
        return f"{line}=={(contents.versions or job.loosened.versions).get(line.name)}"
    if line.editable:
        return f"-e {shlex.quote(public(line.written)) if ' ' in line.written else public(line.written)}"
    return public(line.written)


def short_lines(job: Job, contents: Contents) -> list[str]:
    plan = contents.plan
    bounded = {Requirement(bound).name for bound in plan.bounds}
    others = [_as_written(line, job, contents) for line in plan.others]
    needed = [text for text in plan.additions if text not in bounded]
    reached = contents.versions or {Requirement(text).name for text in plan.requirements if "://" not in text}
    constraints = [str(c) for c in job.written_request.for_target(markers(job.target)).constraints if c.name in reached]
    constraints = [public(text, job) for text in constraints if not job.matrix.owner(Requirement(text).name)]
    lines = [*_framework_lines(job, contents, True), *needed, *plan.bounds, *others, *constraints]
    return list(dict.fromkeys([*source_options(job, contents), *lines]))


def constraint_lines(job: Job, contents: Contents) -> list[str]:
    plan = contents.plan
    lines = _framework_lines(job, contents, False)
    if contents.entries:
        lines += [f"{entry.name}=={entry.version}" for entry in contents.entries if not job.matrix.owner(entry.name)]
    else:
        needs = map(Requirement, (*plan.additions, *plan.bounds))
        lines += [f"{need.name}{need.specifier}" for need in needs if need.specifier]
    # No release is below 0, so these shut out the distributions that would overwrite the chosen one.
    for choice in plan.choices:
        framework = job.matrix.frameworks[choice.build.framework]
        builds = job.matrix.builds(framework, choice.build.platform)
        rivals = {framework.name, *(build.name for build in builds if str(job.target.python) in str(build.pythons))}
        lines += [
            f"{name}<0"
            for name in sorted({*rivals, *framework.replaces} - {choice.build.name})
            if name in framework.replaces or job.matrix.is_build(name)
        ]
    return list(dict.fromkeys(lines))


def lock_entry(entry: Entry, job: Job, separator: str = " \\\n    ") -> str:
    hashes = [f"--hash=sha256:{digest}" for digest in sorted({file.sha256 or "" for file in entry.files})]
    if entry.by_url:
        file = entry.files[0]
        return separator.join([f"{entry.name}{entry.extras} @ {public(file.url, job)}#sha256={file.sha256}", *hashes])
    return separator.join([_pin(entry.name, entry.extras, entry.version, job), *hashes])


def lock_lines(job: Job, contents: Contents) -> list[str]:
    return [*source_options(job, contents), *(lock_entry(entry, job) for entry in contents.entries or ())]


def pylock_lines(job: Job, contents: Contents) -> list[str]:
    """PEP 751. JSON's strings are TOML's too."""
    assert job.target.python
    known = markers(job.target)
    environment = " and ".join(f"{key} == '{known[key]}'" for key in ("sys_platform", "platform_machine"))
    lines = ['lock-version = "1.0"', 'created-by = "pip-gpu"', f'requires-python = "=={known["python_version"]}.*"']
    lines.append(f"environments = [{json.dumps(environment)}]")
    beside = Path(os.path.abspath(job.options.output or "pylock.toml")).parent

    for entry in contents.entries or ():
        tables = []
        for file in {file.filename: file for file in entry.files}.values():
            path = local_path(file.url)
            place = (
                ("path", Path(os.path.relpath(path, beside)).as_posix())
                if path
                else ("url", strip_credentials(public(file.url, job)))
            )
            fields = (
                f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in (("name", file.filename), place)
            )
            tables.append(f'{{ {", ".join(fields)}, hashes = {{ sha256 = "{file.sha256}" }} }}')
        lines += ["", "[[packages]]", f'name = "{entry.name}"', f'version = "{entry.version}"']
        lines += (
            ["wheels = [", *(f"    {t}," for t in tables), "]"] if entry.files[0].tags else [f"sdist = {tables[0]}"]
        )
    return lines


def existing_pins(path: str, form: str) -> dict[str, Version]:
    """The versions in a file that is about to be written again."""
    if form == "pylock":
        packages = read_toml(path, "lock file").get("packages")
        tables = [package for package in packages if isinstance(package, dict)] if isinstance(packages, list) else []
        pairs = [(str(package.get("name")), str(package.get("version"))) for package in tables]
    else:
        lines = read_request(files=[path]).lines
        pairs = [
            (line.name, spec.version.removesuffix(".*"))
            for line in lines
            for spec in line.specifier
            if spec.operator.startswith("==")
        ]
    return as_versions(pairs)


def as_versions(pairs: Sequence[tuple[str, str]]) -> dict[str, Version]:
    pins = {}
    for name, version in pairs:
        with suppress(InvalidVersion):
            pins[name] = Version(version)
    return pins


def substance(text: str) -> Sequence[str]:
    """A file's lines less comments and layout."""
    return [
        " ".join(line.split()) for line in re.sub(r"\\\n", " ", text).splitlines() if line.strip()[:1] not in ("", "#")
    ]
