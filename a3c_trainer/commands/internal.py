"""The entry points of the processes that a run starts for itself."""

import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from a3c_trainer import worker
from a3c_trainer.errors import HOPELESS, RunError
from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.supervisor import processes
from a3c_trainer.system import machine, tensorflow_setup
from a3c_trainer.system.heartbeat import Heartbeat


def supervise(arguments: list[str]) -> int:
    from a3c_trainer.launch import lifecycle

    run = RunDir(arguments[0])
    return lifecycle.supervise(run, run.lock("run"))


def keep(arguments: list[str]) -> int:
    from a3c_trainer.supervisor.keeper import Keeper

    return Keeper(RunDir(arguments[0]), arguments[1]).run()


def tensorboard(arguments: list[str]) -> int:
    from a3c_trainer.supervisor import board

    return board.serve(RunDir(arguments[0]))


def view(arguments: list[str]) -> int:
    processes.signal_when_parent_dies(signal.SIGKILL)
    processes.offer_to_oom_killer()
    machine.limit_blas_threads()
    tensorflow_setup.load()
    from a3c_trainer.evaluation import viewer

    heartbeat = Heartbeat.inherited()
    assert heartbeat
    try:
        viewer.watch(RunDir(arguments[0]), heartbeat)
    except RunError as error:
        print(f"error: {error}", file=sys.stderr)
    return HOPELESS


def gate(arguments: list[str]) -> int:
    machine.limit_blas_threads()
    from a3c_trainer.multihost import gate

    _as_member(gate.serve, RunDir(arguments[0]))


def ray(arguments: list[str]) -> int:
    from a3c_trainer.multihost import ray_driver

    _as_member(ray_driver.serve, RunDir(arguments[0]))


def _as_member(serve: Callable[[RunDir, Launch, Heartbeat], NoReturn], run: RunDir) -> NoReturn:
    worker.prepare_to_die(signal.SIGKILL)
    heartbeat, launch = Heartbeat.inherited(), run.read_launch()
    assert heartbeat and launch
    try:
        serve(run, launch, heartbeat)
    except BaseException as error:
        worker.die_of(error)


def fit(arguments: list[str]) -> int:
    from a3c_trainer import train

    processes.signal_when_parent_dies(signal.SIGTERM)  # A notebook's kernel may be restarted.
    return train.main(arguments)


def probe(_: list[str]) -> int:
    from a3c_trainer.launch import probe

    processes.signal_when_parent_dies(signal.SIGKILL)
    probe.answer()
