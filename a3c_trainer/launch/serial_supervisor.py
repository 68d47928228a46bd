"""In serial mode, this stands in for the supervisor: it keeps the status, and answers commands."""

import contextlib
import os
import select
import shutil
import socket
import threading
import time
from typing import Any

from a3c_trainer.errors import RunError
from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.supervisor import processes, status, view
from a3c_trainer.supervisor.link import ENDED, Link
from a3c_trainer.supervisor.status import ProcessStatus


class SerialSupervisor:
    def __init__(self, run: RunDir, launch: Launch, lock: int, may_be_killed: bool) -> None:
        """It holds the directory's "run" `lock` until it closes."""
        self.stopping, self._stopped_by = threading.Event(), ""
        self.status, self.limit_met = status.last_written(run), ""
        self.status.supervisor = processes.identify(os.getpid()) if may_be_killed else None
        self._run, self._launch, self._lock = run, launch, lock
        self._printed_at, self._printed_steps = time.monotonic(), self.status.steps
        self.settings = run.read_settings()
        self._is_open = threading.Lock()
        self._listener = socket.create_server(launch.supervisor_socket, family=socket.AF_UNIX)
        self._publish()

    def tell(self, kind: str, **fields: Any) -> None:
        """The server calls this several times a second."""
        if kind == "notice":
            self.status.warn(fields["text"])
            return
        for line in self.status.take_report(fields["report"]):
            print(line)
        self.limit_met = fields["report"]["limit_met"]
        self._publish()
        has_news = self.status.steps > self._printed_steps  # None while a debugger holds the run.
        if has_news and time.monotonic() - self._printed_at > view.PLAIN_SECONDS:
            self._printed_at, self._printed_steps = time.monotonic(), self.status.steps
            print(view.summary(self.status) + self.status.brief_warning)
        while select.select([self._listener], [], [], 0)[0]:
            with contextlib.closing(Link(self._listener.accept()[0])) as link:
                self._answer(link)

    def stop(self, reason: str) -> None:
        self._stopped_by = reason
        self.stopping.set()

    def warn(self, text: str) -> None:
        print(f"warning: {text}")
        self.status.warn(text)

    def close(self, error: BaseException | None) -> None:
        """Only the first call counts."""
        if not self._is_open.acquire(blocking=False):
            return
        self._listener.close()
        if isinstance(error, KeyboardInterrupt):
            state, reason = "stopped", "stopped by Ctrl-C or a signal"
        elif error:
            state, reason = "failed", f"{type(error).__name__}: {error}"
        else:
            state = "finished" if self.limit_met else "stopped"
            reason = self.limit_met or self._stopped_by
        for line in self.status.conclude(state, reason):
            print(line)
        self._publish()
        shutil.rmtree(self._launch.sockets, ignore_errors=True)
        os.close(self._lock)
        if state != "failed":  # Then the error is shown.
            print(f"{view.summary(self.status)}\n{state}: {reason}{self.status.brief_warning}")

    def _answer(self, link: Link) -> None:
        select.select([link], [], [], 1)
        for message in link.receive():
            if message["kind"] == "status":
                link.send("status", status=self.status)
            elif message["kind"] == "stop":
                self.stop("stopped by `a3c stop`")
                link.send("done")
            elif message["kind"] == "set":
                self._change(link, message["values"])
            else:
                link.send("refuse", text="a serial run has no processes to start or restart")

    def _change(self, link: Link, values: dict[str, Any]) -> None:
        try:
            if self.limit_met or self.stopping.is_set():
                raise RunError(ENDED)
            self.settings = self._run.change_settings(self.settings, values, self.status.steps)
            link.send("done")
        except RunError as error:
            link.send("refuse", text=str(error))

    def _publish(self) -> None:
        now = self.status
        pid = None if now.has_ended else os.getpid()
        now.processes = [
            ProcessStatus(name, pid, now.state, 0, now.steps, now.updates) for name in ("ps", "w-0")
        ]
        with contextlib.suppress(OSError):  # The server warns of a failing disk.
            status.write(self._run, now)
