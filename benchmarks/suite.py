"""A wide, cheap suite: one scaled minute of the defaults on each task, as a share of a good score.

    python -m benchmarks.suite --seeds 101 102 103 --dir /tmp/suite

The same command again goes on where it was stopped. Other flags go to train.py.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from benchmarks import emulator, runs

SECONDS = 60
LAST_SHARE = 0.15  # Of a run's steps. The episodes that end in it make its score.
RANDOM_STEPS = 10_000


class Task(NamedTuple):
    env_id: str
    good: float  # A round figure near its threshold, its optimum, or what tuned agents reach.
    needs_memory: bool = False
    kwargs: dict[str, Any] = {}


def minatar(game: str, good: float) -> Task:
    """The same as MinAtar/GAME-v1, which an earlier checkout cannot find by that id."""
    return Task("minatar.gym:BaseEnv", good, kwargs={"game": game, "use_minimal_action_set": True})


def minigrid(name: str, good: float) -> Task:
    return Task(f"minigrid:MiniGrid-{name}-v0", good)


def popgym(name: str, good: float) -> Task:
    return Task(f"popgym:popgym-{name}Easy-v0", good, needs_memory=True)


GROUPS = {
    "twelve": {
        "MountainCar": Task("MountainCar-v0", -110),
        "MountainCarContinuous": Task("MountainCarContinuous-v0", 90),
        "FrozenLake8x8": Task("FrozenLake8x8-v1", 0.85),
        "BipedalWalker": Task("BipedalWalker-v3", 300),
        "Hopper": Task("Hopper-v5", 3000),
        "Ant": Task("Ant-v5", 3000),
        "Breakout": minatar("breakout", 50),
        "SpaceInvaders": minatar("space_invaders", 100),
        "Unlock": minigrid("Unlock", 0.9),
        "FourRooms": minigrid("FourRooms", 0.6),
        "RepeatPrevious": popgym("RepeatPrevious", 1),
        "PositionOnlyCartPole": popgym("PositionOnlyCartPole", 1),
    },
    "more": {
        "Walker2d": Task("Walker2d-v5", 3000),
        "Swimmer": Task("Swimmer-v5", 300),
        "Reacher": Task("Reacher-v5", -4),
        "InvertedDoublePendulum": Task("InvertedDoublePendulum-v5", 9000),
        "Blackjack": Task("Blackjack-v1", -0.05),
        "Asterix": minatar("asterix", 20),
        "LavaCrossing": minigrid("LavaCrossingS9N1", 0.9),
        "RepeatFirst": popgym("RepeatFirst", 1),
    },
    "held-out": {  # Only to report.
        "Pusher": Task("Pusher-v5", -25),
        "Freeway": minatar("freeway", 50),
        "KeyCorridor": minigrid("KeyCorridorS3R2", 0.9),
        "PositionOnlyPendulum": popgym("PositionOnlyPendulum", 0.9),
    },
}
TASKS = {name: task for group in GROUPS.values() for name, task in group.items()}


def share(score: float, random: float, good: float) -> float:
    return min(1.0, max(0.0, (score - random) / (good - random)))


def random_score(task: Task) -> float:
    """The mean return of whole episodes."""
    is_class = task.env_id.endswith("BaseEnv")
    env = gym.make(EnvSpec("Task", task.env_id) if is_class else task.env_id, **task.kwargs)
    env.action_space.seed(0)
    env.reset(seed=0)
    total, steps, episodes, is_over = 0.0, 0, 0, False
    while steps < RANDOM_STEPS or not is_over:
        _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        total, steps = total + float(reward), steps + 1
        if is_over := terminated or truncated:
            episodes += 1
            env.reset()
    return total / episodes


def trained(task: Task, seconds: float, flags: list[str], tree: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "train.py", "-m", "child", "-w", "2", "--no-tensorboard"]
        command += ["-l", directory, "-e", task.env_id, f"--env-kwargs={json.dumps(task.kwargs)}"]
        command += [f"--max-seconds={seconds}", *["--lstm"] * task.needs_memory, *flags]
        variables = os.environ | {"PYTHONPATH": str(tree.resolve())}
        subprocess.run(command, cwd=tree, env=variables, stdout=sys.stderr, check=True)
        end = json.loads(Path(directory, "status.json").read_text())
        if "--max-seconds" not in end["reason"]:
            sys.exit(f"{task.env_id} was stopped early: the same command runs it again")
        lines = Path(directory, "episodes.jsonl").read_text().splitlines()
    held = runs.held([*map(json.loads, lines)], end["steps"], LAST_SHARE)
    random = random_score(task)
    score = random if held is None else held
    return {"steps": end["steps"], "score": score, "share": share(score, random, task.good)}


def results_of(seed: int, given: argparse.Namespace, flags: list[str]) -> dict[str, Any]:
    notes, commit = given.dir / f"{seed}.json", runs.commit_of(given.tree)
    wanted = {"flags": flags, "commit": commit, "tasks": given.tasks}
    known = json.loads(notes.read_text()) if notes.exists() else {"wanted": wanted, "results": {}}
    if known["wanted"] != wanted:
        sys.exit(f"{given.dir} holds a suite with {known['wanted']}: choose another --dir")
    results: dict[str, Any] = known["results"]
    if left := [name for name in given.tasks if name not in results]:
        with runs.recorded("suite", SECONDS * len(left) / 8, seed=seed, flags=flags) as record:
            seconds = SECONDS / emulator.speed(record)
            for name in left:
                results[name] = trained(
                    TASKS[name], seconds, [f"--seed={seed}", *flags], given.tree
                )
                notes.write_text(json.dumps(known))
            record |= {"commit": commit, "results": results}
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--dir", type=Path, required=True, help="where the scores are kept")
    parser.add_argument("--seeds", nargs="+", type=int, default=[101], metavar="SEED")
    parser.add_argument("--tasks", nargs="+", choices=[*GROUPS, *TASKS], default=list(GROUPS))
    parser.add_argument("--tree", type=Path, default=runs.ROOT, help="another checkout to train")
    given, flags = parser.parse_known_args()
    given.tasks = [name for chosen in given.tasks for name in GROUPS.get(chosen, [chosen])]
    given.dir.mkdir(parents=True, exist_ok=True)
    each = [results_of(seed, given, flags) for seed in given.seeds]
    shares = {name: statistics.fmean(one[name]["share"] for one in each) for name in given.tasks}
    for name, mean in shares.items():
        print(f"{name:24}{mean:5.2f}  ", ", ".join(f"{one[name]['score']:.4g}" for one in each))
    for group, names in GROUPS.items():
        if names.keys() <= shares.keys():
            print(f"{group}: {statistics.fmean(shares[name] for name in names):.2f}")


if __name__ == "__main__":
    main()
