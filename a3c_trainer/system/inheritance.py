"""A tmux pane inherits from tmux's server, and not from the command that asked for it.

So the command hands over its CPUs, priority and resource limits, and the pane's process takes them.
"""

import contextlib
import json
import os
import resource
from resource import RLIMIT_AS, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_NOFILE, RLIMIT_NPROC
from typing import Any

from a3c_trainer.system import machine

VARIABLE = "A3C_INHERITANCE"
_LIMITS = (RLIMIT_AS, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_NOFILE, RLIMIT_NPROC)
_GROUP = "control group, with other limits on CPUs or memory,"
losses: list[str] = []  # A sentence for each thing that `adopt` could not take.


def bequest() -> str:
    """The value of VARIABLE for a pane."""
    return json.dumps(_of_this_process())


def adopt() -> None:
    """Take what can be taken. Call this before any thread starts, since each has its own CPUs."""
    if text := os.environ.pop(VARIABLE, ""):
        wanted = json.loads(text)
        with contextlib.suppress(OSError, AttributeError):
            os.sched_setaffinity(0, wanted["CPUs"])
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, 0, wanted["nice value"])
        for limit, soft in zip(_LIMITS, wanted["ulimits"], strict=True):
            with contextlib.suppress(OSError, ValueError):
                resource.setrlimit(limit, (soft, resource.getrlimit(limit)[1]))
        losses.extend(
            f"the run has the {name} of tmux's server, and not of the command that launched it. "
            "With `-m nohup` it keeps the command's"
            for name, ours in _of_this_process().items()
            if ours != wanted[name]
        )


def _of_this_process() -> dict[str, Any]:
    """The keys are the words in which a loss is told."""
    return {
        "CPUs": sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [],
        "nice value": os.getpriority(os.PRIO_PROCESS, 0),
        "ulimits": [resource.getrlimit(limit)[0] for limit in _LIMITS],
        _GROUP: [machine.cpu_quota(), machine.memory_limit()],
    }
