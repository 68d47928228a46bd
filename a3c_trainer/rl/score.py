"""The score: the mean of enough recent returns, and how much of it may be luck.

docs/score.md has the formulas. It needs only NumPy, so benchmarks judge other trainers by it too.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FEWEST, USUAL, MOST = 20, 100, 1000  # Episodes in a score.
CHEAP_STEPS = 30_000
PRECISION = 0.03  # The standard error to aim for, as a share of the range of returns.


class Estimate(NamedTuple):
    mean: float
    episodes: int
    at_least: float | None  # The mean less what luck may have added. None with too few episodes.
    is_telling: bool  # Whether it is worth showing.


def estimate(
    returns: Sequence[float], lengths: Sequence[int], total: int, cheap_steps: float = CHEAP_STEPS
) -> Estimate:
    """From the latest of a run's `total` episodes, in the order in which they began."""
    latest = np.array(returns[-MOST:], float)[::-1]
    steps = np.cumsum(lengths[-MOST:][::-1])
    cheap = int(np.searchsorted(steps, cheap_steps)) + 1 if steps[-1] >= cheap_steps else MOST
    span = max(latest.max(), 0) - min(latest.min(), 0)
    deviation = max(noise(latest), noise(latest[:USUAL]))  # A lucky streak has none of its own.
    varied = math.ceil((deviation / span / PRECISION) ** 2) if span else 0
    wanted = min(max(FEWEST, min(cheap, max(USUAL, total // 10)), varied), MOST)

    window = latest[:wanted]
    mean = float(np.clip(window.mean(), window.min(), window.max()))  # Equal returns stay exact.
    if len(window) < wanted:
        is_telling = len(window) >= max(FEWEST // 2, varied) and 3 * steps[-1] >= cheap_steps
        return Estimate(mean, len(window), None, bool(is_telling))
    # The luckiest of k independent windows is about sqrt(2 ln k) standard errors too high.
    luck = math.sqrt(max(1, 2 * math.log(max(total / wanted, 1))))
    return Estimate(mean, wanted, mean - luck * noise(window) / math.sqrt(wanted), True)


def noise(returns: Sequence[float] | np.ndarray) -> float:
    """The deviation of a return, from the differences of neighbours: so a trend is not noise."""
    return math.sqrt(np.mean(np.diff(returns) ** 2) / 2) if len(returns) > 1 else 0.0


def is_higher(these: Sequence[float], those: Sequence[float]) -> bool:
    """Whether the mean of `these` is above that of `those`, beyond luck.

    That takes 2.5 standard errors, in the returns or, since a few may be huge, in their ranks.
    """
    ours, theirs = float(np.mean(these)), float(np.mean(those))
    if ours <= theirs or math.isclose(ours, theirs):
        return False
    pooled = np.sort([*these, *those])
    ranks = [pooled.searchsorted(x) + pooled.searchsorted(x, "right") for x in (these, those)]
    for pair in ((these, those), ranks):
        error = math.sqrt(sum(noise(one) ** 2 / len(one) for one in pair))
        if np.mean(pair[0]) > np.mean(pair[1]) + 2.5 * error:
            return True
    return False
