"""What faults cost, and whether a long run wears out."""

import contextlib
import itertools
import os
import random
import signal
import time
from typing import Any

import psutil

from a3c_trainer.supervisor.status import ProcessStatus
from benchmarks.learning import PONG
from benchmarks.runs import Trial, launched, recorded

FAULT_SECONDS = 20
HANG_TIMEOUT = "5"


def chaos(seeds: list[int]) -> None:
    """Solve Pong while a random process is killed or frozen every 20 seconds."""
    flags = [*PONG, "-w", "2", "--hang-timeout", HANG_TIMEOUT]
    for seed in seeds:
        dice, faults = random.Random(seed), []
        with recorded("chaos", seed=seed, flags=flags) as record:
            with launched([*flags, "--seed", str(seed)]) as trial:
                for now in trial.watch(FAULT_SECONDS):
                    victim = dice.choice([p for p in now.processes if p.name != "tb"])
                    signum = dice.choice([signal.SIGKILL, signal.SIGSTOP])
                    if victim.pid and not now.has_ended:
                        with contextlib.suppress(ProcessLookupError):
                            os.kill(victim.pid, signum)
                            faults.append(f"{victim.name} {signum.name}")
                record |= {**trial.outcome(), "faults": faults}


def kills(algo: str, seeds: list[int]) -> None:
    """Solve Pong while the learner and a worker are killed in turn, one every minute."""
    flags = [*PONG, "-w", "2", f"--algo={algo}"]
    for seed in seeds:
        victims, faults = itertools.cycle(["learner", "w-0", "learner", "w-1"]), []
        with recorded(f"kills-{algo}", seed=seed, flags=flags) as record:
            with launched([*flags, "--seed", str(seed)]) as trial:
                for now, name in zip(trial.watch(60), victims, strict=False):
                    [victim] = [process for process in now.processes if process.name == name]
                    if victim.pid and not now.has_ended:
                        os.kill(victim.pid, signal.SIGKILL)
                        faults.append(name)
                record |= {**trial.outcome(), "faults": faults}


def freezing(trial: Trial, every_minutes: int) -> dict[str, Any]:
    """Freeze each worker in turn until the run ends, and take its vital signs once a minute."""
    victims, samples, faults = itertools.cycle(["w-0", "w-1"]), [], []
    for minute, now in enumerate(trial.watch(60), 1):
        with contextlib.suppress(psutil.Error):  # The run may end as we look.
            samples.append(trial.vital_signs())
        if minute % every_minutes == 0 and not now.has_ended:
            name = next(victims)
            os.kill(next(p.pid for p in now.processes if p.name == name), signal.SIGSTOP)
            faults.append([now.steps, name])
    return {"samples": samples, "faults": faults}


def recovery(_: list[int]) -> None:
    """Seconds from a fault until the new process has taken part in an update."""
    flags = ["-w", "2", "--hang-timeout", HANG_TIMEOUT]
    with recorded("recovery", flags=flags) as record, launched(flags) as trial:
        for name in ("w-1", "ps"):
            for signum in (signal.SIGKILL, signal.SIGSTOP):
                times = [_recovery_time(trial, name, signum) for _ in range(3)]
                record[f"{name} {signum.name}"] = times


def _recovery_time(trial: Trial, name: str, signum: int) -> float:
    def running_after(restarts: int) -> ProcessStatus:
        for now in trial.watch(0.05):
            for process in now.processes:
                if (process.name, process.state) == (
                    name,
                    "running",
                ) and process.restarts > restarts:
                    return process
        raise RuntimeError("the run ended")

    victim = running_after(-1)
    assert victim.pid
    started = time.monotonic()
    os.kill(victim.pid, signum)
    running_after(victim.restarts)
    return round(time.monotonic() - started, 1)


def soak(seeds: list[int]) -> None:
    """2M steps of Breakout, whose episodes vary in length."""
    flags = ["-e", "BreakoutNoFrameskip-v4", "-w", "2", "--max-steps", "2000000"]
    flags += ["--envs-per-worker", "16", "--reuse", "1.25"]  # Cheap steps, through all the code.
    _soak("soak", flags, seeds[0])


def sac_soak(seeds: list[int]) -> None:
    """The cheetah that has crashed other trainers near 1.5M steps. Its replay is full at 1M."""
    flags = ["-e", "dm_control/cheetah-run-v0", "--algo=sac", "-w", "2", "--max-steps=1600000"]
    flags += ["--total-envs=16", "--rollout-length=16", "--reuse=4"]
    _soak("sac-soak", flags, seeds[0], kills={700_000: "learner", 1_200_000: "learner"})


def _soak(name: str, flags: list[str], seed: int, kills: dict[int, str] | None = None) -> None:
    """Under Python's debug allocator. `kills` has a process to kill after each count of steps."""
    env, due = {**os.environ, "PYTHONMALLOC": "malloc_debug"}, sorted((kills or {}).items())
    with recorded(name, seed=seed, flags=flags) as record:
        with launched([*flags, "--seed", str(seed)], env) as trial:
            samples, faults = [], []
            for now in trial.watch(60):
                with contextlib.suppress(psutil.Error):  # The run may end as we look.
                    samples.append(trial.vital_signs())
                if due and now.steps >= due[0][0]:
                    victim = due.pop(0)[1]
                    os.kill(next(p.pid for p in now.processes if p.name == victim), signal.SIGKILL)
                    faults.append([now.steps, victim])
            record |= {**trial.outcome(), "samples": samples, "faults": faults}
