"""The entry points of the processes that a run starts for itself."""

import signal

from a3c_trainer.cluster import processes
from a3c_trainer.rundir import RunDir


def supervise(arguments: list[str]) -> int:
    from a3c_trainer.cluster import launch

    run = RunDir(arguments[0])
    return launch.supervise(run, run.lock("run"))


def keep(arguments: list[str]) -> int:
    from a3c_trainer.cluster.keeper import Keeper

    return Keeper(RunDir(arguments[0]), arguments[1]).run()


def tensorboard(arguments: list[str]) -> int:
    from a3c_trainer.cluster import board

    return board.serve(RunDir(arguments[0]))


def probe(_: list[str]) -> int:
    from a3c_trainer import probe

    processes.signal_when_parent_dies(signal.SIGKILL)
    probe.answer()
