"""Masks, sparse rewards and soft actor-critic: train, and then play the checkpoint."""

from collections.abc import Callable
from typing import Any, NamedTuple

import a3c_trainer
from benchmarks import emulator, faults
from benchmarks.runs import launched, recorded


def greedy(episodes: int) -> Callable[..., dict[str, Any]]:
    return lambda policy, **more: {
        "greedy": a3c_trainer.evaluate(policy, episodes, greedy=True, **more).mean
    }


class Task(NamedTuple):
    flags: list[str]
    play: Callable[..., dict[str, Any]]
    scaled_seconds: float | None = None
    minutes_between_freezes: int | None = None


def sac(env_id: str, steps: int, *flags: str) -> Task:
    return Task(["-e", env_id, "--algo=sac", f"--max-steps={steps}", *flags], greedy(10), 1500)


EVALUATED = "--evaluate-every=10000"
TASKS = {
    "taxi": Task(["-e", "Taxi", "--max-steps=100000"], greedy(200)),
    "doorkey": Task(["-e", "MiniGrid-DoorKey-8x8-v0", "--max-steps=300000"], greedy(20)),
    "memory": Task(
        ["-e", "MiniGrid-MemoryS7-v0", "--lstm", "--max-steps=400000"],
        greedy(100),
    ),
    "sac-pendulum": sac("Pendulum-v1", 10_000),
    "sac-halfcheetah": sac("HalfCheetah-v5", 300_000),
    "sac-hopper": sac("Hopper-v5", 120_000, EVALUATED),
    "sac-cheetah-run": sac("dm_control/cheetah-run-v0", 300_000),
}


def measure(name: str, task: Task, seeds: list[int]) -> None:
    for seed in seeds:
        with recorded(name, task.scaled_seconds, seed=seed, flags=task.flags) as record:
            flags = [*task.flags, "-w2", f"--seed={seed}", "--no-tensorboard"]
            if task.scaled_seconds:
                flags.append(f"--max-seconds={task.scaled_seconds / emulator.speed(record)}")
            with launched(flags) as trial:
                if task.minutes_between_freezes:
                    record |= faults.freezing(trial, task.minutes_between_freezes)
                trial.process.wait()
                record |= trial.outcome() | task.play(a3c_trainer.load(trial.run.path))
                if EVALUATED in flags:  # Fresh episodes, since those that chose it flatter it.
                    record["best"] = task.play(a3c_trainer.load(trial.run.path, "best"))
