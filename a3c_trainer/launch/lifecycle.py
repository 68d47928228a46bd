"""Starting a run in one of the modes, and stopping one."""

import contextlib
import os
import shutil
import signal
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from a3c_trainer.errors import RunError, UsageError
from a3c_trainer.launch import provenance, scripts
from a3c_trainer.logdir import joinkey, passwords, tasks
from a3c_trainer.logdir.rundir import Launch, Mark, RunDir, write_json
from a3c_trainer.settings.groups import Settings
from a3c_trainer.supervisor import deaths, launchers, link, processes, status
from a3c_trainer.supervisor.processes import Identity
from a3c_trainer.supervisor.run_supervisor import RunSupervisor
from a3c_trainer.supervisor.status import Status
from a3c_trainer.system import machine

STOP_SECONDS = processes.SERVER_GRACE + 12


class Overtaken(Exception):
    """Another launch has used the directory since this one read it."""


class Cancelled(RunError):
    """`a3c stop` came before the launch was under way."""


def require_wanted(run: RunDir, since: float) -> None:
    if run.is_stop_requested(since):
        raise Cancelled("`a3c stop` ended this launch before it began to train")


@contextlib.contextmanager
def claim(run: RunDir, fingerprint: list[bytes]) -> Iterator[int]:
    """Keep other launches out of the directory, which must still have this `fingerprint`."""
    try:
        run.path.mkdir(0o700, parents=True, exist_ok=True)
        run.require_own()  # Another user may have made it meanwhile.
        lock = run.lock("launch")
    except OSError as error:
        raise _unwritable(run, error) from None
    try:
        require_idle(run)
        if run.fingerprint() != fingerprint:
            raise Overtaken
        yield lock
    finally:
        os.close(lock)


def require_idle(run: RunDir) -> None:
    if run.is_locked("run") and not status.current(run).has_ended:
        raise run.in_use()


def prepare(
    run: RunDir, settings: Settings, flags: list[str], counts: dict[str, Any], started: float
) -> Launch:
    """Clear away the last launch, and write the files that this one starts from."""
    previous, mark = run.read_launch(), Mark.read(run).at_least(counts)
    # What `a3c status` shows until the server reports.
    resumed = msgspec.convert(counts | msgspec.structs.asdict(mark), Status)
    stop(run)
    sockets = machine.private_directory()
    launch = Launch(
        run_id=uuid.uuid4().hex,
        number=previous.number + 1 if previous and resumed.steps else 0,
        sockets=sockets,
        started=started,
        seconds_before=resumed.seconds,
        working_dir=os.getcwd(),
        inode=run.path.stat().st_ino,
        steps_before=resumed.steps,
        was_closed=True,
    )
    try:
        if not (previous and previous.was_closed):
            run.close_to_others()
        if resumed.steps and run.config.exists():
            tasks.set_aside(run, stored := run.read_settings(), settings)
            run.record_changes(stored, settings, resumed.steps)
        run.write_settings(settings)
        if settings.run.listen:
            joinkey.ensure(run)
        if settings.env.is_remote:
            passwords.save(run, settings.env.remotes)
        status.write(run, resumed)
        write_json(run.launch, launch)
        provenance.record(run, settings, resumed.steps)
        scripts.write(run, launch.working_dir, flags)
    except OSError as error:
        shutil.rmtree(sockets)
        raise _unwritable(run, error) from None
    return launch


def _unwritable(run: RunDir, error: OSError) -> UsageError:
    return UsageError(f"cannot write to the log directory {run}: {error.strerror}")


def supervise(run: RunDir, lock: int, fork_server: launchers.ForkServer | None = None) -> int:
    """Holding the directory's "run" lock, be the supervisor of the launch that `prepare` wrote."""
    launch, mode = run.own_launch(), run.read_settings().run.mode
    assert launch
    machine.allow_many_files()
    if mode == "nohup":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    tmux = launchers.Tmux(run, launch) if mode == "tmux" else None
    supervisor = RunSupervisor(run, launch, tmux)
    supervisor.fork_server = fork_server
    exit_code = supervisor.run()
    os.close(lock)
    if tmux:
        tmux.close_own_window()
    elif mode != "nohup" and supervisor.status.state == "failed":
        raise _failure(run, supervisor.status)
    return exit_code


