"""The score: the mean of enough recent returns, and how much of it may be luck.

docs/score.md has the formulas. It needs only NumPy, so benchmarks judge other trainers by it too.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FEWEST, USUAL, MOST = 20, 100, 1000  # Episodes in a score.
CHEAP_STEPS = 30_000
PRECISION = 0.03  # The standard error to aim for, as a share of the range of returns.
CLEARLY = 2.5  # Standard errors.


class Estimate(NamedTuple):
    mean: float
    episodes: int
    is_telling: bool  # Whether it is worth showing.
    merit: float | None  # The mean less what luck may have added, if that is worth comparing.
    at_least: float | None  # The same, if it has episodes enough to meet a target.


def estimate(
    returns: Sequence[float], lengths: Sequence[int], total: int, cheap_steps: float = CHEAP_STEPS
) -> Estimate:
    """From the latest of a run's `total` episodes, in the order in which they began."""
    latest = np.array(returns[-MOST:], float)[::-1]
    steps = np.cumsum(lengths[-MOST:][::-1])

    def episodes_in(budget: float) -> int:
        return int(np.searchsorted(steps, budget)) + 1 if steps[-1] >= budget else MOST

    span = max(latest.max(), 0) - min(latest.min(), 0)
    deviation = max(noise(latest), noise(latest[:USUAL]))  # A lucky streak has none of its own.
    varied = math.ceil((deviation / span / PRECISION) ** 2) if span else 0
    cheap = min(episodes_in(cheap_steps), max(USUAL, total // 10))
    wanted = min(max(FEWEST, cheap, varied), MOST)

    window = _widened(latest, wanted)
    has_weight = len(latest) >= wanted or (len(latest) >= varied and 3 * steps[-1] >= cheap_steps)
    # What costs next to nothing is worth waiting for, since a rare disaster may be among it.
    needed = max(wanted, episodes_in(cheap_steps / 10))
    bound = min(_less_luck(window, total), _less_luck(_widened(latest, needed), total))
    return Estimate(
        mean=_mean(window),
        episodes=len(window),
        is_telling=bool(has_weight) and len(latest) >= FEWEST // 2,
        merit=bound if has_weight and len(latest) > 2 else None,
        at_least=bound if len(latest) >= needed else None,
    )


def noise(returns: Sequence[float] | np.ndarray) -> float:
    """The deviation of a return, from the differences of neighbours: so a trend is not noise."""
    return math.sqrt(np.mean(np.diff(returns) ** 2) / 2) if len(returns) > 1 else 0.0


def is_higher(these: Sequence[float], those: Sequence[float]) -> bool:
    """Whether `these` are clearly above `those`: in value or, since a few may be huge, in rank."""
    ours, theirs = float(np.mean(these)), float(np.mean(those))
    if ours <= theirs or math.isclose(ours, theirs):
        return False
    pooled = np.sort([*these, *those])
    ranks = [pooled.searchsorted(x) + pooled.searchsorted(x, "right") for x in (these, those)]
    for pair in ((these, those), ranks):
        error = math.sqrt(sum(noise(one) ** 2 / len(one) for one in pair))
        if np.mean(pair[0]) > np.mean(pair[1]) + CLEARLY * error:
            return True
    return False


def _widened(latest: np.ndarray, count: int) -> np.ndarray:
    """That many, or more if those before have outliers that these may lack by mere chance."""
    window = latest[:count]
    for wider in (latest[: count * times] for times in (64, 16, 8, 4, 2)):
        error = noise(wider) / math.sqrt(len(window))
        if noise(wider) > 3 * noise(window) and abs(window.mean() - wider.mean()) < CLEARLY * error:
            return wider
    return window


def _less_luck(window: np.ndarray, total: int) -> float:
    # The luckiest of k independent windows is about sqrt(2 ln k) standard errors too high.
    luck = math.sqrt(max(1, 2 * math.log(max(total / len(window), 1))))
    # While the score rises, the newer half shows sooner that it is no luck.
    parts = window, window[: len(window) // 2 + 1]
    bound = max(_mean(part) - luck * noise(window) / math.sqrt(len(part)) for part in parts)
    bound = min(bound, _mean(window))
    # A mean can go on rising after the policy has collapsed, but the newest episodes cannot.
    for count in (1, 4, len(window) // 5 + 1):
        newest, older = window[:count], window[count:]
        bound = min(bound, _mean(newest) + CLEARLY * noise(older) / math.sqrt(len(newest)))
    return bound


def _mean(returns: np.ndarray) -> float:
    return float(np.clip(returns.mean(), returns.min(), returns.max()))  # Equal ones stay exact.


def interval_of(returns: list[float]) -> tuple[float, float] | None:
    """Student's 95% confidence interval of the mean."""
    from scipy.special import stdtrit

    if len(returns) < 2:
        return None
    error = statistics.stdev(returns) / len(returns) ** 0.5
    mean, reach = statistics.fmean(returns), float(stdtrit(len(returns) - 1, 0.975)) * error
    return mean - reach, mean + reach
