"""The log directory: where everything is, who holds it, and how its files are replaced."""

import contextlib
import fcntl
import json
import os
import stat
import time
from pathlib import Path
from typing import Any

import msgspec

from a3c_trainer.errors import RunError, UsageError
from a3c_trainer.logdir import formats
from a3c_trainer.settings import roles
from a3c_trainer.settings.groups import FIELDS, Settings
from a3c_trainer.settings.scopes import LIVE, OF_ONE_LAUNCH

DEFAULT_LOG_DIR = "/tmp/pong"
MAX_JSON_BYTES = 16 * 2**20
IMPORTED_AT = time.time()  # When a command began, near enough: this is among its first imports.


class Launch(msgspec.Struct, frozen=True):
    """What the processes of one launch must agree on, beside the settings."""

    run_id: str
    number: int  # Launches since the first that trained. It goes into every worker's seed.
    sockets: str  # A private directory. The log directory's path may be too long for a socket.
    started: float  # On the monotonic clock, which all processes of a machine share.
    seconds_before: float  # Spent in earlier launches.
    working_dir: str
    inode: int  # Of the log directory, so that a copy of it is not taken for the live run.
    gate: str | None = None  # On a machine that has joined: the HOST:PORT of the run.
    steps_before: int = 0  # Taken in earlier launches.
    was_closed: bool = False  # The log directory, to other users. After that its owner decides.

    @property
    def supervisor_socket(self) -> str:
        return f"{self.sockets}/supervisor"

    @property
    def fork_server(self) -> str:
        return f"{self.sockets}/forks"

    @property
    def server_address(self) -> str:
        return f"tcp://{self.gate}" if self.gate else f"ipc://{self.sockets}/ps"

    def elapsed(self) -> float:
        return time.monotonic() - self.started


