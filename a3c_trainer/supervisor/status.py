"""The run at a glance: the record that the supervisor publishes, and how others get it."""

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


class ProcessStatus(msgspec.Struct):
    name: str
    pid: int | None = None
    state: str = "starting"
    restarts: int = 0
    steps: int = 0
    updates: int = 0  # Those that its gradients went into, over all launches.
    last_error: str | None = None
    last_death: dict[str, Any] | None = None  # "time" and "traceback".
    dropped_steps: int = 0  # That a real-time environment took while the learner was behind.
    host: str | None = None  # Unless it is on the run's own machine.
    remote: dict[str, Any] | None = None


class Status(msgspec.Struct):
    state: str = "starting"
    steps: int = 0
    updates: int = 0
    episodes: int = 0
    score: float | None = None
    steps_per_second: float = 0.0
    seconds: float = 0.0
    processes: list[ProcessStatus] = []
    reason: str | None = None  # Why it ended.
    warnings: list[str] = []
    tensorboard: str | None = None
    tmux_session: str | None = None
    listen: str | None = None
    # The rest is for our own commands, and `a3c status --json` leaves it out.
    traceback: str = ""  # Of the death that ended the run.
    supervisor: Identity | None = None
    identities: list[Identity] = []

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
        return {k: v for k, v in msgspec.to_builtins(self).items() if k not in private}


def write(run: RunDir, record: Status | dict[str, Any]) -> None:
    """The file has room to spare, so that it can still say why a run ended on a full disk."""
    data = json.dumps(msgspec.to_builtins(record)).encode()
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
        return msgspec.convert(read_json(run.status), Status)
    except (UsageError, msgspec.ValidationError):
        return Status()


def current(run: RunDir) -> Status:
    """From the supervisor if it answers, else from its last record."""
    launch = run.own_launch()
    if launch and (answer := link.ask(launch.supervisor_socket, "status", timeout=2)):
        return msgspec.convert(answer["status"], Status)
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
