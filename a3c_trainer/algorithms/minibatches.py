"""A3C's replay: which of a worker's recent steps go into each gradient, and their returns."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.algorithms.base import Context
from a3c_trainer.rl.replay import Replay
from a3c_trainer.rl.returns import generalised_advantages
from a3c_trainer.rl.trajectory import Arrays, Floats, Trajectory

if TYPE_CHECKING:
    from a3c_trainer.a3c import A3C

PRIORITY_FLOOR = 0.2  # Of the mean advantage, so that every step has a chance.
PRIORITY_CORRECTION = 0.5  # Beta in Schaul et al. (2016): 1 would undo all of the bias.


class Minibatch(NamedTuple):
    """N pieces of L consecutive steps. L is 1, unless the network has a memory to unroll."""

    observations: NDArray[Any]  # [L, N, ...]
    state: Floats  # [N, size], the recurrent state before a piece
    is_first: Floats  # [L, N]
    actions: NDArray[Any]  # [L, N, ...]
    log_probs: Floats  # [L, N], under the policy that acted
    returns: Floats  # [L, N]
    sample_weights: Floats  # [L, N], about 1 on average; 0 for a step that only reset
    extras: Arrays  # Each [L, N, ...], from the `info` that came with the observation
    next_extras: Arrays = {}  # From the `info` that the action led to


class Draw(NamedTuple):
    """Where a minibatch lies in the replay, until the next trajectory is added."""

    times: NDArray[np.intp]  # [L, N]
    slots: NDArray[np.intp]  # [N]
    sample_weights: Floats  # [N], lower for the pieces that are drawn more often


class MinibatchSampler:
    """Draws from a worker's recent steps. Single ones, far apart, teach more than trajectories.

    Their returns need the values of the steps after them. So we keep each step's value, from when
    it was acted on or last learned from, and sum the returns again whenever a trajectory arrives.
    A late reward then reaches its cause, however many trajectories lie between.
    """

    def __init__(self, settings: "A3C.Settings", context: Context) -> None:
        self._settings, self._rng, length = settings, context.rng, settings.rollout_length
        share = settings.replay_steps // (length * context.num_envs * context.num_workers)
        trajectories = max(share, math.ceil(settings.reuse)) if settings.reuse > 1 else 1
        self.replay, self._width = Replay(trajectories * context.num_envs), context.num_envs
        self.nbytes = self.replay.slots * length * context.layout.nbytes
        self._span = length if context.is_recurrent else 1

        # How many gradients a trajectory is worth, and how many pieces each one has.
        steps = settings.reuse * context.num_envs * length
        self.gradients = max(1, min(round(steps / settings.batch_size), int(steps / length)))
        self.pieces = math.ceil(steps / self._span / self.gradients)

    def add(self, fresh: Trajectory, reuse_decay: float = 1.0) -> list[Draw]:
        """Keep `fresh`. Returns a draw for each of the gradients that it is worth."""
        settings, length, replay = self._settings, self._settings.rollout_length, self.replay
        if replay and fresh.after_gap.any():
            # No return may run across it, so the step before ends with the value that it reached.
            last = -1, self._slots[-1]
            replay["rewards"][last] += (
                settings.gamma * (1 - replay["terminated"][last]) * self._reached
            )
            replay["terminated"][last] = 1
        self._reached: Floats = fresh.values[-1]
        arrays = fresh.columns() | {"returns": fresh.rewards}
        arrays |= {f"next_extras/{name}": x[-length:] for name, x in fresh.extras.items()}
        replay.add({name: array[:length] for name, array in arrays.items()})

        # Each copy's steps in order: [trajectories, B] slots, and [trajectories * T, B] arrays.
        columns = np.arange(max(0, replay.added - replay.slots), replay.added)
        self._slots: NDArray[np.intp] = columns.reshape(-1, self._width) % replay.slots
        rewards, terminated, valid, values = (
            replay[name][:, self._slots].swapaxes(0, 1).reshape(-1, self._width)
            for name in ("rewards", "terminated", "valid", "values")
        )
        discounts, values = settings.gamma * (1 - terminated), np.vstack([values, self._reached])
        advantages = generalised_advantages(rewards, discounts, values, valid, settings.gae_lambda)
        returns = (values[:-1] + advantages).reshape(-1, length, self._width)
        replay["returns"][:, self._slots] = returns.swapaxes(0, 1)
        draws = self._draw(advantages)
        return draws[: math.ceil(len(draws) * max(reuse_decay, 1 / settings.reuse))]

    def minibatch(self, draw: Draw) -> Minibatch:
        replay, places = self.replay, (draw.times, draw.slots)
        return Minibatch(
            observations=replay.observations(*places),
            state=replay["state"][0, draw.slots],
            is_first=replay["is_first"][places],
            actions=replay["actions"][places],
            log_probs=replay["log_probs"][places],
            returns=replay["returns"][places],
            sample_weights=replay["valid"][places] * draw.sample_weights,
            extras=replay.extras(*places),
            next_extras=replay.extras(*places, prefix="next_extras/"),
        )

    def revalue(self, draw: Draw, values: Floats) -> None:
        if np.isfinite(values).all():  # One NaN would spread to every return before it.
            self.replay["values"][draw.times, draw.slots] = values

    def _draw(self, advantages: Floats) -> list[Draw]:
        """Most steps go as expected and teach little, so draw the surprising ones more often."""
        settings = self._settings
        surprise = np.abs(advantages.T).reshape(-1, self._span).mean(axis=1, dtype=float)
        surprise = np.nan_to_num(surprise, posinf=0)
        priority = settings.priority if settings.reuse > 1 else 0
        chances = (surprise + PRIORITY_FLOOR * surprise.mean() + 1e-30) ** priority
        chances /= chances.sum()

        # Evenly spaced draws, along one environment after another, cover all of the replay. With no
        # reuse, they take each piece exactly once.
        count = self.gradients * self.pieces
        marks = (np.arange(count) + self._rng.random()) / count
        drawn = np.searchsorted(np.cumsum(chances[:-1]), marks, side="right")
        draws = []
        for chosen in self._rng.permutation(drawn).reshape(self.gradients, self.pieces):
            envs, starts = np.divmod(chosen * self._span, len(advantages))
            trajectories, times = np.divmod(starts, settings.rollout_length)
            weights = chances[chosen] ** -PRIORITY_CORRECTION
            weights = (weights / weights.mean()).astype(np.float32)
            times = times + np.arange(self._span)[:, None]
            draws.append(Draw(times, self._slots[trajectories, envs], weights))
        return draws
