"""The workers on other machines, as the run's supervisor knows them. Their hosts keep them."""

import itertools
import time
from collections.abc import Callable
from typing import Annotated, Any

import msgspec

from a3c_trainer.errors import UsageError
from a3c_trainer.settings.groups import MAX_WORKERS
from a3c_trainer.supervisor.status import ProcessStatus

FIRST_TASK = 2000  # Of joined workers. `a3c scale` never gets that far.
LOST_SECONDS = 10.0
_LIVE = ("starting", "running", "restarting", "lost", "waiting")


def patience(hang_timeout: float) -> float:
    """Seconds without contact, after which a host gives up and the run forgets it."""
    return 2 * max(hang_timeout, LOST_SECONDS)


class Report(msgspec.Struct):
    """What a host tells the run, twice a second."""

    run: str
    token: str
    host: str
    wants: Annotated[int, msgspec.Meta(ge=1)] | str  # Some new seats, or a reserved one by name.
    processes: list[ProcessStatus]
    is_leaving: bool


class _Host(msgspec.Struct):
    label: str
    ticket: int  # No two hosts of a launch have the same, and it goes into their seeds.
    heard_at: float
    is_lost: bool = False


class _Seat(msgspec.Struct):
    status: ProcessStatus
    is_reserved: bool  # For Ray, which will send one host after another.
    host: _Host | None = None
    starts_before: int = 0  # Under earlier hosts.
    restart_orders: int = 0  # A count, so that a lost or repeated reply does no harm.


class Guests:
    def __init__(self, tell: Callable[[str, str], None], warn: Callable[[str], None]) -> None:
        self._tell, self._warn = tell, warn
        self._seats: dict[str, _Seat] = {}
        self._hosts: dict[str, _Host] = {}  # By their tokens. Those that have left stay here.

    @property
    def processes(self) -> list[ProcessStatus]:
        return [self._seats[name].status for name in sorted(self._seats, key=lambda n: int(n[2:]))]

    @property
    def may_work(self) -> bool:
        return any(seat.status.state in _LIVE or _is_paused(seat) for seat in self._seats.values())

    @property
    def are_listening(self) -> bool:
        return any(seat.host and not seat.host.is_lost for seat in self._seats.values())

    @property
    def joined(self) -> int:
        return sum(bool(seat.host) and not seat.is_reserved for seat in self._seats.values())

    def reserve(self, names: list[str]) -> None:
        """Make the reserved seats exactly these."""
        kept = {n: seat for n, seat in self._seats.items() if n in names or not seat.is_reserved}
        self._seats = {n: _Seat(ProcessStatus(n, state="waiting"), True) for n in names} | kept

    def take_report(self, report: Report, address: str) -> dict[str, Any]:
        """A host's first report admits it. Returns its orders."""
        if report.token not in self._hosts:
            self._admit(report.token, f"{report.host} ({address})", report.wants)
        host = self._hosts[report.token]
        seats = {name: seat for name, seat in self._seats.items() if seat.host is host}
        if host.is_lost and seats:
            self._tell(f"{host.label} is back", "")
        host.heard_at, host.is_lost = time.monotonic(), False
        for described in report.processes:
            if seat := seats.get(described.name):
                self._update(seat, described)
        if report.is_leaving and seats:
            self._tell(f"{host.label} has left, with {', '.join(seats)}", "")
            self._release(host, "stopped")
        return {"ticket": host.ticket, "workers": {n: s.restart_orders for n, s in seats.items()}}

    def take_placement(self, name: str, state: str, cause: str) -> None:
        """Ray's news of a reserved seat that has no host: "waiting" or "failed"."""
        if seat := self._seats.get(name):
            if seat.host:
                self._release(seat.host, state)
            if (seat.status.state, seat.status.last_error) != (state, cause):
                seat.status.state, seat.status.last_error = state, cause
                self._warn(f"{name}: {cause}")

    def restart(self, name: str) -> int | None:
        """How many starts it has had, or None if it is no guest."""
        if not (seat := self._seats.get(name)):
            return None
        if not seat.host or seat.host.is_lost:
            raise UsageError(f"{name} is {seat.status.state}, and no host of it can be reached")
        seat.restart_orders += 1
        return seat.status.restarts + 1

    def check(self, hang_timeout: float) -> None:
        for seat in self._seats.values():
            if not (host := seat.host):
                continue
            silence = time.monotonic() - host.heard_at
            if silence > LOST_SECONDS:
                if not host.is_lost:
                    host.is_lost = True
                    self._warn(f"nothing has come from {host.label} for {silence:.0f} s")
                seat.status.state, seat.status.last_error = "lost", f"no contact with {host.label}"
            if silence > patience(hang_timeout):
                self._tell(f"giving up on {host.label}", "")
                self._release(host, "failed")

    def forgive_silence(self) -> None:
        for host in self._hosts.values():
            host.heard_at = time.monotonic()

    def dismiss(self, token: str, run_state: str) -> None:
        """Its host has heard that the run is over."""
        if host := self._hosts.get(token):
            self._release(host, "finished" if run_state == "finished" else "stopped", is_final=True)

    def conclude(self, run_state: str) -> None:
        for seat in self._seats.values():
            if seat.status.state in _LIVE:
                seat.status.state = "finished" if run_state == "finished" else "stopped"
            seat.host = seat.status.pid = None

    def _admit(self, token: str, label: str, wants: int | str) -> None:
        if isinstance(wants, str):
            names = [wants] if wants in self._seats else []
        elif self.joined + wants > MAX_WORKERS:
            raise UsageError(f"{self.joined} workers have joined, and the limit is {MAX_WORKERS:,}")
        else:
            every = (f"w-{task}" for task in itertools.count(FIRST_TASK))
            free = (n for n in every if n not in self._seats or not self._seats[n].host)
            names = list(itertools.islice(free, wants))
            self._seats |= {name: _Seat(ProcessStatus(name), False) for name in names}
        self._hosts[token] = host = _Host(label, len(self._hosts) + 1, time.monotonic())
        for seat in (self._seats[name] for name in names):
            seat.starts_before = seat.status.restarts + 1 if seat.status.host else 0
            seat.host, seat.restart_orders = host, 0
            seat.status.host, seat.status.state = label, "starting"
        if names:
            self._tell(f"{label} has joined, with {', '.join(names)}", "")

    def _update(self, seat: _Seat, now: ProcessStatus) -> None:
        before = seat.status
        now.host, now.restarts = before.host, now.restarts + seat.starts_before
        if now.last_death and now.last_death != before.last_death:
            text = f"{now.name} on {now.host} died: {now.last_error}"
            self._tell(text, now.last_death["traceback"])
        now.last_error = now.last_error or before.last_error
        now.last_death = now.last_death or before.last_death
        seat.status = now

    def _release(self, host: _Host, state: str, is_final: bool = False) -> None:
        for seat in self._seats.values():
            if seat.host is host:
                seat.host = seat.status.pid = seat.status.remote = None
                if seat.status.state != "failed":
                    seat.status.state = "waiting" if seat.is_reserved and not is_final else state


def _is_paused(seat: _Seat) -> bool:
    return bool(seat.host) and seat.status.state == "stopped"
