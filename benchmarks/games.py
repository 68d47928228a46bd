"""Games of several agents: train, and then play the checkpoint."""

import contextlib
import functools
import itertools
from typing import Any

import numpy as np

import a3c_trainer
from benchmarks import emulator
from benchmarks.runs import ROOT, launched, recorded
from benchmarks.tasks import Task, greedy

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
Cells = frozenset[int]


@functools.cache
def worth(mover: Cells, other: Cells) -> int:
    """Of a position of tic-tac-toe to whoever is to move, if both play perfectly."""
    if any(other.issuperset(line) for line in LINES):
        return -1
    free = set(range(9)) - mover - other
    return max((-worth(other, mover | {cell}) for cell in free), default=0)


def against_random_moves(policy: Any) -> dict[str, Any]:
    result = a3c_trainer.evaluate(policy, 1000, greedy=True, opponent="random")
    return {"wins": result.wins, "losses": result.losses}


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
            moves = [policy.act(seen, greedy=True, agent=f"player_{2 - len(free) % 2}")]
        return sum(lost_lines(other, mover | {cell}, not is_ours) for cell in moves)

    lost = sum(lost_lines(Cells(), Cells(), is_first) for is_first in (True, False))
    return against_random_moves(policy) | {"lines_lost_to_perfect_play": lost}


def each_role(policy: Any) -> dict[str, Any]:
    """Its mean return, and that of a random player in its place. The other roles stay trained."""
    roles = {}
    for role in policy.roles:
        result = a3c_trainer.evaluate(policy, 150, greedy=True, role=role, baseline="random")
        assert result.baseline
        roles[role] = {"ours": result.mean, "random": result.baseline.mean}
        roles[role]["difference_interval"] = result.difference_interval
    return {"roles": roles}


# The default limit of steps would end a run within half an hour.
HANABI = ["-e", "pettingzoo:classic/hanabi-v5", "--max-steps=10000000000"]
TASKS = {
    "tictactoe": Task(["-e", "pettingzoo:classic/tictactoe-v3"], tictactoe, 120),
    "connect-four": Task(["-e", "pettingzoo:classic/connect_four-v3"], against_random_moves, 200),
    "spread": Task(["-e", "mpe2:mpe/simple_spread"], greedy(100), 300),
    "tag": Task(["-e", "mpe2:mpe/simple_tag"], each_role, 300),
    "adversary": Task(["-e", "mpe2:mpe/simple_adversary"], each_role, 75),
    "speaker-listener": Task(["-e", "mpe2:mpe/simple_speaker_listener"], each_role, 75),
    "hanabi-hour": Task(HANABI, greedy(1000), 3600),
    "hanabi-5-minutes": Task(HANABI, greedy(1000), 300),
    # A test of endurance, so its hours are the clock's and are not scaled.
    "hanabi": Task([*HANABI, "--max-seconds=7200"], greedy(1000), minutes_between_freezes=10),
}
TOY = ["-e", "cat_or_dog:CatOrDog", "--max-steps=100000"]
STRANGERS = {
    "cat-or-dog": Task(TOY, greedy(100)),
    "cat-or-dog-off-belief": Task([*TOY, "--off-belief"], greedy(100)),
    "hanabi-off-belief": Task([*HANABI, "--off-belief"], greedy(1000), 1800),
}


def cross_play(name: str, seeds: list[int]) -> None:
    """A run for each seed. Then each plays with itself, and every two play together."""
    task, policies = STRANGERS[name], {}
    with (
        recorded(name, task.scaled_seconds, seeds=seeds, flags=task.flags) as record,
        contextlib.chdir(ROOT / "examples"),
    ):
        limit = task.scaled_seconds and task.scaled_seconds / emulator.speed(record)
        for seed in seeds:
            flags = [*task.flags, "-w2", f"--seed={seed}", "--no-tensorboard"]
            with launched([*flags, *[f"--max-seconds={limit}"] * bool(limit)]) as trial:
                trial.process.wait()
                policies[seed] = a3c_trainer.load(trial.run.path)
                record.setdefault("steps", []).append(policies[seed].steps)
        record["greedy"] = [task.play(policy)["greedy"] for policy in policies.values()]
        pairs = itertools.combinations(policies.values(), 2)
        record["cross_play"] = [task.play(one, opponent=other)["greedy"] for one, other in pairs]
