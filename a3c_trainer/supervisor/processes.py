"""Naming, finding and ending the processes that a run started, and no others."""

import contextlib
import ctypes
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FrameType

import psutil

from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.groups import Run

Identity = tuple[int, float]  # A pid can be reused; a pid and its start time cannot.
WORKER_GRACE = 3.0  # Seconds from the request to end until SIGKILL.
SERVER_GRACE = 20.0  # The server has a checkpoint to write.
HELPERS = {  # The processes that take no part in learning, and the modules that `serve` as them.
    "tb": "supervisor.board",
    "view": "evaluation.viewer",
    "eval": "evaluation.evaluator",
    "gate": "multihost.gate",
    "ray": "multihost.ray_driver",
}
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def a3c_command(*arguments: str) -> list[str]:
    """Run `a3c` with this interpreter and this copy of the package, from any directory."""
    main = Path(__file__).absolute().parents[1] / "__main__.py"
    return [sys.executable, "-P", str(main), *arguments]


def a3c_for_user() -> list[str]:
    """The shortest way to type `a3c` that works in the user's shell."""
    installed = Path(sys.executable).with_name("a3c")
    if not installed.exists():
        return a3c_command()
    return ["a3c" if shutil.which("a3c") == str(installed) else str(installed)]


def process_names(settings: Run) -> list[str]:
    """Name the processes on the run's own machine."""
    workers = ["ray"] if settings.mode == "ray" else worker_names(settings)
    others: dict[str, object] = {"eval": settings.evaluate_every, "gate": settings.listen}
    others |= {"tb": settings.tensorboard, "view": settings.visualise}
    return ["ps", *["learner"] * settings.has_learner, *workers, *filter(others.get, others)]


def worker_names(settings: Run) -> list[str]:
    return [f"w-{task}" for task in range(settings.num_workers)]


def is_worker(name: str) -> bool:
    return name.startswith("w-")


def needs_tensorflow(name: str) -> bool:
    return is_worker(name) or name in ("learner", "eval")


def command_of(name: str, run: RunDir) -> list[str]:
    if name in HELPERS:
        return a3c_command("_helper", str(run), name)
    job = ["worker", "--task", name.removeprefix("w-")] if is_worker(name) else [name]
    return a3c_command("worker", "--log-dir", str(run), "--job-name", *job)


def identify(pid: int) -> Identity | None:
    try:
        started = psutil.Process(pid).create_time()
    except psutil.Error:
        return None
    # Linux derives the start time from the boot time, which moves when the wall clock is set.
    return pid, round(started - psutil.boot_time() if psutil.LINUX else started, 2)


def find(identity: Identity | None) -> psutil.Process | None:
    """The process, if it is still the same one and has not ended."""
    if identity and identify(identity[0]) == tuple(identity):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(identity[0])
            if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                return process
    return None


def is_frozen(identity: Identity | None) -> bool:
    with contextlib.suppress(psutil.Error):
        process = find(identity)
        return process is not None and process.status() == psutil.STATUS_STOPPED
    return False


def send(identity: Identity | None, signum: int) -> None:
    if process := find(identity):
        with contextlib.suppress(psutil.Error):
            process.send_signal(signum)
            process.resume()  # A frozen process acts on a signal only once it is continued.


def kill_session(leader: Identity | None) -> None:
    """Kill a process that leads its own session, and what it started, even if it is dead."""
    # The kernel does not reuse a pid while a group by that number has members.
    if leader and identify(leader[0]) in (None, tuple(leader)):
        with contextlib.suppress(OSError):
            os.killpg(leader[0], signal.SIGKILL)


def kill_descendants(child: int) -> None:
    """All of this process's own, and the group of a `child` that has ended."""
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    for descendant in (descendants := psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            descendant.kill()
    psutil.wait_procs(descendants, timeout=1)


def wait_until(condition: Callable[[], object], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not (is_met := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return bool(is_met)


def wait_until_gone(identities: Sequence[Identity | None], timeout: float) -> bool:
    return wait_until(lambda: not any(map(find, identities)), timeout)


def handle_endings(handler: Callable[[int, FrameType | None], object]) -> None:
    """Handle SIGINT, SIGTERM and SIGHUP, unless the last is ignored, as under nohup."""
    signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGTERM, handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, handler)


def signal_when_parent_dies(signum: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signum)


def offer_to_oom_killer() -> None:
    """If memory runs out, the kernel should pick this process: a worker is cheap to replace."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("500")


def adopt_orphans() -> None:
    """Become the parent of any descendant that loses its own, so that none can slip away."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":  # Elsewhere, process groups alone do this job.
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)
