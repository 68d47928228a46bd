"""IMPALA (Espeholt et al., 2018): workers send rollouts, and one learner takes them in batches.

By then the policy has moved on from the one that acted, and V-trace corrects for that. It corrects
as well for rollouts that are replayed, so each is learned from `--reuse` times.
"""

import collections

import numpy as np
import tensorflow as tf

from a3c_trainer.a3c import LOSS_TAGS, standardised
from a3c_trainer.environments.vector import Batch
from a3c_trainer.model import Network
from a3c_trainer.nn.compiled import Compiled, compile_for
from a3c_trainer.ps.wire import Arrays
from a3c_trainer.rl.trajectory import Floats, Sequences, Weights
from a3c_trainer.settings.groups import Cooling, Settings


def vtrace(
    ratios: tf.Tensor,
    rewards: tf.Tensor,
    discounts: tf.Tensor,
    values: tf.Tensor,
    acted: tf.Tensor,
    lambda_: float,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The critic's targets and the actor's advantages (section 4), with both clips at 1.

    `ratios` are of each action's probability now to that when it was taken. `values` is [T + 1, B],
    and the rest [T, B]. A step with `acted` 0 passes nothing back, so the step before it is
    bootstrapped from the observation that it reached.
    """
    rhos = tf.minimum(ratios, 1.0) * acted
    errors = rhos * (rewards + discounts * values[1:] - values[:-1])
    decays = discounts * lambda_ * rhos
    corrections = [tf.zeros_like(values[-1])]
    for error, decay in zip(tf.unstack(errors)[::-1], tf.unstack(decays)[::-1], strict=True):
        corrections.insert(0, error + decay * corrections[0])
    targets = values + tf.stack(corrections)
    return targets[:-1], rhos * (rewards + discounts * targets[1:] - values[:-1])


class Actor:
    """It sends its rollouts as they are."""

    def __init__(self, envs: Batch, network: Network, settings: Settings, task: int) -> None:
        pass

    def pack(self, steps: Sequences, weights: Weights) -> Arrays:
        return steps._asdict()


class Learner:
    def __init__(self, network: Network, settings: Settings, rng: np.random.Generator) -> None:
        self._network, self._settings, self._rng = network, settings, rng
        self._width = max(1, round(settings.batch_size / settings.rollout_length))
        capacity = max(self._width, settings.replay_steps // settings.rollout_length)
        # Each entry is one environment's part of a rollout.
        self._unseen = collections.deque[Sequences](maxlen=capacity + 1024)
        self._replay = collections.deque[Sequences](maxlen=capacity)
        self._graph: Compiled | None = None

    def add(self, packed: Arrays) -> float:
        steps = Sequences(**packed)
        for env in range(steps.acted.shape[1]):
            self._unseen.append(Sequences._make(field[:, env] for field in steps))
        return int(steps.acted.shape[1]) / self._width

    def next_batch(self) -> Sequences:
        """What is new comes first, and the replay fills the rest."""
        chosen = [self._unseen.popleft() for _ in range(min(self._width, len(self._unseen)))]
        self._replay.extend(chosen)
        drawn = self._rng.integers(len(self._replay), size=self._width - len(chosen))
        chosen += [self._replay[i] for i in drawn]
        return Sequences._make(np.stack(field, axis=1) for field in zip(*chosen, strict=True))

    def gradient(self, weights: Weights) -> tuple[Floats, dict[str, float]]:
        inputs = weights, self.next_batch(), self._settings.cooling(weights.version)
        self._graph = self._graph or compile_for(self._differentiate, *inputs)
        gradient, losses = self._graph(*inputs)
        return gradient, dict(zip(LOSS_TAGS, losses.tolist(), strict=True))

    def unrolled(self, weights: Weights, batch: Sequences) -> tuple[tf.Tensor, ...]:
        """Any memory starts as the worker had it, and a reset clears it."""
        remembers = tf.concat([tf.ones_like(batch.acted[:1]), batch.acted], axis=0)
        return self._network(weights, batch.observations, batch.state[0], remembers)

    def _differentiate(
        self, weights: Weights, batch: Sequences, cooling: Cooling
    ) -> list[tf.Tensor]:
        settings, policy = self._settings, self._network.distribution
        # In the critic's units, whose scale is 0 until the server has seen some rewards.
        per_unit = tf.math.reciprocal_no_nan(weights.value_scale)
        with tf.GradientTape() as tape:
            tape.watch(weights.flat)
            outputs, values, _ = self.unrolled(weights, batch)
            outputs, values = outputs[:-1], values * per_unit
            log_probs = policy.log_prob(outputs, batch.actions)
            with tape.stop_recording():  # These are targets, so no gradient flows into them.
                ratios = tf.exp(tf.minimum(log_probs - batch.log_probs, 10.0))
                discounts = settings.gamma * (1 - batch.terminated)
                rewards = batch.rewards * per_unit
                targets, advantages = vtrace(
                    ratios, rewards, discounts, values, batch.acted, settings.gae_lambda
                )
                deviation = 1.0
                if settings.normalise_advantages:
                    advantages, deviation = standardised(advantages, batch.acted)

            each = [
                -log_probs * advantages,
                tf.square(targets - values[:-1]),
                policy.entropy(outputs),
            ]
            policy_loss, value_loss, entropy = losses = [
                tf.reduce_mean(batch.acted * x) for x in each
            ]
            critic = settings.value_weight * value_loss / deviation
            total = policy_loss + critic - settings.entropy_weight * cooling.heat * entropy
            loss = total * settings.rollout_length
        return [tape.gradient(loss, weights.flat), tf.stack(losses)]
