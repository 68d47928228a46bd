"""The maths of returns: arrays in, arrays out."""

import math

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.rl.trajectory import Floats

OPTIMISM = 5.0  # In deviations of a return, while every reward has been the same.


def generalised_advantages(
    rewards: Floats, discounts: Floats, values: Floats, valid: Floats, lambda_: float
) -> Floats:
    """GAE (Schulman et al., 2016, equation 16). `values` is [T + 1, B], and the rest [T, B].

    A discount of 0 ends a return. A step with `valid` 0 has no advantage and passes none back,
    so the step before it is bootstrapped from the value of the observation that it reached.
    """
    advantages = rewards + discounts * values[1:] - values[:-1]
    advantages *= valid
    decays = valid * discounts * lambda_
    # Each pass doubles how many errors a step has summed, so a long replay takes few passes.
    summed = 1
    while summed < len(advantages) and decays.any():
        advantages[:-summed] += decays[:-summed] * advantages[summed:]
        decays[:-summed] = decays[:-summed] * decays[summed:]
        decays[decays < 1e-18] = 0  # Or its square is subnormal, on which processors are slow.
        summed *= 2
    return advantages


def n_step_returns(
    rewards: Floats, discounts: Floats, valid: Floats, n: int
) -> tuple[Floats, Floats, NDArray[np.int32]]:
    """For each step: the discounted sum of up to `n` rewards, and the discount and the time of the
    observation to bootstrap from. All are [T, B]. A sum stops at a reset, and at the last step.
    """
    length = len(rewards)
    sums, shares = np.zeros_like(rewards), np.ones_like(rewards)
    ends = np.zeros(rewards.shape, np.int32) + np.arange(length, dtype=np.int32)[:, None]
    goes_on = np.ones(rewards.shape, bool)
    for ahead in range(min(n, length)):
        now = slice(length - ahead)
        goes_on[now] &= valid[ahead:] > 0
        sums[now] += goes_on[now] * shares[now] * rewards[ahead:]
        shares[now] *= np.where(goes_on[now], discounts[ahead:], 1)
        ends[now] += goes_on[now]
    return sums, shares, ends


def typical_value(
    reward_mean: float, reward_variance: float, ending_rate: float, gamma: float
) -> tuple[float, float]:
    """The mean and the deviation of a return, if all steps were independent and alike."""
    going_on = 1 - ending_rate
    mean = reward_mean / max(1 - gamma * going_on, 1e-4)  # Nothing may have ended yet.
    surprise = reward_variance + (gamma * mean) ** 2 * ending_rate * going_on
    return mean, math.sqrt(surprise / max(1 - gamma**2 * going_on, 1e-4))


def value_units(
    reward_mean: float,
    reward_variance: float,
    ending_rate: float,
    gamma: float,
    optimism: float = OPTIMISM,
) -> tuple[float, float]:
    """An offset and a scale in which a critic has the same task, whatever those of the rewards.

    The offset is too high on purpose. The critic corrects that where it has been, so new places
    look better, and the policy seeks them out even while every reward is the same. Once rewards
    differ, `optimism` takes over: too much would make it shun any ending, even one that pays.
    """
    mean, deviation = typical_value(reward_mean, reward_variance, ending_rate, gamma)
    scale = deviation or abs(mean) / 10 or 1.0
    return mean + (optimism if reward_variance else OPTIMISM) * scale, scale
