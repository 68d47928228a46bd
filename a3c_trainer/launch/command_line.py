"""Any user can read a command line, but only its owner a process's environment."""

import json
import os
import re
import sys

from a3c_trainer.logdir import passwords

_VARIABLE = "A3C_ARGUMENTS"
_KWARGS = r"--(?:(?:evaluate-)?env-k[a-z]*|vary)"  # A flag may be abbreviated.


def without_secrets(arguments: list[str]) -> tuple[list[str], dict[str, str]]:
    """Words and an environment for a command that calls `hide_secrets`."""
    arguments = passwords.take_from_flags(arguments)
    public = [
        "..." if re.fullmatch(_KWARGS, before) else re.sub(rf"(?s)\A({_KWARGS}=).*", r"\1...", word)
        for before, word in zip(["", *arguments], arguments, strict=False)
    ]
    return public, {**os.environ, _VARIABLE: json.dumps([public, arguments])}


def hide_secrets(arguments: list[str]) -> list[str]:
    """If ours has passwords or --env-kwargs, start again without. Returns those to parse."""
    public, whole = json.loads(os.environ.pop(_VARIABLE, "[null, null]"))
    if public == arguments:
        return list(whole)
    public, variables = without_secrets(arguments)
    if public != arguments and sys.orig_argv[-len(arguments) :] == arguments:
        start = sys.orig_argv[1 : -len(arguments)]
        os.execve(sys.executable, [sys.executable, *start, *public], variables)
    return arguments
