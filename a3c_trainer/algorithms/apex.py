"""Ape-X (Horgan et al., 2018): workers explore, each at its own rates, and fill one replay.

The learner draws from that by priority, and does n-step double Q-learning with a target network.
The network is A3C's, read as a duelling one: its policy's head gives the actions' advantages.
"""

import numpy as np
import tensorflow as tf

from a3c_trainer.environments.vector import Batch
from a3c_trainer.model import Network
from a3c_trainer.nn.compiled import Compiled, compile_for
from a3c_trainer.nn.distributions import EpsilonGreedy
from a3c_trainer.ps.wire import Arrays
from a3c_trainer.rl import replay as transitions
from a3c_trainer.rl.replay import PrioritisedReplay, Transitions
from a3c_trainer.rl.returns import n_step_returns
from a3c_trainer.rl.trajectory import Floats, Sequences, Weights
from a3c_trainer.settings.groups import Settings

EXPLORATION_SPREAD = 7  # The paper's alpha.
LOSS_TAGS = ("model/value_loss", "model/q_value")


def ladder(settings: Settings, task: int) -> Floats:
    """Where a worker's environments stand: 0 explores most, and 1 least.

    The run's first two take the ends, and each later one halves a gap: 1/2, 1/4, 3/4, 1/8 and so
    on. So any number of workers covers the range, and they can come and go.
    """
    if settings.num_workers * settings.num_envs == 1:
        return np.array([0.5], np.float32)
    numbers = range(task * settings.num_envs - 1, (task + 1) * settings.num_envs - 1)
    places = [1 if n < 0 else int(f"{n:032b}"[::-1], 2) / 2**32 for n in numbers]
    return np.array(places, np.float32)


def q_values(network: Network, weights: Weights, observations: tf.Tensor) -> tf.Tensor:
    """[N, actions]: the value, plus how much better than the average each action is."""
    advantages, values, _ = network(weights, observations[None], tf.zeros([1, 0]), tf.ones([1, 1]))
    centred = advantages[0] - tf.reduce_mean(advantages[0], axis=1, keepdims=True)
    return values[0, :, None] + weights.value_scale * centred


class Actor:
    """It knows how surprising its steps were, so they enter the replay with their priorities."""

    def __init__(self, envs: Batch, network: Network, settings: Settings, task: int) -> None:
        self._network, self._settings = network, settings
        places = ladder(settings, task)
        assert isinstance(network.distribution, EpsilonGreedy)
        network.distribution.rates = settings.exploration ** (1 + EXPLORATION_SPREAD * places)
        envs.score_only(places >= 0.5)
        self._graph: Compiled | None = None

    def pack(self, steps: Sequences, weights: Weights) -> Arrays:
        settings, (rows, envs, *shape) = self._settings, steps.observations.shape
        observations = steps.observations.reshape(-1, *shape)
        self._graph = self._graph or compile_for(self._forward, weights, observations)
        q = self._graph(weights, observations)[0].reshape(rows, envs, -1)

        discounts = settings.gamma * (1 - steps.terminated)
        rewards, discounts, ends = n_step_returns(
            steps.rewards, discounts, steps.acted, settings.n_step
        )
        targets = rewards + discounts * np.take_along_axis(q.max(axis=2), ends, axis=0)
        errors = targets - np.take_along_axis(q[:-1], steps.actions[..., None], axis=2)[..., 0]
        errors /= weights.value_scale if weights.value_scale else 1
        return transitions.packed(steps, rewards, discounts, ends, errors, settings.frame_stack)

    def _forward(self, weights: Weights, observations: tf.Tensor) -> list[tf.Tensor]:
        return [q_values(self._network, weights, observations)]


class Learner:
    def __init__(self, network: Network, settings: Settings, rng: np.random.Generator) -> None:
        self._network, self._settings = network, settings
        self._replay = PrioritisedReplay(settings.replay_steps, settings.priority, rng)
        self._target: Weights | None = None
        self._graph: Compiled | None = None

    def add(self, packed: Arrays) -> float:
        self._replay.add(packed)
        settings = self._settings
        is_ready = self._replay.added >= min(settings.replay_start, settings.replay_steps)
        return packed["actions"].size / settings.batch_size if is_ready else 0

    def gradient(self, weights: Weights) -> tuple[Floats, dict[str, float]]:
        target, age_limit = self._target, self._settings.target_updates
        # The version goes back if the server does, and the first weights have no units yet.
        if not (target and 0 < target.version <= weights.version < target.version + age_limit):
            self._target = weights
        places, batch = self._replay.draw(self._settings.batch_size)
        inputs = weights, self._target, batch
        self._graph = self._graph or compile_for(self._differentiate, *inputs)
        gradient, losses, errors = self._graph(*inputs)
        self._replay.reprioritise(places, errors)
        return gradient, dict(zip(LOSS_TAGS, losses.tolist(), strict=True))

    def _differentiate(
        self, weights: Weights, target: Weights, batch: Transitions
    ) -> list[tf.Tensor]:
        # Double Q-learning: one network picks the action, and the other says what it is worth.
        best = tf.argmax(q_values(self._network, weights, batch.later_observations), axis=1)
        later = q_values(self._network, target, batch.later_observations)
        targets = batch.rewards + batch.discounts * tf.gather(later, best, batch_dims=1)
        with tf.GradientTape() as tape:
            tape.watch(weights.flat)
            q = q_values(self._network, weights, batch.observations)
            taken = tf.reduce_sum(q * tf.one_hot(batch.actions, q.shape[1]), axis=1)
            errors = (targets - taken) * tf.math.reciprocal_no_nan(weights.value_scale)
            loss = tf.reduce_mean(batch.weights * tf.square(errors))
            scaled = loss * self._settings.rollout_length  # As the others', for --max-grad-norm.
        losses = tf.stack([loss, tf.reduce_mean(taken)])
        return [tape.gradient(scaled, weights.flat), losses, errors]
