"""What each of seven changes to the settings does, from eight runs of each of five games.

Every run makes several changes at once, so that each change is in four of a game's runs, and any
two meet in two. A change's effect is then the difference between two means of four runs, where
changing one thing at a time would give it a single run. This is a fractional factorial design.
"""

import statistics
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from benchmarks.runs import launched, recorded

CHANGES = {  # The flag without the change, and with it. So neither side rests on a default.
    "no-standardising": ("--normalise-advantages", "--no-normalise-advantages"),
    "no-priority": ("--priority=1", "--priority=0"),
    "no-differences": ("--frame-differences", "--no-frame-differences"),
    "no-warm-up": ("--warmup-updates=100", "--warmup-updates=0"),
    "no-cooling": ("--halving-updates=1500", "--halving-updates=none"),
    "value-weight-2": ("--value-weight=0.5", "--value-weight=2"),
    "four-frames": ("--frame-stack=2", "--frame-stack=4"),
}
GAMES = ["Pong", "Breakout", "Assault", "MsPacman", "YarsRevenge"]
STEPS = 200_000


def design(variant: int) -> list[list[str]]:
    """The changes of each run.

    In eight runs, what two changes do together looks like the effect of a third. An odd variant
    is the opposite of the one before, which cancels that, and the next pair has another order.
    """
    names = list(CHANGES)
    turn = variant // 2 % len(names)
    columns = list(enumerate(names[turn:] + names[:turn], start=1))
    return [[n for c, n in columns if ((run & c).bit_count() + variant) % 2] for run in range(8)]


def effect(runs: list[dict[str, Any]], change: str, random: float) -> float:
    """In percent of what the mean run gained over random play."""
    made = statistics.fmean(run["score"] for run in runs if change in run["changes"])
    left = statistics.fmean(run["score"] for run in runs if change not in run["changes"])
    return 100 * (made - left) / ((made + left) / 2 - random)


def measure(seeds: list[int]) -> None:
    for seed in seeds:
        for game in GAMES:
            measure_game(game, seed)


def measure_game(game: str, seed: int) -> None:
    # Only steps count here, so a second run may fill the first one's idle moments.
    with recorded(f"factorial-{game.lower()}", seed=seed) as record, ThreadPoolExecutor(2) as pool:
        own_seeds = range(8 * seed, 8 * seed + 8)
        runs = pool.map(partial(_run, game), own_seeds, design(seed + GAMES.index(game)))
        record["runs"] = list(runs)


def _run(game: str, seed: int, changes: list[str]) -> dict[str, Any]:
    flags = ["-e", f"ALE/{game}-v5", "-w", "2", f"--seed={seed}", f"--max-steps={STEPS}"]
    flags += [sides[name in changes] for name, sides in CHANGES.items()]
    with launched([*flags, "--no-tensorboard"]) as trial:
        if trial.process.wait():
            raise RuntimeError(f"{game} with {changes} failed")
        score = statistics.fmean(e["return"] for e in trial.episodes() if e["step"] > STEPS / 2)
    return {"seed": seed, "changes": changes, "score": round(score, 2)}