class RunDir:
    def __init__(self, path: str | Path, is_read_only: bool = False) -> None:
        """A run names code to import and processes to end, so another user's may only be read."""
        self._is_read_only = is_read_only
        if not str(path):
            raise UsageError("the log directory is an empty string")
        self.path = Path(os.path.expanduser(path)).absolute()
        self.config = self.path / "config.json"
        self.study = self.path / "study.json"  # Only if it holds a study, and not a run.
        self.launches = self.path / "launches.jsonl"
        self.launch = self.path / "launch.json"
        self.status = self.path / "status.json"
        self.episodes = self.path / "episodes.jsonl"
        self.evaluations = self.path / "evaluations.jsonl"
        self.changes = self.path / "changes.jsonl"
        self.logged = self.path / "logged.json"
        self.events = self.path / "events"
        self.checkpoints = self.path / "checkpoints"
        self.replay = self.path / "replay"
        self.best = self.checkpoints / "best.safetensors"
        self.last_saved = self.path / "last_saved.txt"
        self.passwords = self.path / "remotes.secret"
        self.join_key = self.path / "join.key"
        self.gate_key = self.path / ".a3c.gate.key"
        self.stop_request = self.path / ".a3c.stop"

    def __str__(self) -> str:
        return str(self.path)

    def is_foreign(self) -> bool:
        for path in (self.path, self.config, self.launch):
            with contextlib.suppress(OSError):
                if _is_foreign(path.lstat()) or _is_foreign(path.stat()):
                    return True
        return False

    def require_own(self) -> None:
        if self.is_foreign():
            raise _not_yours(self.path)

    def close_to_others(self) -> None:
        with contextlib.suppress(PermissionError):  # Root's, or on a disk that has no modes.
            self.path.chmod(stat.S_IMODE(self.path.stat().st_mode) & ~0o077)

    @property
    def can_be_closed(self) -> bool:
        """If not, the files that may hold a secret must be private themselves."""
        return self.path.stat().st_uid == os.geteuid()

    def output(self, name: str) -> Path:
        return self.path / f"a3c.{name}.out"

    def open_output(self, name: str) -> int:
        """A descriptor to append to. If the file cannot be made, the process still runs."""
        try:
            return os.open(self.output(name), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
        except OSError:
            return os.open(os.devnull, os.O_WRONLY)

    def holds_run(self) -> bool:
        """True if it holds a run, False if it is free for one. Anything else is refused."""
        try:
            names = set(os.listdir(self.path))
        except FileNotFoundError:
            return False
        except OSError as error:
            raise UsageError(f"cannot use {self} as a log directory: {error.strerror}") from None
        if self.config.name in names:
            return True
        self._require_no_study()
        names -= {"lost+found", self.output("study").name}
        if foreign := sorted(name for name in names if not name.startswith(".a3c.")):
            raise UsageError(
                f"{self} is not empty and holds no run (it has {foreign[0]!r}): "
                "choose another --log-dir"
            )
        return False

    def read_settings(self) -> Settings:
        if os.path.isdir(self.path) and not os.access(self.path, os.X_OK):
            raise UsageError(f"{self} is private: its owner can open it with `chmod -R go+rX`")
        if not os.path.exists(self.config):
            self._require_no_study()
            raise UsageError(f"{self} holds no run: it has no config.json")
        values = read_json(self.config, must_be_own=not self._is_read_only)
        if values.get("format_version") is None:
            raise UsageError(f"{self} holds no run: its config.json is some other program's")
        try:
            return Settings.parse(formats.upgraded(values))
        except UsageError as error:
            raise UsageError(f"{self.config}: {error}") from None

    def settings_to_run(self, advice: str) -> Settings:
        """Another user's are refused if they name any code, or any machine to connect to."""
        settings = self.read_settings()
        if not self.is_foreign():
            return settings
        if code := settings.named_code + [settings.env.env_id] * settings.env.is_remote:
            raise UsageError(
                f"{self} belongs to another user, and would run {code[0]!r:.80} as you. "
                f"If you trust them, {advice}"
            )
        return settings.replace(import_paths=[], import_owners=[])

    def write_settings(self, settings: Settings) -> None:
        values = {"format_version": formats.VERSION, **settings.flat()}
        write_json(self.config, values, durable=True, private=not self.can_be_closed)

    def change_settings(self, old: Settings, values: dict[str, Any], step: int) -> Settings:
        """Of a live run."""
        before = {
            name: value for name, value in old.flat().items() if name in values and name in LIVE
        }
        new = old.replace(
            **roles.changed(old.flat(), values) | {"overruled": before | old.run.overruled}
        )
        try:
            self.write_settings(new)
            self.record_changes(old, new, step)
        except OSError as error:
            raise RunError(f"cannot write {self.config}: {error.strerror}") from None
        return new

    def record_changes(self, old: Settings, new: Settings, step: int) -> None:
        before, lines = old.flat(), ""
        for name, value in new.flat().items():
            is_own = name not in OF_ONE_LAUNCH and (name not in FIELDS or FIELDS[name].has_flag)
            if is_own and before.get(name, value) != value:
                change = {"step": step, "setting": name, "old": before[name], "new": value}
                lines += json.dumps(change) + "\n"
        if lines:
            self.append(self.changes, lines)

    def append(self, path: Path, lines: str) -> None:
        path.touch(0o666 if self.can_be_closed else 0o600)
        with path.open("a") as file:
            file.write(lines)

    def read_launch(self) -> Launch | None:
        try:
            return msgspec.convert(read_json(self.launch, not self._is_read_only), Launch)
        except (UsageError, msgspec.ValidationError):
            return None

    def own_launch(self) -> Launch | None:
        """The latest launch, unless its record was copied here from another directory."""
        launch = self.read_launch()
        return launch if launch and launch.inode == self.path.stat().st_ino else None

    def fingerprint(self) -> list[bytes]:
        """Any launch changes it, and so does any training."""
        contents = []
        for path in (self.config, self.launch, self.logged, self.last_saved):
            with contextlib.suppress(OSError), path.open("rb") as file:
                contents.append(file.read(MAX_JSON_BYTES))
        return contents

    def request_stop(self) -> None:
        """For a launch that has no supervisor yet."""
        with contextlib.suppress(OSError):
            write_json(self.stop_request, {"time": time.time()})

    def is_stop_requested(self, since: float) -> bool:
        with contextlib.suppress(UsageError, KeyError, TypeError):
            return bool(since <= read_json(self.stop_request)["time"] <= time.time())
        return False

    def lock(self, role: str, patience: float = 0.5) -> int:
        """Hold `role` until the descriptor is closed, as the kernel does however we die."""
        descriptor = os.open(self._lock_file(role), os.O_RDWR | os.O_CREAT, 0o644)
        deadline = time.monotonic() + patience  # `is_locked` takes the lock for an instant.
        while not _try_lock(descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                os.close(descriptor)
                raise self.in_use()
            time.sleep(0.02)
        return descriptor

    def is_locked(self, role: str) -> bool:
        try:
            with self._lock_file(role).open() as file:
                return not _try_lock(file.fileno(), fcntl.LOCK_SH)
        except OSError:
            return False

    def in_use(self) -> UsageError:
        return UsageError(
            f"{self} is in use by a running trainer: `a3c stop` it, or choose another --log-dir"
        )

    def _require_no_study(self) -> None:
        if os.path.exists(self.study):
            raise UsageError(f"{self} holds a study: each of its runs has a folder in there")

    def _lock_file(self, role: str) -> Path:
        return self.path / f".a3c.{role}.lock"


class Mark(msgspec.Struct, frozen=True):
    """How far the logs go. A recovery rolls the weights back, but counts on from here."""

    steps: int = 0
    episodes: int = 0
    seconds: float = 0.0

    @classmethod
    def read(cls, run: RunDir) -> "Mark":
        try:
            return msgspec.convert(read_json(run.logged), cls)
        except (UsageError, msgspec.ValidationError):
            return cls()

    def at_least(self, saved: dict[str, Any]) -> "Mark":
        """`saved` is a checkpoint's state, which may be further on."""
        return Mark(*(max(getattr(self, n), saved.get(n, 0)) for n in self.__struct_fields__))


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_foreign(about: os.stat_result) -> bool:
    return about.st_uid not in (os.geteuid(), 0)  # Root could do anything to us anyway.


def _not_yours(path: Path) -> UsageError:
    return UsageError(
        f"{path} belongs to another user, who could have it run their code as you: choose "
        "another --log-dir. To go on with their run, if you trust them, copy it there"
    )


def read_json(path: Path, must_be_own: bool = False) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            # Of the open file, since the owner of a directory above could swap it at any time.
            if must_be_own and _is_foreign(os.fstat(file.fileno())):
                raise _not_yours(path)
            if len(data := file.read(MAX_JSON_BYTES + 1)) > MAX_JSON_BYTES:
                raise ValueError(f"it is larger than {MAX_JSON_BYTES >> 20} MiB")
        return msgspec.convert(json.loads(data), dict[str, Any])
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None


def write_json(path: Path, values: Any, durable: bool = False, private: bool = False) -> None:
    data = json.dumps(msgspec.to_builtins(values), indent=2).encode() + b"\n"
    replace_file(path, data, durable, private)


def replace_file(path: Path, data: bytes, durable: bool = False, private: bool = False) -> None:
    """Readers see the old file or the new, never a part. `durable` holds that in a power cut."""
    temporary = path.with_name(f".a3c.{path.name}.tmp")
    try:
        if private:  # A new file, which nobody else can have open.
            temporary.unlink(missing_ok=True)
            temporary.touch(0o600, exist_ok=False)
        with temporary.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise
    if durable:
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
