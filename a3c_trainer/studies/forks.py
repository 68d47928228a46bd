"""Doing jobs in forks of this process, so that they share its import of TensorFlow."""

import importlib
import multiprocessing
import multiprocessing.connection
import os
import signal
from collections.abc import Callable, Generator, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

from a3c_trainer.errors import exit_with
from a3c_trainer.launch import fork_server
from a3c_trainer.supervisor import processes

TICK_SECONDS = 0.5
OUR_MODULES = ("train", "launch.serial", "launch.resolve", "model")


class Task(NamedTuple):
    work: Callable[[], int]  # It returns the exit code.
    output: Path
    cpus: int = 1


def preload() -> None:
    fork_server.preload(quietly=True)
    for name in OUR_MODULES:
        importlib.import_module(f"a3c_trainer.{name}")


def run_all(tasks: Sequence[Task], cpus: int) -> Generator[dict[int, int | None], None, None]:
    """Yields the exit code of each task that has just ended, and None for each that is running.

    If it is interrupted or closed, so are they, and it waits for them to save.
    """
    waiting, live = list(enumerate(tasks))[::-1], dict[int, BaseProcess]()
    try:
        while waiting or live:
            busy = sum(tasks[number].cpus for number in live)
            if waiting and (not live or busy + waiting[-1][1].cpus <= cpus):
                number, task = waiting.pop()
                live[number] = multiprocessing.get_context("fork").Process(target=_do, args=[task])
                live[number].start()
                continue
            multiprocessing.connection.wait([x.sentinel for x in live.values()], TICK_SECONDS)
            codes = {number: process.exitcode for number, process in live.items()}
            live = {number: live[number] for number, code in codes.items() if code is None}
            yield codes
    finally:
        started = [process for process in live.values() if process.pid]
        for process in started:
            process.terminate()
        for process in started:
            process.join()


def _do(task: Task) -> None:
    os.setsid()  # Or Ctrl-C would reach it twice, and it would not save.
    processes.signal_when_parent_dies(signal.SIGTERM)
    task.output.parent.mkdir(0o700, exist_ok=True)
    with task.output.open("a") as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
    exit_with(task.work)
