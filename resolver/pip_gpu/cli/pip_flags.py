"""What to do in place of each flag of pip's that pip-gpu does not take."""

from __future__ import annotations

from collections.abc import Sequence

_PLACE = "Use --venv DIR, --target DIR or --user."
_TARGET = "Describe the machine with --platform, --python-version and --glibc."
_NOT_NEEDED = "Leave it out: pip-gpu has no such prompt, check or warning."
_ADVICE = {
    "--prefix --root": _PLACE,
    "--system": "Leave it out, or name the interpreter with --python.",
    "-I --ignore-installed --reinstall": "Use --force-reinstall.",
    "--upgrade-strategy": "-U upgrades only the packages that you name. Name the others too.",
    "--abi --implementation --python-platform": _TARGET,
    "--torch-backend": "Leave it out, and pip-gpu chooses; or use --backend cu126.",
    "--report": "Use --json, with --dry-run to change nothing.",
    "--log --log-file --local-log --debug": "Use -v, and redirect the output.",
    "--cache-dir": "Set PIP_GPU_CACHE_DIR.",
    "--no-cache": "Use --no-cache-dir.",
    "--no-deps --require-hashes --force-reinstall": "Only `install` takes it.",
    "--compile": "Set UV_COMPILE_BYTECODE=1, or use --installer pip.",
    "--no-compile": "Leave it out: the default installer compiles no bytecode.",
    "--no-color": "Set NO_COLOR=1.",
    "--progress-bar": "Use -q; there is no bar outside a terminal.",
    "--isolated": "Set PIP_CONFIG_FILE to the null device and UV_NO_CONFIG=1.",
    "--src": "Clone the repository yourself, and give its folder to -e.",
    "--global-option --build-option --install-option": "Use -C KEY=VALUE.",
    "--use-pep517 --no-use-pep517 --no-clean --check-build-dependencies": "Leave it out: every build uses PEP 517.",
    "--use-feature --use-deprecated --resume-retries": "Leave it out: pip-gpu resolves and downloads in its own way.",
    "--ignore-requires-python": "Use a Python that the package supports: --python-version X.Y --venv DIR.",
    "--requirements-from-script": "Use -r SCRIPT.",
    "--only-deps --only-dependencies": "Use -r pyproject.toml.",
    "--no-dependencies": "Use --no-deps.",
    "--no-input --no-warn-script-location --no-warn-conflicts --disable-pip-version-check": _NOT_NEEDED,
    "--root-user-action --exists-action --no-python-version-warning --no-require-hashes": _NOT_NEEDED,
}
# pip-gpu reads these from pip's configuration.
_SETTINGS = (
    "--proxy --timeout --default-timeout --retries --client-cert --keyring-provider --require-virtualenv "
    "--build-constraint --uploaded-prior-to --all-releases --only-final"
)


def advice_for(unknown: Sequence[str]) -> tuple[str, str] | None:
    """Return the first of some arguments that is such a flag, and what to do."""
    for flag in (word.partition("=")[0] for word in unknown):
        if flag in _SETTINGS.split():
            variable = f"PIP_{flag[2:].upper().replace('-', '_')}"
            return flag, f"Set {variable}, or put it in pip's configuration file. pip-gpu reads both."
        for flags, advice in _ADVICE.items():
            if flag in flags.split():
                return flag, advice
    return None
