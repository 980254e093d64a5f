"""A lock as the lines of a requirements file: short, hashed, or for use as constraints."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pip_gpu.export.context import ExportContext, without_secrets
from pip_gpu.index.http import local_path
from pip_gpu.index.tools import as_url
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.matrix.model import Matrix
from pip_gpu.resolve.lock import Lock, LockedPackage
from pip_gpu.selection.model import Choice, Plan


def source_lines(plan: Plan, context: ExportContext) -> list[str]:
    """Return the index options at the top of a file."""
    lines = []
    for option, value in (*context.source_options, *(("--only-binary", name) for name in plan.only_binary)):
        if option == "--find-links" and local_path(value):  # pip would look beside the file, and uv knows no quotes
            value = as_url(value)
        lines.append(f"{option} {context.public(value).replace(' ', '%20')}".strip())
    return list(dict.fromkeys(lines))


def short_lines(lock: Lock, context: ExportContext) -> list[str]:
    """Return the frameworks pinned, and the rest as the user wrote it."""
    plan = lock.plan
    bounded = {Requirement(bound).name for bound in plan.bounds}
    lines = [
        *source_lines(plan, context),
        *_framework_lines(plan, context, with_extras=True),
        *(text for text in plan.additions if text not in bounded),
        *plan.bounds,
        *(_as_written(line, lock, context) for line in plan.others),
        *_constraints_in_play(lock, context),
        *plan.held,
    ]
    return _with_own_addresses(lines, lock, context, with_extras=True)


def _with_own_addresses(lines: Sequence[str], lock: Lock, context: ExportContext, with_extras: bool) -> list[str]:
    """Name by its file each package that has an index of its own. Nothing else keeps plain pip from a namesake."""
    own = {package.name: package for package in lock.packages if package.has_own_index}
    kept = [line for line in lines if canonicalize_name(re.split(r"[^\w.-]", line)[0]) not in own]
    for package in own.values():
        name, file = _with_extras(package.name, package.extras if with_extras else ()), package.files[0]
        kept.append(f"{name} @ {context.public(file.url)}" + (f"#sha256={file.sha256}" if file.sha256 else ""))
    return list(dict.fromkeys(kept))


def _constraints_in_play(lock: Lock, context: ExportContext) -> list[str]:
    """List the constraints on the packages that a file brings in. It can hold them only as requirements."""
    reached = set(lock.versions) or {Requirement(text).name for text in lock.plan.requirements if "://" not in text}
    constraints = (line for line in context.request.constraints if line.name in reached)
    return [context.public(str(line)) for line in constraints if not _is_pinned(line.name, lock.plan, context.matrix)]


def _is_pinned(name: str, plan: Plan, matrix: Matrix) -> bool:
    """Tell whether the plan has settled a package. An extension with no row passes through."""
    return matrix.is_framework(name) or any(pin.name == name for pin in plan.pins)


def _as_written(line: RequirementLine, lock: Lock, context: ExportContext) -> str:
    if preferred := context.request.preferred.get(line.name):
        return f"{line}=={lock.versions.get(line.name, preferred)}"
    version, written = lock.versions.get(line.name), context.request.nearest_to.get(line.name)
    if version and written and not written.contains(version, prereleases=True):
        return f"{line}=={version}"
    return _as_typed(line)


def _as_typed(line: RequirementLine) -> str:
    text = without_secrets(line.written)
    if line.editable:
        text = f"-e {shlex.quote(text) if ' ' in text else text}"
    return " ".join([text, *map(shlex.quote, line.config_options)])


def _framework_lines(plan: Plan, context: ExportContext, with_extras: bool) -> list[str]:
    """Write the lines that pin the frameworks.

    A page of one project is the only way into PyTorch's index that lets no other package through.
    """
    links: list[str] = []
    pins: list[str] = []
    for pin, choice in zip(plan.pins, plan.choices):
        name = _with_extras(pin.name, pin.extras if with_extras else ())
        if choice.candidate.recipe and pin.url:
            written = (_as_typed(build.line) for build in plan.builds if build.name == pin.name)
            pins += written if with_extras else ()
            continue
        if pin.url:
            pins.append(f"{name} @ {context.public(pin.url)}")
            continue
        pins.append(name + _exactly(pin.name, choice.candidate.full_version, plan, context.matrix))
        if choice.candidate.backend and context.torch_index and not choice.candidate.is_extension:
            links += _torch_index_links(choice, context.torch_index)
    return links + pins


def _torch_index_links(choice: Choice, root: str) -> list[str]:
    projects = [choice.candidate.name, *(name for rule in choice.rules for name in rule.from_index)]
    return [f"--find-links {without_secrets(as_url(root))}/{choice.candidate.backend}/{name}/" for name in projects]


def _with_extras(name: str, extras: Sequence[str]) -> str:
    return f"{name}[{','.join(extras)}]" if extras else name


def _exactly(name: str, version: str, plan: Plan, matrix: Matrix) -> str:
    """`==2.7.1` is also met by an installed 2.7.1+cpu; `===` is not."""
    framework = matrix.owner(name)
    has_labels = framework and any(build.backend for build in matrix.builds(framework, plan.target.platform or ""))
    return f"==={version}" if has_labels and "+" not in version else f"=={version}"


def constraint_lines(lock: Lock, context: ExportContext, every_package: bool) -> list[str]:
    """Constraints that hold a later install to the chosen builds."""
    plan = lock.plan
    lines = _framework_lines(plan, context, with_extras=False)
    if every_package:
        lines += [
            f"{name}=={version}"
            for name, version in lock.versions.items()
            if not _is_pinned(name, plan, context.matrix)
        ]
    else:
        needs = map(Requirement, (*plan.additions, *plan.bounds))
        lines += [f"{need.name}{need.specifier}" for need in needs if need.specifier]
    # No release is below 0, so these shut out the distributions that would overwrite the chosen ones.
    lines += [f"{name}<0" for choice in plan.frameworks for name in _rivals(choice, plan, context.matrix)]
    return _with_own_addresses(lines, lock, context, with_extras=False)


def _rivals(choice: Choice, plan: Plan, matrix: Matrix) -> Iterator[str]:
    framework = matrix.frameworks[choice.candidate.family]
    builds = matrix.builds(framework, choice.candidate.platform)
    names = {framework.name, *(build.name for build in builds if str(plan.target.python) in build.facts.pythons)}
    for name in sorted({*names, *framework.replaces} - {choice.candidate.name}):
        if name in framework.replaces or matrix.is_build(name):
            yield name


def hashed_lines(lock: Lock, context: ExportContext) -> list[str]:
    """List every package that has files, pinned and with their hashes."""
    entries = [" \\\n    ".join(hashed_entry(one, lock.plan, context)) for one in lock.packages if one.files]
    return [*source_lines(lock.plan, context), *entries]


def hashed_entry(package: LockedPackage, plan: Plan, context: ExportContext) -> list[str]:
    """Return a package's requirement, and then its --hash options."""
    name, first = _with_extras(package.name, package.extras), package.files[0]
    hashes = [f"--hash=sha256:{digest}" for digest in sorted({file.sha256 or "" for file in package.files})]
    if package.by_url or package.has_own_index:
        return [f"{name} @ {context.public(first.url)}#sha256={first.sha256}", *hashes]
    return [name + _exactly(package.name, str(package.version), plan, context.matrix), *hashes]
