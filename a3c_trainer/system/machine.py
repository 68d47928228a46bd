"""What this process may use of the machine, within its affinity and control groups."""

import contextlib
import math
import os
import resource
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

from a3c_trainer.errors import UsageError
from a3c_trainer.system import imports

# A worker and its keeper, training on Atari. On Linux, workers share one import of TensorFlow.
WORKER_BYTES = (110 if psutil.LINUX else 360) * 2**20
BASE_BYTES = 900 * 2**20  # The other processes, and the libraries that workers share.
CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpus, math.ceil(cpu_quota() or cpus))


def cpu_quota() -> float | None:
    quotas = [
        _words(group / "cpu.max")
        or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        for group in _control_groups("cpu")
    ]
    return min((int(q[0]) / int(q[1]) for q in quotas if q and q[0].isdigit()), default=None)


def limit_blas_threads() -> None:
    """Idle ones spin on a core. It holds for children, and here if NumPy is not yet loaded."""
    for pool in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(pool, "1")


def memory_limit() -> int | None:
    return min((limit for _, limit in _memory_limits()), default=None)


def free_memory() -> int:
    free = psutil.virtual_memory().available
    for group, limit in _memory_limits():
        # The page cache gives way, but shared memory, which the kernel files under it, does not.
        usage = _counters(group / "memory.stat")
        held = ("total_rss", "total_shmem") if "total_rss" in usage else ("anon", "shmem")
        free = min(free, limit - sum(usage.get(name, 0) for name in held))
    return free


def default_workers() -> int:
    return max(1, min(usable_cpus(), (free_memory() - BASE_BYTES) // WORKER_BYTES))


def require_memory(
    workers: int, besides: int = BASE_BYTES, each: int = WORKER_BYTES, advice: str = ""
) -> None:
    needed, free = besides + workers * each, free_memory()
    if needed > free:
        advice = advice or f"enough for {max(0, (free - besides) // max(each, 1))} (--num-workers)"
        raise UsageError(
            f"starting {workers} workers takes about {needed / 1e9:.1f} GB of memory, and "
            f"{free / 1e9:.1f} GB is free: {advice}"
        )


def require_display() -> None:
    hints = ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")
    if psutil.LINUX and not any(os.environ.get(name) for name in hints):
        raise UsageError("--visualise needs a display, and there is none (DISPLAY is not set)")
    imports.require_extra("pygame", "--visualise")


def private_directory() -> str:
    """Only its owner can enter it, so only they can reach the sockets there."""
    temp = tempfile.gettempdir()
    return tempfile.mkdtemp(prefix="a3c-", dir=temp if len(os.fsencode(temp)) < 60 else "/tmp")


def import_paths_here() -> list[str]:
    paths = [os.getcwd(), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    return list(map(os.path.abspath, paths))


def allow_many_files() -> None:
    """A supervisor, the server and the gate need some for each worker."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))


def oom_kills() -> int | None:
    """How many processes the kernel has killed for want of memory, where it tells."""
    return _counters(Path("/proc/vmstat")).get("oom_kill")


def _memory_limits() -> Iterator[tuple[Path, int]]:
    """Past memory.high, the kernel slows a group to a crawl, so that is a limit too."""
    for group in _control_groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            if (words := _words(group / name)) and words[0].isdigit():
                yield group, int(words[0])


def _control_groups(controller: str) -> Iterator[Path]:
    """Our group and all above it, in either version of cgroups: the tightest limit holds."""
    for entry in _words(OWN_CGROUPS):
        controllers, _, path = entry.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / level for level in (group, *group.parents))


def _counters(path: Path) -> dict[str, int]:
    words = _words(path)
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
