"""`--mode serial`: the server and one worker in this process, in lockstep.

The calling thread acts and learns, so a debugger sees it all. The server has a thread of its own,
but answers that one worker in order, so a seed gives the same weights every time.
"""

import contextlib
import os
import select
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from a3c_trainer import worker
from a3c_trainer.algorithms import registry
from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.ps.client import Client
from a3c_trainer.ps.server import Server
from a3c_trainer.supervisor import status, view
from a3c_trainer.supervisor.link import Link
from a3c_trainer.supervisor.status import ProcessStatus
from a3c_trainer.system import tensorflow_setup
from a3c_trainer.system.heartbeat import Heartbeat


class _Ended(Exception):
    """The server has, so the worker must too."""


def train(run: RunDir, lock: int) -> None:
    """Holding the directory's "run" lock, carry out the launch that has been prepared."""
    launch = run.own_launch()
    assert launch
    desk = Desk(run, launch)
    try:
        _serve_and_work(run, launch, desk)
    except KeyboardInterrupt:
        desk.close("stopped", "stopped by Ctrl-C or a signal")
        raise
    except BaseException as error:
        desk.close("failed", f"{type(error).__name__}: {error}")
        raise
    else:
        state = "finished" if desk.limit_met else "stopped"
        desk.close(state, desk.limit_met or "stopped by `a3c stop`")
    finally:
        shutil.rmtree(launch.sockets, ignore_errors=True)
        os.close(lock)


def _serve_and_work(run: RunDir, launch: Launch, desk: "Desk") -> None:
    tensorflow_setup.load(quietly=True)
    from a3c_trainer.algorithms import loops

    def require_server() -> None:
        if serving.done():
            raise _Ended

    settings = run.read_settings().replace(num_workers=1)
    with contextlib.closing(Heartbeat.create()) as unwatched, ThreadPoolExecutor(1) as thread:
        server = Server(run, launch, unwatched, desk.tell, cpus=1)
        serving = thread.submit(server.serve, until=desk.stopping.is_set)
        try:
            with contextlib.ExitStack() as closing:
                envs, client, rng = worker.equip(settings, launch, "w-0", 0, require_server)
                closing.callback(envs.close)
                closing.callback(client.close)
                if not settings.run.has_learner:
                    algorithm = registry.build(settings, envs, rng.spawn(1)[0], worker=0)
                    loops.train(algorithm, envs, client, rng, in_turn=lambda: None)
                line = Client(launch.server_address, launch.run_id, "learner", require_server)
                closing.callback(line.close)
                learner = loops.Learner(registry.build(settings, envs, rng.spawn(1)[0]), line)

                def learn() -> None:
                    learner.take_trajectory()
                    line.pull()  # Its push must land before the worker's next pull.

                algorithm = registry.build(settings, envs, rng.spawn(1)[0], worker=0)
                loops.train(algorithm, envs, client, rng, in_turn=learn)
        except _Ended:
            pass
        finally:
            desk.stopping.set()
            serving.result()  # It saves first.


class Desk:
    """Stands in for the supervisor: it keeps the status, and answers `a3c status` and `stop`."""

    def __init__(self, run: RunDir, launch: Launch) -> None:
        self.stopping = threading.Event()
        self.limit_met: str | None = None
        self._run, self._status = run, status.last_written(run)
        self._printed_at, self._printed_steps = time.monotonic(), self._status.steps
        self._listener = socket.create_server(launch.supervisor_socket, family=socket.AF_UNIX)

    def tell(self, kind: str, **fields: Any) -> None:
        """The server calls this several times a second."""
        if kind == "notice":
            self._status.warn(fields["text"])
            return
        self._status.take_counts(fields["report"])
        self.limit_met = fields["report"]["limit_met"]
        if fields["report"]["has_updated"]:
            self._status.state = "running"
        self._publish()
        has_news = self._status.steps > self._printed_steps  # None while a debugger holds the run.
        if has_news and time.monotonic() - self._printed_at > view.PLAIN_SECONDS:
            self._printed_at, self._printed_steps = time.monotonic(), self._status.steps
            print(view.summary(self._status))
        while select.select([self._listener], [], [], 0)[0]:
            with contextlib.closing(Link(self._listener.accept()[0])) as link:
                self._answer(link)

    def close(self, state: str, reason: str) -> None:
        self._listener.close()
        self._status.state, self._status.reason = state, reason
        self._publish()
        if state != "failed":  # Then the error is shown.
            print(f"{view.summary(self._status)}\n{state}: {reason}")

    def _answer(self, link: Link) -> None:
        select.select([link], [], [], 1)
        for message in link.receive():
            if message["kind"] == "status":
                link.send("status", status=self._status)
            elif message["kind"] == "stop":
                self.stopping.set()
                link.send("done")
            else:
                link.send("refuse", text="a serial run has no processes to start or restart")

    def _publish(self) -> None:
        now = self._status
        pid = None if now.has_ended else os.getpid()
        now.processes = [
            ProcessStatus(name, pid, now.state, 0, now.steps, now.updates) for name in ("ps", "w-0")
        ]
        with contextlib.suppress(OSError):  # The server warns of a failing disk.
            status.write(self._run, now)
