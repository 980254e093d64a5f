"""The command line: one small module a command. Nothing else prints."""

COMMANDS = {
    "install": "choose the builds that fit, install them and prove them",
    "setup": "make an environment in which a cloned repository runs",
    "uninstall": "remove packages, and the CUDA libraries that only they used",
    "undo": "go back to the packages from before the last change",
    "plan": "show the choice and why, with no network",
    "detect": "show the GPUs, the driver and the Python",
    "verify": "prove that the installed packages run on every GPU",
    "requirements": "write a requirements file or a lock, for any machines",
    "pin": "write the choice into pyproject.toml, for uv, Poetry or PDM",
    "download": "make a folder of wheels for a machine with no network",
    "dockerfile": "write a Dockerfile, or a step for one",
    "inspect": "show the GPU code inside any wheel",
    "doctor": "find what is wrong with this environment, and fix it",
    "diagnose": "name the likely causes of an error log",
    "completion": "print a completion script for a shell",
}
