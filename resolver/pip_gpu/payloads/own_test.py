"""Runs one of the user's own commands in their shell, in the folder that it was given in."""

import os
import signal
import subprocess
import sys

if __name__ == "__main__":
    folder, command = sys.argv[1:]
    if not os.path.isdir(folder):
        sys.exit("%s, where it runs, is gone" % folder)
    os.chdir(folder)
    if os.name == "nt":
        sys.exit(subprocess.call(command, shell=True))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the shell would inherit that
    os.execv("/bin/sh", ["sh", "-c", command])
