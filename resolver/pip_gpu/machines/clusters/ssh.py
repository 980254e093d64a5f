"""--on ssh:HOST[,HOST]. Keys, jump hosts and host-key checks are as the user's ssh is set up."""

from __future__ import annotations

import os
import re
import shlex

from pip_gpu.errors import UsageError
from pip_gpu.machines import hostlists
from pip_gpu.machines.clusters.node import BOOTSTRAP
from pip_gpu.machines.clusters.routes import NO_PYTHON, NOT_FOUND, Route, find_tool
from pip_gpu.machines.model import Problem
from pip_gpu.process import Result

LOGIN_SECONDS = 30
_OWN_FAILURE = 255  # the status of ssh itself, where any other is the command's
# Never prompt. A host's RemoteCommand and forwardings are meant for a login, and would get in the way.
_OPTIONS = ("-T", "-oBatchMode=yes", "-oRemoteCommand=none", "-oClearAllForwardings=yes")
# ssh puts these names into a ProxyCommand, which a shell reads.
_DESTINATION = re.compile(
    r"(?P<user>\w[\w.@+-]*@)?(?:(?P<host>\w[\w.+-]*)|\[(?P<address>[0-9a-fA-F:.]+)\])(?::(?P<port>[0-9]{1,5}))?",
    re.ASCII,
)
_REFUSED = re.compile(r"(?i)permission denied|access denied|host key verification|too many authentication")
_NO_PYTHON_IN_CSH = "python3: Command not found"  # it ends with status 1
_DROPPED = re.compile(r"exchange_identification|Connection (reset|closed) by \S+ port")


class SshRoute(Route):
    """A login to one host."""

    def problem(self, ending: Result) -> Problem:
        """In ssh's own words, less the host's name, so that hosts which fail alike are listed together."""
        lines = ending.stderr.splitlines()
        if ending.returncode is None:
            return Problem("slow", f"It did not answer within {self.timeout:g} s (--node-timeout).")
        if ending.returncode == NOT_FOUND or _NO_PYTHON_IN_CSH in ending.stderr:
            return NO_PYTHON
        if refusal := next(filter(_REFUSED.search, reversed(lines)), None):
            return Problem("refused", f"The login was refused: {_reason(refusal)}.")
        if not lines:
            return Problem("down", f"It gave no answer: ssh {ending.ending()}.")
        said = _reason(lines[-1]) if ending.returncode == _OWN_FAILURE else lines[-1].rstrip(".")
        return Problem("down", f"It gave no answer: {said}.")

    def is_worth_retrying(self, ending: Result) -> bool:
        """Tell whether to log in again. A jump host drops some logins when more than its MaxStartups come at once."""
        is_explained = _REFUSED.search(ending.stderr) or "open failed" in ending.stderr
        return ending.returncode == _OWN_FAILURE and bool(_DROPPED.search(ending.stderr)) and not is_explained


def _reason(line: str) -> str:
    return re.sub(r"^(ssh: connect to host .*?|\S+@\S+|ssh): ", "", line).rstrip(".")


def routes(source: str, hosts: str, timeout: float) -> list[Route]:
    """Make one for each host. A `timeout` of 0 is the usual one."""
    destinations = {name: _destination(name) for name in hostlists.expand(hosts)}
    if not destinations:
        raise UsageError(f"--on {source} names no host.", "List them, as in --on ssh:node1,node2 or 'ssh:node[01-16]'.")
    ssh = find_tool("ssh", source, "Install the OpenSSH client.")
    env = {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}  # a jump host's ssh does not inherit BatchMode
    return [
        SshRoute(source, [name], [ssh, *_OPTIONS, *words, shlex.join(BOOTSTRAP)], env, timeout or LOGIN_SECONDS)
        for name, words in destinations.items()
    ]


def _destination(name: str) -> list[str]:
    match = _DESTINATION.fullmatch(name)
    if not match:
        raise UsageError(f"{name!r} is not a host name.", "Write HOST, USER@HOST or HOST:PORT, with commas between.")
    port = ["-p", match["port"]] if match["port"] else []
    return [*port, "--", (match["user"] or "") + (match["host"] or match["address"])]
