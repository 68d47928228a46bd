"""Running the trainer as a user does, and recording what happened."""

import contextlib
import json
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.supervisor import status
from a3c_trainer.supervisor.status import Status
from a3c_trainer.system import machine
from benchmarks import emulator

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "results.jsonl"
CURVE_POINTS = 60
LONGEST_SAMPLE_SECONDS = 60


class Trial:
    """One launch of train.py in child mode."""

    def __init__(self, run: RunDir, process: subprocess.Popen[bytes]) -> None:
        self.run, self.process = run, process
        self.peak_bytes = 0

    def watch(self, every: float) -> Iterator[Status]:
        """Its status, until it ends."""
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(every)
                return
            yield status.current(self.run)

    def memory(self) -> int:
        """The proportional set size of all its processes."""
        total = 0
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(self.process.pid)
            total = sum(p.memory_full_info().pss for p in [root, *root.children(recursive=True)])
        self.peak_bytes = max(self.peak_bytes, total)
        return total

    def vital_signs(self) -> dict[str, Any]:
        """What would drift if a long run wore out."""
        started = time.monotonic()
        now = status.current(self.run)
        answered = time.monotonic()
        root = psutil.Process(self.process.pid)
        everyone = [root, *root.children(recursive=True)]
        return {
            "steps": now.steps,
            "score": now.score,
            "cpu_seconds": round(sum(sum(process.cpu_times()[:4]) for process in everyone), 1),
            "status_ms": round(1000 * (answered - started)),
            "mb": round(self.memory() / 1e6),
            # Unlike the proportional size, this does not move when other runs share the libraries.
            "resident_mb": round(sum(process.memory_info().rss for process in everyone) / 1e6),
            "descriptors": sum(process.num_fds() for process in everyone),
        }

    def episodes(self) -> list[dict[str, Any]]:
        lines = self.run.episodes.read_text().splitlines() if self.run.episodes.exists() else []
        return [json.loads(line) for line in lines]

    def outcome(self) -> dict[str, Any]:
        end, episodes = status.current(self.run), self.episodes()
        workers = [process for process in end.processes if process.name.startswith("w-")]
        return {
            "reason": end.reason,
            "steps": end.steps,
            "seconds": round(end.seconds, 1),
            "score": end.score,
            "held": held(episodes, end.steps),
            "peak_gb": round(self.peak_bytes / 1e9, 2) or None,
            "restarts": sum(process.restarts for process in end.processes),
            "fewest_updates_of_a_worker": min(worker.updates for worker in workers),
            "curve": curve([(e["seconds"], e["step"], e.get("score")) for e in episodes]),
            "warnings": end.warnings,
        }


def held(episodes: list[dict[str, Any]], steps: int, last_share: float = 0.1) -> float | None:
    """The mean return of the episodes that ended in that share of a run's steps.

    Unlike a count of episodes, a span of steps does not favour short ones once a run is under way.
    """
    last = [episode["return"] for episode in episodes if episode["step"] > (1 - last_share) * steps]
    return sum(last) / len(last) if last else None


def curve(points: list[tuple[float, int, float | None]]) -> list[tuple[float, int, float]]:
    """Some of these seconds, steps and scores, and always the last."""
    known = [
        (round(at, 1), step, round(score, 2)) for at, step, score in points if score is not None
    ]
    return known[:: -max(1, len(known) // CURVE_POINTS)][::-1]


@contextlib.contextmanager
def launched(
    flags: list[str], env: dict[str, str] | None = None, prefix: Sequence[str] = ()
) -> Iterator[Trial]:
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, str(ROOT / "train.py"), "-m", "child", "-l", directory, *flags]
        with subprocess.Popen([*prefix, *command], env=env, stdout=sys.stderr) as process:
            try:
                yield Trial(RunDir(directory), process)
            finally:
                process.terminate()


@contextlib.contextmanager
def recorded(name: str, lasts: float | None = None, **about: Any) -> Iterator[dict[str, Any]]:
    """Yields a record to fill in, and appends it to the results with the machine's speed.

    If a run `lasts` so many scaled seconds, that speed sets its length, and so is timed for longer.
    """
    sample = max(emulator.SAMPLE_SECONDS, min(LONGEST_SAMPLE_SECONDS, (lasts or 0) / 20))
    record = {
        "name": name,
        **about,
        "date": time.strftime("%Y-%m-%d"),
        "commit": commit_of(ROOT),
        "hardware": f"{machine.usable_cpus()} CPUs, {_processor()}",
        "emulator_rate": round(emulator.steps_per_second(sample)),
    }
    yield record
    if "seconds" in record:
        record["scaled_seconds"] = round(record["seconds"] * emulator.speed(record), 1)
    with RESULTS.open("a") as file:
        file.write(json.dumps(record) + "\n")
    print(json.dumps({key: value for key, value in record.items() if key != "curve"}), flush=True)


def every_record() -> list[dict[str, Any]]:
    return [json.loads(line) for line in RESULTS.read_text().splitlines()]


def latest(name: str, commit: str | None = None) -> list[dict[str, Any]]:
    """The last record of each seed, in order, at a commit. By default it is the newest with any."""
    records = [r for r in every_record() if r["name"] == name]
    records = [r for r in records if r["commit"] == (commit or records[-1]["commit"])]
    by_seed = {record.get("seed"): record for record in records}
    return [by_seed[seed] for seed in sorted(by_seed)]


def commit_of(tree: Path) -> str:
    def git(*words: str) -> str:
        return subprocess.run(["git", *words], cwd=tree, capture_output=True, text=True).stdout

    edited = git("status", "--porcelain", "--", ":(glob)*.py", "a3c_trainer")
    return git("rev-parse", "--short", "HEAD").strip() + (", edited" if edited else "")


def _processor() -> str:
    with contextlib.suppress(OSError, IndexError):
        return Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].partition("\n")[0]
    return platform.machine()
