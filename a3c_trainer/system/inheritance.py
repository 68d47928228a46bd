"""A tmux pane inherits from tmux's server, and not from the command that asked for it.

So the command hands over its CPUs, priority and resource limits, and the pane's process takes them.
"""

import contextlib
import os
import resource
from typing import Self

import msgspec

from a3c_trainer.system import machine

VARIABLE = "A3C_INHERITANCE"
_LIMITS = ("AS", "CPU", "DATA", "FSIZE", "NOFILE", "NPROC")
losses: list[str] = []  # A sentence for each thing that `adopt` could not take.


class Inheritance(msgspec.Struct):
    affinity: list[int]
    nice: int
    limits: dict[str, int]
    group_limits: tuple[float | None, int | None]  # Its control groups' CPUs and memory.

    @classmethod
    def of_this_process(cls) -> Self:
        return cls(
            affinity=sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [],
            nice=os.getpriority(os.PRIO_PROCESS, 0),
            limits={name: resource.getrlimit(_number_of(name))[0] for name in _LIMITS},
            group_limits=(machine.cpu_quota(), machine.memory_limit()),
        )


def bequest() -> str:
    """The value of VARIABLE for a pane."""
    return msgspec.json.encode(Inheritance.of_this_process()).decode()


def adopt() -> None:
    """Take what can be taken. Call this before any thread starts, since each has its own CPUs."""
    if text := os.environ.pop(VARIABLE, ""):
        wanted = msgspec.json.decode(text, type=Inheritance)
        with contextlib.suppress(OSError, AttributeError):
            os.sched_setaffinity(0, wanted.affinity)
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, 0, wanted.nice)
        for name, soft in wanted.limits.items():
            with contextlib.suppress(OSError, ValueError):
                resource.setrlimit(
                    number := _number_of(name), (soft, resource.getrlimit(number)[1])
                )
        losses.extend(_differences(wanted))


def _differences(wanted: Inheritance) -> list[str]:
    names = {
        "affinity": "CPUs",
        "nice": "nice value",
        "limits": "ulimits",
        "group_limits": "control group, with other limits on CPUs or memory,",
    }
    ours = Inheritance.of_this_process()
    return [
        f"the run has the {words} of tmux's server, and not of the command that launched it. "
        "With `-m nohup` it keeps the command's"
        for name, words in names.items()
        if getattr(wanted, name) != getattr(ours, name)
    ]


def _number_of(limit: str) -> int:
    return int(getattr(resource, f"RLIMIT_{limit}"))
