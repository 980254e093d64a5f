"""The command line: one small module a command. Nothing else prints."""

COMMANDS = {
    "install": "choose the builds that fit, install them and prove them",
    "plan": "show the choice and why, with no network",
    "detect": "show the GPUs, the driver and the Python",
    "verify": "run smoke tests on every GPU",
    "requirements": "write a requirements file or a lock, for any machines",
    "dockerfile": "write a Dockerfile, or a step for one",
    "inspect": "show the GPU code inside any wheel",
    "doctor": "find what is wrong with this environment, and fix it",
    "diagnose": "name the likely causes of an error log",
    "completion": "print a completion script for a shell",
}
