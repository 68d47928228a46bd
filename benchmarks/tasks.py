"""Masks, sparse rewards, soft actor-critic and self-play: train, and then play the checkpoint."""

import functools
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import a3c_trainer
from benchmarks import emulator, faults
from benchmarks.runs import launched, recorded

SMALL_HANABI = {"colors": 2, "hand_size": 2, "max_information_tokens": 3, "max_life_tokens": 1}
LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
Cells = frozenset[int]


def greedy(episodes: int) -> Callable[[Any], dict[str, Any]]:
    return lambda policy: {"greedy": a3c_trainer.evaluate(policy, episodes, greedy=True).mean}


@functools.cache
def worth(mover: Cells, other: Cells) -> int:
    """Of a position of tic-tac-toe to whoever is to move, if both play perfectly."""
    if any(other.issuperset(line) for line in LINES):
        return -1
    free = set(range(9)) - mover - other
    return max((-worth(other, mover | {cell}) for cell in free), default=0)


def tictactoe(policy: Any) -> dict[str, Any]:
    """Against random moves, and against every line of play that a perfect player may choose."""

    def lost_lines(mover: Cells, other: Cells, is_ours: bool) -> int:
        free = set(range(9)) - mover - other
        if any(other.issuperset(line) for line in LINES):
            return int(is_ours)
        moves = [cell for cell in free if -worth(other, mover | {cell}) == worth(mover, other)]
        if is_ours and free:
            planes = np.int8([[cell in cells for cells in (mover, other)] for cell in range(9)])
            seen = {"observation": planes.reshape(3, 3, 2), "action_mask": 1 - planes.sum(axis=1)}
            moves = [policy.act(seen, greedy=True)]
        return sum(lost_lines(other, mover | {cell}, not is_ours) for cell in moves)

    result = a3c_trainer.evaluate(policy, 1000, greedy=True, opponent="random")
    lost = sum(lost_lines(Cells(), Cells(), is_first) for is_first in (True, False))
    return {"wins": result.wins, "losses": result.losses, "lines_lost_to_perfect_play": lost}


class Task(NamedTuple):
    flags: list[str]
    play: Callable[[Any], dict[str, Any]]
    scaled_seconds: float | None = None
    minutes_between_freezes: int | None = None


def sac(env_id: str, steps: int, *flags: str) -> Task:
    return Task(["-e", env_id, "--algo=sac", f"--max-steps={steps}", *flags], greedy(10), 1500)


EVALUATED = "--evaluate-every=10000"
HANABI = ["-e", "pettingzoo:classic/hanabi-v5"]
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
    "tictactoe": Task(["-e", "pettingzoo:classic/tictactoe-v3"], tictactoe, 120),
    "spread": Task(["-e", "mpe2:mpe/simple_spread-v4"], greedy(100), 300),
    "small-hanabi": Task([*HANABI, f"--env-kwargs={json.dumps(SMALL_HANABI)}"], greedy(500), 1200),
    # A test of endurance, so its hours are the clock's and are not scaled.
    "hanabi": Task([*HANABI, "--max-seconds=7200"], greedy(1000), minutes_between_freezes=10),
}


def measure(name: str, seeds: list[int]) -> None:
    task = TASKS[name]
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
