"""Explaining why a process died, from its exit status and its last output."""

import re
import signal

from a3c_trainer.errors import HOPELESS

_TRACEBACK = "Traceback (most recent call last):"
_STACKS = re.compile(r"^(Fatal Python error|(Current t|T)hread 0x)", re.MULTILINE)
_CHAINED = re.compile(r"(exception occurred|following exception):\s*\Z")
MAX_CAUSE = 500


def is_exception(traceback: str) -> bool:
    return traceback.startswith(_TRACEBACK)


def last_traceback(output: str) -> str:
    """The last traceback with its causes, or else the stacks dumped on a crash or a hang."""
    if stacks := _STACKS.search(output):
        return output[stacks.start() :].split("\nExtension modules:")[0].strip()
    start = output.rfind(_TRACEBACK)
    while start > 0 and _CHAINED.search(output[:start]) and _TRACEBACK in output[:start]:
        start = output.rfind(_TRACEBACK, 0, start)
    return output[start:].strip() if start >= 0 else ""


def cause_of_death(returncode: int, output: str, out_of_memory: bool | None) -> str:
    """Say why in one line. `out_of_memory` is whether the kernel counted that, None if unknown."""
    if returncode == -signal.SIGKILL:
        verdict = {
            True: "it looks like the kernel's out-of-memory kill",
            False: "from outside: the kernel counted no out-of-memory kill",
            None: "from outside, or the kernel's out-of-memory kill",
        }[out_of_memory]
        return f"killed by SIGKILL ({verdict})"
    if returncode < 0:
        names = {member.value: member.name for member in signal.Signals}
        return f"killed by {names.get(-returncode, f'signal {-returncode}')}"
    last_line = output.strip().rpartition("\n")[2][:MAX_CAUSE]
    if returncode == HOPELESS:
        return last_line.removeprefix("error: ")
    if returncode == 1 and _TRACEBACK in output:
        lines = output.rpartition(_TRACEBACK)[2].splitlines()
        return " ".join(line for line in lines if line[:1].strip())[:MAX_CAUSE]
    return f"exited with code {returncode}" + (f" after printing: {last_line}" if last_line else "")
