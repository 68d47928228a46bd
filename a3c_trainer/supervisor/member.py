"""One process as the supervisor sees it: when it counts as hung, and when to restart it."""

import random
import signal
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from a3c_trainer.errors import HOPELESS, INTERRUPTED
from a3c_trainer.supervisor import processes
from a3c_trainer.supervisor.link import Link, Message
from a3c_trainer.supervisor.processes import Identity
from a3c_trainer.supervisor.status import ProcessStatus

MAX_STRIKES = 5  # Deaths in a row, with no useful work between them, before giving up.
START_SECONDS = 30.0  # On top of the hang timeout, until the first useful work.
DUMP_SECONDS = 1.0


class Allowance(NamedTuple):
    """Seconds that a process may go without progress."""

    frozen: float  # A stopped process is not merely slow, so it gets no extra time.
    running: float
    starting: float  # Imports and compilation are slow, and raise no tick.

    @classmethod
    def under_load(cls, hang_timeout: float, workers: int, cpus: int) -> "Allowance":
        load = max(1.0, workers / cpus)
        return cls(hang_timeout, hang_timeout * load, (hang_timeout + START_SECONDS) * load)


def backoff(strikes: int) -> float:
    """Seconds until the next start: none at first, then doubling, with jitter."""
    return 0.0 if strikes < 2 else 2.0 ** (strikes - 2) * random.uniform(0.5, 1.5)


