"""Seconds from launch to a target, for us and for other trainers, in one run on the same cores."""

import math
import os
import statistics
import time
import uuid
from typing import Any, NamedTuple

from benchmarks import learning, peers, referee, runs

Record = dict[str, Any]

# A peer gets this many times our median seconds, which settles whether we take half of its time.
PATIENCE = 2.2  # The environment variable of the same name overrides it.
OURS = "ours"
PEERS = {"sbx": peers.SBX, "rejax": peers.REJAX, "rltools": peers.RLTOOLS, "sb3": peers.SB3}


class Task(NamedTuple):
    """Where a peer has several algorithms, all run the first seed, and the best runs the rest."""

    control: str  # A key of learning.CONTROL.
    algorithms: dict[str, list[str]]
    flags: list[str] | None = None  # Ours, unless they are the defaults.


TASKS = {
    "cartpole": Task("cartpole", {"sbx": ["PPO"], "rejax": ["PPO", "PQN"], "sb3": ["PPO"]}),
    "acrobot": Task("acrobot", {"sbx": ["PPO"], "rejax": ["PPO", "PQN"], "sb3": ["PPO"]}),
    "lunarlander": Task("lunarlander", {"sbx": ["PPO"], "sb3": ["PPO"]}),
    "halfcheetah": Task(
        "halfcheetah",
        {
            "sbx": ["PPO", "PPO-defaults", "SAC"],
            "rltools": ["SAC", "PPO"],
            "sb3": ["PPO", "PPO-defaults"],
        },
    ),
    "pendulum-sac": Task(
        "pendulum",
        {peer: ["SAC", "PPO"] for peer in PEERS} | {"rejax": ["SAC", "TD3", "PPO"]},
        learning.pendulum_sac_flags(),
    ),
}


class Time(NamedTuple):
    seconds: float
    is_bound: bool  # Whether the true figure is higher, because runs ended short of the target.


def measure(name: str, seeds: list[int]) -> None:
    task, patience = TASKS[name], float(os.environ.get("PATIENCE", PATIENCE))
    env_id, target = learning.CONTROL[task.control]
    for peer in task.algorithms:
        peers.install(PEERS[peer])  # Installing must not overlap a timing.
    about = {"task": name, "race": uuid.uuid4().hex[:8]}
    flags = task.flags or [*learning.control_flags(task.control), "-w", "2"]
    seconds = patience * median([_ours(flags, seed, about) for seed in seeds]).seconds

    def theirs(peer: str, algorithm: str, seed: int) -> Record:
        job = {"algorithm": algorithm, "seed": seed}
        with runs.recorded(f"side-by-side-{name}-{peer}", **about, trainer=peer, **job) as record:
            record |= peers.train(PEERS[peer], {"env_id": env_id, **job}, seconds, target)
            record["met"] = record["reason"] == referee.MET
        return record

    for peer, algorithms in task.algorithms.items():
        best = min(([theirs(peer, one, seeds[0])] for one in algorithms), key=_rank)
        for seed in seeds[1:]:
            theirs(peer, best[0]["algorithm"], seed)


def _ours(flags: list[str], seed: int, about: Record) -> Record:
    name = f"side-by-side-{about['task']}-{OURS}"
    with runs.recorded(name, **about, trainer=OURS, seed=seed, flags=flags) as record:
        launched = time.monotonic()
        with runs.launched([*flags, f"--seed={seed}"]) as trial:
            if trial.process.wait():
                raise SystemExit(f"{name} failed")
            record |= trial.outcome()
            # A run's own clock starts after Python and our first imports. A peer's starts before.
            before = trial.run.read_launch().started - launched
        record["seconds"] = round(record["seconds"] + before, 1)
        record["met"] = "--target-score" in record["reason"]
    return record


def median(records: list[Record]) -> Time:
    """A run that ended short of the target counts as the slowest."""
    in_order = sorted(records, key=lambda record: (not record["met"], record["seconds"]))
    middle = in_order[(len(records) - 1) // 2 : len(records) // 2 + 1]
    seconds = statistics.fmean(record["seconds"] for record in middle)
    return Time(seconds, not all(record["met"] for record in middle))


def score_by_then(records: list[Record]) -> float:
    """The median. It is -inf if no episode had ended."""
    return statistics.median(-math.inf if r["score"] is None else r["score"] for r in records)


def _rank(records: list[Record]) -> tuple[Time, float]:
    return median(records), -score_by_then(records)


def latest(name: str) -> dict[str, list[Record]]:
    """From the task's newest race, the best algorithm of each trainer that ran all of our seeds."""
    records = [record for record in runs.every_record() if record.get("task") == name]
    entries: dict[tuple[str, str | None], list[Record]] = {}
    for record in records:
        if record["race"] == records[-1]["race"]:
            entries.setdefault((record["trainer"], record.get("algorithm")), []).append(record)
    whole = [entry for entry in entries.values() if len(entry) == len(entries[OURS, None])]
    return {entry[0]["trainer"]: entry for entry in sorted(whole, key=_rank, reverse=True)}
