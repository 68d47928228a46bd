"""The run at a glance: the record that the supervisor publishes, and how others get it."""

import dataclasses
import json
import time
from typing import Any

import msgspec

from a3c_trainer.errors import UsageError
from a3c_trainer.logdir.rundir import RunDir, read_json, replace_file
from a3c_trainer.supervisor import link
from a3c_trainer.supervisor.processes import Identity

SPARE_BYTES = 16_384
MAX_WARNINGS = 5  # The log has them all.


@dataclasses.dataclass
class ProcessStatus:
    name: str
    pid: int | None
    state: str
    restarts: int
    steps: int
    updates: int  # Those that its gradients went into, over all launches.
    last_error: str | None
    last_death: dict[str, Any] | None  # "time" and "traceback".
    dropped_steps: int = 0  # That a real-time environment took while the learner was behind.
    host: str | None = None  # Unless it is on the run's own machine.
    remote: dict[str, Any] | None = None


@dataclasses.dataclass
class Status:
    state: str = "starting"
    steps: int = 0
    updates: int = 0
    episodes: int = 0
    score: float | None = None
    steps_per_second: float = 0.0
    seconds: float = 0.0
    processes: list[ProcessStatus] = dataclasses.field(default_factory=list)
    reason: str | None = None  # Why it ended.
    warnings: list[str] = dataclasses.field(default_factory=list)
    tensorboard: str | None = None
    tmux_session: str | None = None
    listen: str | None = None
    # The rest is for our own commands, and `a3c status --json` leaves it out.
    traceback: str = ""  # Of the death that ended the run.
    supervisor: Identity | None = None
    identities: list[Identity] = dataclasses.field(default_factory=list)

    @property
    def has_ended(self) -> bool:
        return self.state not in ("starting", "running")

    def take_counts(self, report: dict[str, Any]) -> None:
        """The parameter server's."""
        for name in ("steps", "updates", "episodes", "score", "steps_per_second", "seconds"):
            setattr(self, name, report[name])

    def warn(self, text: str) -> None:
        self.warnings = [*self.warnings, f"{text} ({time.strftime('%H:%M:%S')})"][-MAX_WARNINGS:]

    def public(self) -> dict[str, Any]:
        private = ("traceback", "supervisor", "identities")
        return {k: v for k, v in dataclasses.asdict(self).items() if k not in private}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Status":
        return msgspec.convert(values, cls)


def write(run: RunDir, record: dict[str, Any]) -> None:
    """The file has room to spare, so that it can still say why a run ended on a full disk."""
    data = json.dumps(record).encode()
    try:
        replace_file(run.status, data + b" " * SPARE_BYTES)
    except OSError:
        size = run.status.stat().st_size
        if len(data) > size:
            raise
        with run.status.open("rb+") as file:
            file.write(data.ljust(size))


def last_written(run: RunDir) -> Status:
    try:
        return Status.from_dict(read_json(run.status))
    except (UsageError, msgspec.ValidationError):
        return Status()


def current(run: RunDir) -> Status:
    """From the supervisor if it answers, else from its last record."""
    launch = run.own_launch()
    if launch and (answer := link.ask(launch.supervisor_socket, "status", timeout=2)):
        return Status.from_dict(answer["status"])
    supervised = run.is_locked("run") or run.is_locked("launch")  # Before the read: it may end.
    status = last_written(run)
    if status.has_ended:
        return status
    if not supervised:
        status.state = "failed"
        status.reason = "the supervisor was killed; the same command again resumes"
        status.steps_per_second, status.listen = 0.0, None
        for process in status.processes:
            process.state, process.pid = "stopped", None
    elif status.state == "running":
        status.warnings.append("the supervisor does not answer; this is its last record")
    return status