def supervise_detached(arguments: list[str]) -> int:
    return supervise(run := RunDir(arguments[0]), run.lock("run"))


def detach(run: RunDir, launch: Launch, mode: str, since: float) -> Status:
    """Start the supervisor in the background, and wait until updates flow."""
    command = processes.a3c_command("_supervise", str(run))
    supervisor: Identity | None = None
    try:
        if mode == "tmux":
            supervisor = launchers.open_session(run, launch, command)
        else:
            supervisor = launchers.spawn(run, "supervisor", command)
        return _await_training(run, supervisor, since)
    except (KeyboardInterrupt, RunError) as error:
        processes.send(supervisor, signal.SIGTERM)
        processes.wait_until_gone([supervisor], STOP_SECONDS)
        stop(run)
        if not (last := status.last_written(run)).has_ended and isinstance(error, Cancelled):
            last.state, last.reason = "stopped", "stopped by `a3c stop`"  # Before its supervisor.
            status.write(run, last)
        raise


def _await_training(run: RunDir, supervisor: Identity | None, since: float) -> Status:
    is_remote, told = run.read_settings().env.is_remote, set[str]()
    while True:
        require_wanted(run, since)
        is_supervised = processes.find(supervisor)
        now = status.current(run)
        if now.state in ("failed", "stopped"):
            raise _failure(run, now)
        starting = [process.name for process in now.processes if process.state == "starting"]
        is_opening = "gate" in starting or ("tb" in starting and now.tensorboard is None)
        workers = [process for process in now.processes if processes.is_worker(process.name)]
        troubles = {f"{w.name}: {w.last_error}" for w in workers if is_remote and w.last_error}
        news = {line: line for line in (*troubles, *now.notices)} | now.diagnoses
        for key in news.keys() - told:
            told.add(key)
            print(f"warning: {news[key]}")
        is_connecting = is_remote and not all(w.last_error or w.state == "running" for w in workers)
        is_ready = now.state == "running" and not is_opening and not is_connecting
        if is_ready or now.state == "finished":
            return now
        if not is_supervised:
            raise RunError(f"the supervisor died at start-up: see {run.output('supervisor')}")
        time.sleep(0.2)


def _failure(run: RunDir, outcome: Status) -> RunError:
    reason = outcome.reason or ""
    if outcome.traceback:
        print(outcome.traceback, file=sys.stderr)
    if deaths.is_exception(outcome.traceback):
        reason = f"{reason.partition(': ')[0]}, as above"
    return RunError(f"{reason}\nEach process's output is in {run}")


def cancel(run: RunDir) -> None:
    """Tell any launch that is on its way to give up. Returns when it has, or has a supervisor."""

    def can_be_stopped() -> bool:
        launch = run.own_launch()
        return not (launch and run.is_locked("run")) or os.path.exists(launch.supervisor_socket)

    run.request_stop()
    processes.wait_until(lambda: not run.is_locked("launch"), STOP_SECONDS)
    processes.wait_until(can_be_stopped, 5)


def stop(run: RunDir) -> None:
    """End all that the latest launch started, with a final checkpoint. Returns when it has."""
    launch = run.own_launch()
    if launch is None:
        return
    known = status.current(run)
    if processes.find(known.supervisor):
        processes.send(known.supervisor, signal.SIGCONT)
        if link.ask(launch.supervisor_socket, "stop") is None:
            processes.send(known.supervisor, signal.SIGTERM)
        if not processes.wait_until_gone([known.supervisor], STOP_SECONDS):
            processes.send(known.supervisor, signal.SIGKILL)
    elif link.ask(launch.supervisor_socket, "stop", STOP_SECONDS):
        # A serial run. Its process may be a notebook's, so it gets no signal.
        with contextlib.suppress(UsageError):
            os.close(run.lock("run", patience=STOP_SECONDS))
    # There are leftovers only if the supervisor was killed, and their keepers were too.
    for signum in (signal.SIGTERM, signal.SIGKILL):
        for identity in known.identities:
            processes.send(identity, signum)
        processes.wait_until_gone(known.identities, processes.SERVER_GRACE)
    if Path(launch.sockets).name.startswith("a3c-") and not run.is_locked("run"):
        shutil.rmtree(launch.sockets, ignore_errors=True)
