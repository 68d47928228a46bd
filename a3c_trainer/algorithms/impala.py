"""IMPALA (Espeholt et al., 2018): workers send trajectories, and one learner takes them in batches.

By then the policy has moved on from the one that acted, and V-trace corrects for that. It corrects
as well for trajectories that are replayed, so each is learned from `--reuse` times.
"""

from typing import Annotated

import numpy as np

from a3c_trainer.a3c import standardised
from a3c_trainer.algorithms.base import Algorithm, Context, Loss
from a3c_trainer.algorithms.optimiser import Optimiser
from a3c_trainer.nn import diagnostics
from a3c_trainer.rl.replay import Replay
from a3c_trainer.rl.trajectory import Params, Trajectory
from a3c_trainer.settings.fields import setting
from a3c_trainer.system.tensorflow_setup import Array, Tensor, tf


class Impala(Algorithm):
    class Settings(Algorithm.Settings, frozen=True):
        gae_lambda: Annotated[float, setting("V-trace's lambda", 0, 1)] = 0.95
        entropy_weight: Annotated[float, setting("Weight of the entropy bonus", 0)] = 0.01
        value_weight: Annotated[float, setting("Weight of the squared value error", 0)] = 0.5
        normalise_advantages: Annotated[
            bool, setting("Standardise the advantages in each batch")
        ] = True
        reuse: Annotated[float, setting("Number of times that a step is learned from", 1, 64)] = 4.0
        replay_steps: Annotated[int, setting("Steps in the replay", 1, 10**6)] = 4096
        batch_size: Annotated[int, setting("Steps in one gradient, roughly", 1, 10**6)] = 256

    has_learner = True
    defaults = {
        "any": {"rollout_length": 16, "learning_rate": 1e-3, "halving_updates": 3000},
        "vector": {
            "rollout_length": 32,
            "gamma": 0.995,
            "gae_lambda": 1,
            "entropy_weight": 0.03,
            "reuse": 8,
            "replay_steps": 16_000,
            "learning_rate": 2e-3,
            "halving_updates": 1500,
        },
        "continuous": {"entropy_weight": 0},
    }

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self._width = max(1, round(settings.batch_size / settings.rollout_length))
        self._capacity = max(self._width, settings.replay_steps // settings.rollout_length)
        # Beside those that may be replayed, it has the columns that wait for their first batch.
        self._replay = Replay(self._capacity + self._width + context.num_envs)
        self._seen = 0  # Columns, ever.
        self._owed = 0.0  # Gradients.
        self.replay_bytes = (
            self._replay.slots * (settings.rollout_length + 1) * context.layout.nbytes
        )

    def learn(self, trajectory: Trajectory, optimiser: Optimiser) -> None:
        self._replay.add(trajectory.columns())
        self._owed += self.settings.reuse * (len(trajectory.state) / self._width)
        while self._owed >= 1:
            self._owed -= 1
            decay = self.context.decay(optimiser.pull().age)
            optimiser.keep_up(self._next_batch(), np.float32(self.settings.entropy_weight) * decay)

    def loss(self, params: Params, batch: Trajectory, entropy_weight: Tensor) -> Loss:
        settings, distribution = self.settings, self.distribution
        outputs = self.network(params, batch.observations, batch.state, batch.is_first)
        per_unit = tf.math.reciprocal_no_nan(params.value_scale)  # The losses are in these units.
        policy, values = outputs.policy[:-1], outputs.values * per_unit
        log_probs = distribution.log_prob(policy, batch.actions)

        # These are targets, so no gradient flows into them.
        targets, advantages = vtrace(
            ratios=tf.exp(tf.minimum(tf.stop_gradient(log_probs) - batch.log_probs, 10.0)),
            rewards=batch.rewards * per_unit,
            discounts=settings.gamma * (1 - batch.terminated),
            values=tf.stop_gradient(values),
            valid=batch.valid,
            lambda_=settings.gae_lambda,
        )
        deviation = tf.ones([])
        if settings.normalise_advantages:
            advantages, deviation = standardised(advantages, batch.valid)

        each = {
            "policy_loss": -log_probs * advantages,
            "value_loss": tf.square(targets - values[:-1]),
            "entropy": distribution.entropy(policy),
        }
        means = {name: tf.reduce_mean(batch.valid * x) for name, x in each.items()}
        means |= diagnostics.of_critic(targets, values[:-1], batch.valid)
        means |= diagnostics.of_policy(log_probs - batch.log_probs, batch.valid, clip_range=None)
        critic = settings.value_weight * means["value_loss"] / deviation
        return means["policy_loss"] + critic - entropy_weight * means["entropy"], means

    def _next_batch(self) -> Trajectory:
        """What is new comes first, and the replay fills the rest."""
        new = np.arange(self._seen, min(self._seen + self._width, self._replay.added))
        self._seen += len(new)
        kept = min(self._seen, self._capacity)
        old = self._seen - kept + self.context.rng.integers(kept, size=self._width - len(new))
        slots = np.concatenate([new, old]) % self._replay.slots
        return Trajectory.from_columns({name: x[:, slots] for name, x in self._replay.items()})


def vtrace(
    ratios: Tensor,
    rewards: Tensor,
    discounts: Tensor,
    values: Tensor,
    valid: Array,
    lambda_: float,
) -> tuple[Tensor, Tensor]:
    """The critic's targets and the actor's advantages (section 4), with both clips at 1.

    `ratios` are of each action's probability now to that when it was taken. `values` is [T + 1, B],
    and the rest [T, B]. A step with `valid` 0 passes nothing back, so the step before it is
    bootstrapped from the observation that it reached.
    """
    rhos = tf.minimum(ratios, 1.0) * valid
    errors = rhos * (rewards + discounts * values[1:] - values[:-1])
    decays = discounts * lambda_ * rhos
    corrections = [tf.zeros_like(values[-1])]
    for error, decay in zip(tf.unstack(errors)[::-1], tf.unstack(decays)[::-1], strict=True):
        corrections.insert(0, error + decay * corrections[0])
    targets = values + tf.stack(corrections)
    return targets[:-1], rhos * (rewards + discounts * targets[1:] - values[:-1])
