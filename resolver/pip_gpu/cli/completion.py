"""Print a script that completes pip-gpu's commands and flags in a shell."""

from __future__ import annotations

import argparse
import importlib
import re

from pip_gpu.cli import COMMANDS, arguments
from pip_gpu.cli.console import Console
from pip_gpu.inputs.options import Options
from pip_gpu.matrix.load import load_matrix

USAGE = "bash|zsh|fish"
EXAMPLES = """\
  eval "$(pip-gpu completion bash)"
  pip-gpu completion fish > ~/.config/fish/completions/pip-gpu.fish
"""
_BASH = """\
_pip_gpu() {{
    local words="{commands}"
    if [ "$COMP_CWORD" -gt 1 ]; then
        case "${{COMP_WORDS[1]}}" in
{cases}
        esac
        case "${{COMP_WORDS[COMP_CWORD - 1]}}" in
            -r|-c|-e|-f|-o|--machine|--matrix|--python|--venv|--cert) words="" ;;
        esac
    fi
    COMPREPLY=($(compgen -W "$words" -- "${{COMP_WORDS[COMP_CWORD]}}"))
}}
complete -o default -F _pip_gpu pip-gpu
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def _words(name: str) -> list[str]:
    command = importlib.import_module(f"pip_gpu.cli.{name}")
    flags = re.findall(r"(?m)(?:^  |, )(--[a-z-]+)(?= |$)", arguments.build(name, command).format_help())
    return sorted({*flags, *(load_matrix().frameworks if re.search("REQ|NAME", command.USAGE) else ())})


def run(args: argparse.Namespace, options: Options, console: Console) -> int:
    words = {name: " ".join(_words(name)) for name in COMMANDS}
    if args.shell == "fish":
        lines = [
            f"complete -c pip-gpu -f -n __fish_use_subcommand -a {name} -d '{text}'" for name, text in COMMANDS.items()
        ]
        lines += [
            f"complete -c pip-gpu -n '__fish_seen_subcommand_from {name}' -a '{text}'" for name, text in words.items()
        ]
        script = "\n".join(lines) + "\n"
    else:
        cases = "\n".join(f'            {name}) words="{text}" ;;' for name, text in words.items())
        script = "autoload -U +X bashcompinit && bashcompinit\n" * (args.shell == "zsh")
        script += _BASH.format(commands=" ".join(COMMANDS), cases=cases)
    console.result({"schema": 1, "text": script})
    console.document(script)
    return 0
