"""A machine with many cores, simulated on this one.

Every process is told that it has that many CPUs. The kernel shares the real ones fairly, so their
work overlaps as it would there, only slower. To tell the time on that machine, one more process
does nothing but spin. It gets the same share as any process that is ready to run, so its CPU time
passes as that machine's clock would, even while the run's processes wait for each other.
"""

import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from a3c_trainer.supervisor import status
from benchmarks.runs import Trial, launched, recorded

SAMPLE_SECONDS = 1.0
CHECK_STEPS = 30_000
TAGS = ("gradient_staleness", "pushes_per_update")


def measure(name: str, cores: int, flags: list[str], seeds: list[int]) -> None:
    """With a worker for each core."""
    for seed in seeds:
        with (
            recorded(name, seed=seed, cores=cores, flags=flags) as record,
            _believing(cores) as env,
            _spinning() as clock,
            launched([*flags, f"-w{cores}", f"--seed={seed}"], env) as trial,
        ):
            record |= _follow(trial, clock, cores)


def check(seeds: list[int]) -> None:
    """The same steps on one and on two cores, real and then simulated."""
    flags = ["-e", "PongDeterministic-v3", f"--max-steps={CHECK_STEPS}"]
    for cores, seed in itertools.product((1, 2), seeds):
        cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
        with (
            recorded(f"check-real-{cores}", seed=seed, flags=flags) as record,
            launched(
                [*flags, f"-w{cores}", f"--seed={seed}"], None, ["taskset", "-c", cpus]
            ) as run,
        ):
            run.process.wait()
            record |= run.outcome()
        measure(f"check-simulated-{cores}", cores, flags, [seed])


@contextlib.contextmanager
def _believing(cores: int) -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory() as directory:
        lie = f"import os\nos.sched_getaffinity = lambda _: set(range({cores}))\n"
        Path(directory, "sitecustomize.py").write_text(lie)
        yield {**os.environ, "PYTHONPATH": directory}


@contextlib.contextmanager
def _spinning() -> Iterator[psutil.Process]:
    """In a session of its own, as a run's processes are: Linux may share CPUs among sessions."""
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10_000))"
    with subprocess.Popen([sys.executable, "-Sc", spin], start_new_session=True) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.kill()


def _follow(trial: Trial, clock: psutil.Process, cores: int) -> dict[str, Any]:
    cpu: dict[int, float] = {}
    pids: dict[str, int] = {}
    starting = 0.0
    real, simulated, ticked = [time.monotonic()], [0.0], sum(clock.cpu_times()[:2])
    for now in trial.watch(SAMPLE_SECONDS):
        pids |= {process.name: process.pid for process in now.processes if process.pid}
        ticked_before, ticked, used_before = ticked, sum(clock.cpu_times()[:2]), sum(cpu.values())
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(trial.process.pid)
            for process in (root, *root.children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    cpu[process.pid] = sum(process.cpu_times()[:2])
        # If more processes are ready than there are cores, they must share those too.
        passed = max(ticked - ticked_before, (sum(cpu.values()) - used_before) / cores)
        real.append(time.monotonic())
        simulated.append(simulated[-1] + passed)
        starting += passed * (not now.updates)

    launch, end = trial.run.read_launch(), status.current(trial.run)
    assert launch

    def simulate(seconds: float) -> float:
        return round(float(np.interp(launch.started + seconds, real, simulated)), 1)

    outcome, events = trial.outcome(), EventAccumulator(str(trial.run.events)).Reload()
    used = {name: round(cpu.get(pid, 0), 1) for name, pid in pids.items()}
    means = {tag: np.mean([e.value for e in events.Scalars(f"diagnostics/{tag}")]) for tag in TAGS}
    return outcome | {
        "real_seconds": outcome["seconds"],
        "seconds": simulate(end.seconds),
        "start_up_seconds": round(starting, 1),
        "updates": end.updates,
        "cpu_seconds": {
            "all": round(sum(cpu.values()), 1),
            "busiest worker": max(n for name, n in used.items() if name.startswith("w-")),
            **{name: used[name] for name in ("ps", "learner") if name in used},
        },
        **{tag: round(float(mean), 1) for tag, mean in means.items()},
        "curve": [(simulate(seconds), *rest) for seconds, *rest in outcome["curve"]],
    }
