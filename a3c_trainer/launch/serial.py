"""`--mode serial`: the server and one worker in this process, in lockstep.

The calling thread acts and learns, so a debugger sees it all. The server has a thread of its own,
but answers that one worker in order, so a seed gives the same weights every time.
"""

import contextlib
import faulthandler
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

from a3c_trainer import worker
from a3c_trainer.algorithms import loops
from a3c_trainer.errors import RunError
from a3c_trainer.evaluation.evaluator import Evaluator
from a3c_trainer.launch.serial_supervisor import SerialSupervisor
from a3c_trainer.launch.watcher import REASON, Watcher
from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.ps.client import Client
from a3c_trainer.ps.server import Server
from a3c_trainer.supervisor.member import START_SECONDS
from a3c_trainer.system import tensorflow_setup
from a3c_trainer.system.heartbeat import Heartbeat
from a3c_trainer.system.seeding import seeded
from a3c_trainer.system.watchdog import Stuck, Watchdog

END_SECONDS = 10.0  # Once the run is over: for a step to return, and for each environment to close.


class _Ended(Exception):
    """The server has, so the worker must too."""


def train(run: RunDir, lock: int, watcher: Watcher) -> None:
    """Holding the directory's "run" lock, carry out the launch that has been prepared."""
    launch = run.own_launch()
    assert launch
    supervisor = SerialSupervisor(run, launch, lock, may_be_killed=not tensorflow_setup.is_guest)
    try:
        tensorflow_setup.load(quietly=True)
        Serial(run, launch, supervisor, watcher).train()
    except BaseException as error:
        supervisor.close(error)
        raise
    supervisor.close(None)


class Serial:
    def __init__(
        self, run: RunDir, launch: Launch, supervisor: SerialSupervisor, watcher: Watcher
    ) -> None:
        self._run, self._launch, self._supervisor, self._watcher = run, launch, supervisor, watcher
        self._evaluator: Evaluator | None = None
        self._settings = run.read_settings().as_run()
        self._timeout = self._settings.run.hang_timeout
        self._watchdog = Watchdog(self._timeout + START_SECONDS, self._give_up)
        self._close_envs: Callable[[], None] = lambda: None
        self._lines: list[Client] = []  # The worker's and the learner's, to the server.
        self._failure: BaseException | None = None  # The worker's.

    def train(self) -> None:
        with contextlib.closing(Heartbeat.create()) as unwatched, ThreadPoolExecutor(1) as thread:
            self._server = server = Server(self._run, self._launch, unwatched, self._tell, cpus=1)
            self._serving = thread.submit(server.serve, until=self._supervisor.stopping.is_set)
            self._serving.add_done_callback(lambda _: self._hurry())
            with self._watchdog, contextlib.ExitStack() as closing:
                closing.callback(self._end)
                try:
                    self._work(closing)
                except _Ended:
                    pass
                except Stuck as stuck:
                    self._failure = self._error_for(stuck)
                    if self._failure:
                        raise self._failure from stuck
                except BaseException as error:
                    self._failure = error
                    raise

    def _work(self, closing: contextlib.ExitStack) -> NoReturn:
        settings, launch = self._settings, self._launch
        envs, client, rng = worker.make_worker(settings, launch, "w-0", 0, self._on_progress)
        self._close_envs = lambda: envs.close(self._watchdog.tick, self._supervisor.warn)
        closing.callback(client.close)
        self._lines.append(client)
        if settings.run.evaluate_every:
            with seeded(0):  # One more environment must not move the global generators.
                self._evaluator = Evaluator(settings, launch, self._on_evaluators_progress)
            closing.callback(self._evaluator.server.close)
        learner = None
        if settings.run.has_learner:
            line = Client(launch.server_address, launch.run_id, "learner", self._on_progress)
            closing.callback(line.close)
            self._lines.append(line)
            encoders = envs.monitor.encoders
            learner = loops.Learner(settings, encoders, line, self._run, rng.spawn(1)[0])
            closing.callback(learner.close)
        acting = loops.Worker(loops.algorithms_for(settings, envs, rng, 0), envs, client, rng)
        acting.prepare(settings)
        while True:
            acting.take(acting.runner.roll_out)  # On this thread: the runner's is never started.
            if learner:
                learner.take_trajectory().pull()  # Its push must land before the worker's pull.

    def _on_progress(self) -> None:
        """The worker's. With no other process, an evaluation must interrupt it."""
        self._on_any_progress(any(line.is_unanswered for line in self._lines))
        if self._evaluator and self._server.evaluations.are_pending:
            self._evaluator.play_what_is_due()

    def _on_evaluators_progress(self) -> None:
        self._on_any_progress(bool(self._evaluator and self._evaluator.server.is_unanswered))

    def _on_any_progress(self, is_waiting: bool) -> None:
        if not is_waiting:  # Nothing would restart this server, so a wait for it can be a hang.
            self._watchdog.tick()
        if self._serving.done():
            raise _Ended
        if self._watcher.is_due:
            self._watcher.show(self._supervisor.status)
            if self._watcher.has_had_enough:
                self._supervisor.stop(REASON)

    def _tell(self, kind: str, **fields: Any) -> None:
        before = self._supervisor.settings
        self._supervisor.tell(kind, **fields)
        if self._supervisor.settings is not before:
            self._server.next_settings = self._supervisor.settings
        if self._supervisor.status.state == "running":
            self._watchdog.patience = self._timeout
        if tensorflow_setup.is_guest:
            return
        if self._watchdog.is_in_debugger():
            faulthandler.cancel_dump_traceback_later()
        else:
            # A hang that holds the GIL stops the watchdog too. This timer does not need the GIL.
            # It cannot tell a hang from Ctrl-Z, so it ends the process only past --max-seconds.
            limit = self._supervisor.settings.limits.max_seconds
            left = min(max(0.0, limit - self._launch.elapsed()), 1e8) if limit else 0
            faulthandler.dump_traceback_later(left + self._timeout + END_SECONDS, exit=bool(limit))

    def _hurry(self) -> None:
        self._watchdog.patience = min(self._watchdog.patience, END_SECONDS)

    def _end(self) -> None:
        """The save comes first, since closing may fail or hang. Neither spoils the run."""
        self._watchdog.tick()
        self._supervisor.stopping.set()
        error = self._serving.exception()
        self._watchdog.tick()
        if not tensorflow_setup.is_guest:
            faulthandler.cancel_dump_traceback_later()
        try:
            self._close_envs()
        except Stuck as stuck:
            self._supervisor.warn(f"an environment did not close: {stuck}")
        if error:
            raise error

    def _error_for(self, stuck: Stuck) -> RunError | None:
        if self._serving.done():
            self._supervisor.warn(f"the run is over, but its worker did not end: {stuck}")
            return None
        return RunError(f"the run hung: {stuck}. If that is only slow, raise --hang-timeout")

    def _give_up(self, stuck: Stuck) -> None:
        """The calling thread cannot be interrupted, so the run ends without it."""
        error = self._failure or self._error_for(stuck)
        self._supervisor.stopping.set()
        failure = self._serving.exception() or error
        self._supervisor.close(failure)
        if failure:
            print(f"error: {failure}", file=sys.stderr)
        if not tensorflow_setup.is_guest:
            os._exit(RunError.exit_code if failure else 0)
