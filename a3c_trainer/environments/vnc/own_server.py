"""A server that an environment starts for itself, as a child that ends when we do."""

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from typing import Any

from a3c_trainer.errors import Refusal, RemoteError
from a3c_trainer.logdir import passwords
from a3c_trainer.settings.addresses import Remote
from a3c_trainer.settings.groups import Environment
from a3c_trainer.supervisor import deaths, processes
from a3c_trainer.supervisor.link import json_line
from a3c_trainer.supervisor.member import START_SECONDS


class OwnServer:
    def __init__(
        self, settings: Environment, vnc_port: int = 0, scratch: str | None = None
    ) -> None:
        """If `vnc_port` is taken, a free one is used. Its files go under `scratch`."""
        self.process: subprocess.Popen[bytes] | None = None
        self.password = passwords.of_own_remotes()
        self._settings, self._vnc_port, self._scratch = settings, vnc_port, scratch

    def start(self, on_wait: Callable[[], None]) -> Remote:
        self.stop()
        self._answer: dict[str, Any] = {}
        self._directory = tempfile.mkdtemp(prefix="remote-", dir=self._scratch)
        self.process = process = subprocess.Popen(
            processes.a3c_command("_remote", str(self._vnc_port), self._directory),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, passwords.VARIABLE: self.password},
            bufsize=0,
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(json_line(self._settings))
        until = time.monotonic() + self._settings.hang_timeout + START_SECONDS
        while not select.select([process.stdout], [], [], 0.1)[0]:
            on_wait()
            if time.monotonic() > until:
                raise RemoteError("its server did not start in time")
        self._answer = json.loads(process.stdout.readline() or "{}")
        if "remote" not in self._answer:
            raise RemoteError("its server did not start")
        remote = Remote(*self._answer["remote"])
        self._vnc_port = remote.vnc_port  # So that a viewer finds it again after a restart.
        return remote

    def failure(self) -> RemoteError | None:
        """Why it has died, if it has. A traceback of its own is in our output."""
        if not self.process or not self.process.stdout:
            return None
        if "remote" in self._answer and select.select([self.process.stdout], [], [], 2)[0]:
            self._answer = json.loads(self.process.stdout.readline() or "{}")
        if "error" in self._answer:
            return (Refusal if self._answer["is_final"] else RemoteError)(self._answer["error"])
        try:
            cause = deaths.cause_of_death(self.process.wait(0.5), "", None)
        except subprocess.TimeoutExpired:
            return None
        return RemoteError(f"its server died: {cause}")

    def stop(self) -> None:
        process, self.process = self.process, None
        if process:
            with contextlib.suppress(OSError), process:
                os.killpg(process.pid, signal.SIGKILL)  # With its browser.
            shutil.rmtree(self._directory, ignore_errors=True)