class Member:
    """`state` is starting, running, restarting, stopped, failed or finished."""

    def __init__(
        self, name: str, spawn: Callable[[str], Identity | None], tell: Callable[[str, str], None]
    ) -> None:
        self.name = name
        self.state = "restarting"
        self.starts = 0
        self.process: Identity | None = None
        self.last_error: str | None = None
        self.last_death: dict[str, Any] | None = None
        self.remote: dict[str, Any] | None = None  # What a worker says of its remote.
        self.raised = False  # Whether the last death was an exception.
        self.dismissed = False
        # The keeper that we spawned, then perhaps one run by hand. The last one has the process.
        self.keepers: dict[Link, Identity] = {}
        self._spawn_keeper, self._tell = spawn, tell
        self._by_hand: Link | None = None
        self._awaited: Identity | None = None  # A keeper that has yet to say hello.
        self._strikes = 0
        self._start_at = 0.0
        self._beat = (0, 0)
        self._progress_at = self._heard_at = time.monotonic()
        self._ending: str | None = None  # "restart", or why we are killing it.
        self._interrupted = False

    @property
    def is_live(self) -> bool:
        return self.state in ("starting", "running")

    @property
    def is_stranded(self) -> bool:
        return self.state == "failed" or bool(self.remote and self.remote["state"] == "down")

    def describe(self) -> ProcessStatus:
        """Return its status without the counts, which only the server knows."""
        return ProcessStatus(
            name=self.name,
            pid=self.process[0] if self.process else None,
            state=self.state,
            restarts=max(0, self.starts - 1),
            last_error=self.last_error,
            last_death=self.last_death,
            remote=self.remote,
        )

    def identities(self) -> list[Identity]:
        return [one for one in (self.process, self._awaited, *self.keepers.values()) if one]

    def attach(self, link: Link, keeper: Identity, by_hand: bool) -> None:
        if by_hand and self.is_live:
            link.send("refuse", text=self._already_running())
            return
        if by_hand:
            self._say(f"{self.name} now runs in another shell")
            self.keepers[link], self._by_hand = keeper, link
            self.restart()
        else:
            self.keepers = {link: keeper, **self.keepers}
            self._awaited = None
        self._heard_at = time.monotonic()

    def detach(self, link: Link) -> None:
        """A keeper has gone. If it had the process, that goes too."""
        had_process = self.is_live and link is self._keeper()
        del self.keepers[link]
        if had_process:
            processes.kill_session(self.process)
            self._on_exit(None, self._interrupted, "its keeper was killed", "")

    def handle(self, link: Link, message: Message, allowance: Allowance) -> None:
        if message["kind"] == "enter":
            if self.is_live:
                link.send("say", text=self._already_running())
            elif self.dismissed:
                link.send("say", text="the run has ended; `a3c stop` closes these windows")
            else:
                self.restart()
        if link is not self._keeper():
            return
        self._heard_at = time.monotonic()
        match message["kind"]:
            case "started":
                self.process = tuple(message["process"]) if message["process"] else None
            case "beat" if self.is_live:
                self._on_beat((message["ticks"], message["work"]), allowance)
                if message.get("remote"):
                    self._on_remote(message["remote"])
            case "interrupted":
                self._interrupted = True
                if self.state == "restarting":
                    self._stop_by_hand()
            case "exited":
                details = (message[k] for k in ("returncode", "interrupted", "cause", "traceback"))
                self._on_exit(*details)
                if message["leaving"] and not self.dismissed:
                    self.keepers.pop(link, None)

    def check(self, allowance: Allowance) -> None:
        """Start the process when that is due, and replace a keeper that is frozen or lost."""
        now, keeper = time.monotonic(), self._keeper()
        if self.is_live and keeper and now - self._heard_at > allowance.running + DUMP_SECONDS:
            self._ending = f"its keeper was frozen for {now - self._heard_at:.0f} s"
            processes.send(self.keepers[keeper], signal.SIGKILL)
        elif self.state != "restarting" or self.dismissed or now < self._start_at:
            return
        elif keeper:
            self._start(keeper)
        elif self._awaited is None:
            self._heard_at, self._awaited = now, self._spawn_keeper(self.name)
            if self._awaited is None:
                self._on_death("its keeper could not be started", "", None)
        elif not processes.find(self._awaited) or now - self._heard_at > allowance.starting:
            processes.send(self._awaited, signal.SIGKILL)
            self._awaited = None
            self._on_death("its keeper did not start", "", None)

    def restart(self) -> None:
        """Restart it on the user's word, and so with a clean record."""
        self._strikes, self._start_at = 0, 0.0
        if self.is_live:
            self._ending = "restart"
            self._end(signal.SIGTERM)
        elif not self.dismissed:
            self.state = "restarting"

    def dismiss(self) -> None:
        """End the process for good. Its keeper stays, and so does its window."""
        self.dismissed = True
        if self.is_live:
            self._end(signal.SIGTERM)
        elif self.state == "restarting":
            self.state = "stopped"

    def conclude(self, run_state: str) -> None:
        """The process is gone, and its state follows the run's."""
        self.process = self.remote = None
        if self.state != "failed":
            self.state = "finished" if run_state == "finished" else "stopped"

    def retire(self) -> None:
        """End the process for good, and its keeper too."""
        self.dismiss()
        for link in self.keepers:
            link.send("leave", code=0)

    def kill(self) -> None:
        processes.kill_session(self.process)
        for identity in self.identities():
            processes.send(identity, signal.SIGKILL)

    def forgive_silence(self) -> None:
        self._progress_at = self._heard_at = time.monotonic()

    def _keeper(self) -> Link | None:
        return next(reversed(self.keepers), None)

    def _start(self, keeper: Link) -> None:
        self.state, self._beat, self._ending, self._interrupted = "starting", (0, 0), None, False
        self.forgive_silence()
        self._say(f"starting {self.name}")
        keeper.send("start", start=self.starts)
        self.starts += 1

    def _on_beat(self, beat: tuple[int, int], allowance: Allowance) -> None:
        now = time.monotonic()
        if beat != self._beat:
            self._beat, self._progress_at = beat, now
        if beat[1]:
            self.state, self._strikes = "running", 0
        silence = now - self._progress_at
        if self._ending or self.dismissed or silence <= allowance.frozen:
            return
        limit = allowance.starting if self.state == "starting" else allowance.running
        if silence <= limit and not processes.is_frozen(self.process):
            return
        self._ending = (
            f"hung: no progress for {silence:.0f} s, so it was killed (see --hang-timeout)"
        )
        self._end(signal.SIGUSR1, DUMP_SECONDS)  # It dumps every thread's stack, and dies.

    def _on_remote(self, remote: dict[str, Any]) -> None:
        before, self.remote = self.remote or {}, remote
        is_repeat = before.get("state") == "down" and before["last_error"] == remote["last_error"]
        if remote["failures"] > before.get("failures", 0) and not is_repeat:
            self.last_error = remote["last_error"]
            self._tell(f"{self.name} lost {self.last_error}; trying again", "")
        if remote["state"] == "running" and (
            before.get("state") != "running" or before["address"] != remote["address"]
        ):
            self._tell(f"{self.name} is playing: point a VNC viewer at {remote['viewer']}", "")

    def _on_exit(
        self, returncode: int | None, interrupted: bool, cause: str, traceback: str
    ) -> None:
        self.process = self.remote = None
        if self.name == "ps" and returncode == 0:
            self.state = "finished"
        elif self.dismissed:
            self.state = "stopped"
            if self.name == "ps" and returncode not in (-signal.SIGTERM, -signal.SIGINT):
                self._record_death(cause, traceback)
                self.state = "failed"
        elif interrupted and returncode != HOPELESS:
            self._stop_by_hand()
        elif self._ending == "restart" and returncode != HOPELESS:
            self.state = "restarting"
        else:
            ours = self._ending if returncode != HOPELESS else None
            self._on_death(ours or cause, traceback, returncode)
        if self._by_hand in self.keepers and self.state != "restarting":
            assert self._by_hand
            code = 1 if self.state == "failed" else 0 if self.dismissed else INTERRUPTED
            self._by_hand.send("leave", code=0 if self.state == "finished" else code)
            del self.keepers[self._by_hand]

    def _on_death(self, cause: str, traceback: str, returncode: int | None) -> None:
        self.raised = returncode == 1
        self._strikes += 1
        if returncode == HOPELESS:
            self.state, outcome = "failed", "a restart would not help"
        elif self._strikes >= MAX_STRIKES:
            self.state, outcome = "failed", f"giving up after {MAX_STRIKES} deaths in a row"
        else:
            delay = backoff(self._strikes)
            self._start_at = time.monotonic() + delay
            self.state, outcome = "restarting", "restarting" + f" in {delay:.1f} s" * bool(delay)
        self._record_death(cause, traceback, f"; {outcome}")

    def _record_death(self, cause: str, traceback: str, outcome: str = "") -> None:
        self.last_error = cause
        self.last_death = {"time": time.strftime("%Y-%m-%d %H:%M:%S"), "traceback": traceback}
        self._say(f"{self.name} died: {cause}{outcome}")
        self._tell(f"{self.name} died: {cause}{outcome}", traceback)

    def _stop_by_hand(self) -> None:
        self.state = "stopped"
        self._tell(f"{self.name} was stopped by hand", "")
        self._say(f"{self.name} is stopped. Press Enter in its window to start it again")

    def _end(self, signum: int, grace: float | None = None) -> None:
        if keeper := self._keeper():
            keeper.send("end", signal=signum, grace=grace)

    def _say(self, text: str) -> None:
        if keeper := self._keeper():
            keeper.send("say", text=text)

    def _already_running(self) -> str:
        where = f" (pid {self.process[0]})" if self.process else ""
        return f"{self.name} is already running{where}: stop it first, or use `a3c restart`"
