"""The `pip-gpu` program."""

from __future__ import annotations

import gc
import sys
from contextlib import suppress

from pip_gpu.environment.journal import JournalError
from pip_gpu.environment.mutex import recover_own_environment


def main() -> int:
    """Recover from a killed run if need be, then run the command line."""
    gc.set_threshold(50_000)  # start-up makes many objects and no garbage; looking for it costs a tenth of a plan
    # A killed run may have left our own dependencies half installed. If this fails, the command meets and reports it.
    with suppress(JournalError, OSError):
        if account := recover_own_environment():
            print(account, file=sys.stderr)
    from pip_gpu.cli.main import run

    status = run(sys.argv[1:])
    gc.freeze()  # or Python would search every object for garbage as it exits
    return status


if __name__ == "__main__":
    sys.exit(main())
