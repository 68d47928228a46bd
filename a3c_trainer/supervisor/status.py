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
    dropped_gradients: int = 0  # Too late, or not finite.
    host: str | None = None  # Unless it is on the run's own machine.
    remote: dict[str, Any] | None = None


class Status(msgspec.Struct):
    state: str = "starting"
    steps: int = 0
    updates: int = 0
    episodes: int = 0
    score: float | None = None
    rating: float | None = None  # In a contest.
    steps_per_second: float = 0.0
    seconds: float = 0.0
    processes: list[ProcessStatus] = []
    reason: str | None = None  # Why it ended.
    warnings: list[str] = []
    entropy: float | None = None
    explained_variance: float | None = None
    tensorboard: str | None = None
    tmux_session: str | None = None
    listen: str | None = None
    # The rest is for our own commands, and `a3c status --json` leaves it out.
    diagnoses: dict[str, str] = {}  # The warnings about learning, by their short forms.
    verdict: dict[str, str] = {}  # The diagnosis that the run gets if it ends with no other.
    towards_limit: tuple[float, str] | None = None
    traceback: str = ""  # Of the death that ended the run.
    supervisor: Identity | None = None
    identities: list[Identity] = []

    @property
    def has_ended(self) -> bool:
        return self.state not in ("starting", "running")

    @property
    def brief_warning(self) -> str:
        """The first diagnosis in short, to go at the end of a line."""
        more = f", and {len(self.diagnoses) - 1} more" * (len(self.diagnoses) > 1)
        return f"  warning: {next(iter(self.diagnoses))}{more}" if self.diagnoses else ""

    def take_report(self, report: dict[str, Any]) -> list[str]:
        """Take the server's report. Returns a line for each diagnosis that has come or gone."""
        before, notices = self.diagnoses, self.notices
        for name in report.keys() & self.__struct_fields__:
            setattr(self, name, report[name])
        if self.state == "starting" and report.get("has_updated"):
            self.state = "running"
        self.warnings = [*notices, *self.diagnoses.values()]
        come = [f"warning: {text}" for brief, text in self.diagnoses.items() if brief not in before]
        gone = [brief.partition(" (")[0] for brief in before if brief not in self.diagnoses]
        return come + [f"no longer so: {brief}" for brief in gone]

    def conclude(self, state: str, reason: str) -> list[str]:
        """Returns a line for the verdict, if there is one. A run that has failed gets none."""
        self.state, self.reason = state, reason
        if state == "failed":
            return []
        return self.take_report({"diagnoses": self.diagnoses or self.verdict})

    def warn(self, text: str) -> None:
        """Warn of an event. A diagnosis is of a state, and clears by itself."""
        notices = [*self.notices, f"{text} ({time.strftime('%H:%M:%S')})"]
        self.warnings = [*notices[-MAX_WARNINGS:], *self.diagnoses.values()]

    @property
    def notices(self) -> list[str]:
        return [text for text in self.warnings if text not in self.diagnoses.values()]

    def public(self) -> dict[str, Any]:
        private = ("diagnoses", "verdict", "towards_limit", "traceback", "supervisor", "identities")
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
    """Ask the supervisor for the status, and read its last record if it does not answer."""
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
