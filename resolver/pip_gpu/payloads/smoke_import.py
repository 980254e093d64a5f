"""Any package that was asked for: it can be imported, by a program that has done nothing else."""

from distribution_files import main_module
from import_failures import lack_behind, load
from smoke import Skip

MYPY = False
if MYPY:
    from typing import Any, Dict, List, Tuple

USAGE_ERROR = 2  # the status with which a program refuses its arguments


def excuse(error, request):
    # type: (BaseException, Dict[str, Any]) -> None
    """Skip the check, if an import has failed for want of something that no package can supply."""
    if isinstance(error, SystemExit) and error.code in (None, 0, USAGE_ERROR):
        raise Skip("it is a program, which runs when it is imported")
    lack = lack_behind(error, request)
    if lack:
        raise Skip("it needs %s: %s" % (lack, " ".join(str(error).split())[:300]))


def check_import(request):
    # type: (Dict[str, Any]) -> str
    """Import the package's own module, and then whatever its row names."""
    about = request["imported"]
    targets = list(filter(None, about["imports"] or [main_module(about["name"])])) + about["deeper"]
    if not targets:
        raise Skip("it has no module")
    try:
        for target in targets:
            load(target)
    except (Exception, SystemExit) as error:
        excuse(error, request)
        raise
    return " ".join(targets)


def checks(request):
    # type: (Dict[str, Any]) -> List[Tuple[str, str, bool, Any]]
    """List the one check of the request's package."""
    return [(request["imported"]["name"], "import", False, check_import)]
