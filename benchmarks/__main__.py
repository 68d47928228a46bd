"""python -m benchmarks NAME...: run benchmarks, and add their records to results.jsonl."""

import argparse
from collections.abc import Callable
from functools import partial

from benchmarks import faults, learning, plot, profile, server

BENCHMARKS: dict[str, Callable[[list[int]], None]] = {
    "pong": learning.pong,
    "workers": learning.other_worker_counts,
    "pong-32": partial(learning.pong, workers=32),
    "classic": learning.classic,
    "cartpole": learning.cartpole,
    "sticky": learning.sticky_pong,
    "breakout": partial(learning.game, "Breakout", 100),
    "spaceinvaders": partial(learning.game, "SpaceInvaders", 600),
    "qbert": partial(learning.game, "Qbert", 4000),
    "server": server.capacity,
    "profile": profile.where_time_goes,
    "chaos": faults.chaos,
    "recovery": faults.recovery,
    "soak": faults.soak,
    "plot": plot.score_against_time,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[101], metavar="SEED")
    given = parser.parse_args()
    for name in given.names:
        BENCHMARKS[name](given.seeds)
