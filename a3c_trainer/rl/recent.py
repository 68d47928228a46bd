"""A worker's recent steps, kept so that each can be learned from more than once."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.rl.returns import generalised_advantages
from a3c_trainer.rl.trajectory import Floats, Sequences
from a3c_trainer.settings.groups import Settings

PRIORITY_FLOOR = 0.2  # Of the mean advantage, so that every step has a chance.
PRIORITY_CORRECTION = 0.5  # Beta in Schaul et al. (2016): 1 would undo all of the bias.


class Draw(NamedTuple):
    """Where a minibatch lies in the replay, until the next rollout is added."""

    rows: NDArray[np.intp]  # [L, N]
    envs: NDArray[np.intp]  # [N]
    weights: Floats  # [N], lower for the pieces that are drawn more often


class Minibatch(NamedTuple):
    """N pieces of L consecutive steps. L is 1, unless the network has a memory to unroll."""

    observations: NDArray[Any]  # [L, N, ...]
    state: Floats  # [N, size], the recurrent state before a piece
    remembers: Floats  # [L, N], 0 where an episode starts inside a piece
    actions: NDArray[Any]  # [L, N, ...]
    log_probs: Floats  # [L, N], under the policy that acted
    returns: Floats  # [L, N]
    weights: Floats  # [L, N], about 1 on average; 0 for a step that only reset


class Replay:
    """Single steps, drawn far apart, teach more than whole rollouts, whose steps are all alike.

    Their returns need the values of the steps after them. So we keep each step's value, from when
    it was acted on or last learned from, and sum the returns again whenever a rollout arrives.
    A late reward then reaches its cause, however many rollouts lie between.
    """

    def __init__(self, settings: Settings, rng: np.random.Generator) -> None:
        self._settings, self._rng = settings, rng
        self._capacity = settings.replay_rollouts * settings.rollout_length
        self._ring: Sequences | None = None  # A row a step, in every field.
        self._added = 0
        self._span = 1
        self._returns = np.zeros((self._capacity, settings.num_envs), np.float32)

    def add(self, fresh: Sequences, boldness: float = 1.0) -> list[Draw]:
        """Keep `fresh`. Returns a draw for each of the gradients that it is worth."""
        settings, length = self._settings, self._settings.rollout_length
        if self._ring is None:
            self._ring = Sequences(
                *(np.zeros((self._capacity, *field.shape[1:]), field.dtype) for field in fresh)
            )
            self._span = length if fresh.state.size else 1
        ring, start = self._ring, self._added % self._capacity
        for kept, field in zip(ring, fresh, strict=True):
            kept[start : start + length] = field[:length]
        self._added += length

        rows = np.arange(max(0, self._added - self._capacity), self._added) % self._capacity
        values = np.concatenate([ring.values[rows], fresh.values[-1:]])
        discounts = settings.gamma * (1 - ring.terminated[rows])
        advantages = generalised_advantages(
            ring.rewards[rows], discounts, values, ring.acted[rows], settings.gae_lambda
        )
        self._returns[rows] = values[:-1] + advantages
        draws = self._draw(rows, advantages)
        return draws[: math.ceil(len(draws) * max(boldness, 1 / settings.reuse))]

    def mark_gap(self) -> None:
        """The next steps will not follow on from the last, so no return may run across."""
        if self._ring:
            self._ring.acted[(self._added - 1) % self._capacity] = 0

    def minibatch(self, draw: Draw) -> Minibatch:
        assert self._ring
        ring, places = self._ring, (draw.rows, draw.envs)
        acted = ring.acted[places]
        return Minibatch(
            observations=ring.observations[places],
            state=ring.state[draw.rows[0], draw.envs],
            remembers=np.concatenate([np.ones_like(acted[:1]), acted[:-1]]),
            actions=ring.actions[places],
            log_probs=ring.log_probs[places],
            returns=self._returns[places],
            weights=acted * draw.weights,
        )

    def revalue(self, draw: Draw, values: Floats) -> None:
        assert self._ring
        if np.isfinite(values).all():  # One NaN would spread to every return before it.
            self._ring.values[draw.rows, draw.envs] = values

    def _draw(self, rows: NDArray[np.intp], advantages: Floats) -> list[Draw]:
        """Most steps go as expected and teach little, so draw the surprising ones more often."""
        settings, pieces = self._settings, rows.reshape(-1, self._span)
        surprise = np.abs(advantages.T).reshape(-1, self._span).mean(axis=1, dtype=float)
        surprise = np.nan_to_num(surprise, posinf=0)
        priority = settings.priority if settings.reuse > 1 else 0
        chances = (surprise + PRIORITY_FLOOR * surprise.mean() + 1e-30) ** priority
        chances /= chances.sum()

        # Evenly spaced draws, along one environment after another, cover all of the replay. With no
        # reuse, they take each piece exactly once.
        count, size = settings.gradient_plan(self._span)
        marks = (np.arange(count * size) + self._rng.random()) / (count * size)
        drawn = np.searchsorted(np.cumsum(chances[:-1]), marks, side="right")
        draws = []
        for chosen in self._rng.permutation(drawn).reshape(count, size):
            envs, times = np.divmod(chosen, len(pieces))
            weights = chances[chosen] ** -PRIORITY_CORRECTION
            draws.append(Draw(pieces[times].T, envs, (weights / weights.mean()).astype(np.float32)))
        return draws
