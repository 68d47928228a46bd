"""Asynchronous advantage actor-critic (Mnih et al., 2016), as one worker does it.

For each new trajectory, the worker draws minibatches from its recent steps, and pushes the gradient
of each to the parameter server. In plain A3C, the one minibatch is the trajectory itself.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from a3c_trainer.algorithms.base import Algorithm, Context, Loss
from a3c_trainer.algorithms.minibatches import Minibatch, MinibatchSampler
from a3c_trainer.algorithms.optimiser import Optimiser
from a3c_trainer.nn import diagnostics
from a3c_trainer.nn.distributions import Gaussian
from a3c_trainer.rl.novelty import ENOUGH_REWARDS, Novelty, telling_rewards
from a3c_trainer.rl.trajectory import Params, Trajectory
from a3c_trainer.settings.declarations import NoiseCorrelation
from a3c_trainer.settings.fields import setting
from a3c_trainer.system.tensorflow_setup import Array, Tensor, tf


class Scheduled(NamedTuple):
    """The coefficients that decay over a run, as they are now."""

    entropy_weight: np.float32
    clip_range: np.float32
    least_advantage: np.float32


class A3C(Algorithm):
    class Settings(Algorithm.Settings, frozen=True):
        gae_lambda: Annotated[
            float, setting("GAE's lambda. With 1, returns are plain n-step ones", 0, 1)
        ] = 0.92
        entropy_weight: Annotated[float, setting("Weight of the entropy bonus", 0)] = 0.02
        log_barrier: Annotated[
            float, setting("Weight of the log barrier, relative to that of the entropy bonus", 0)
        ] = 0.0
        value_weight: Annotated[float, setting("Weight of the squared value error", 0)] = 0.5
        ratio_clip: Annotated[float, setting("PPO's clip range. With 0, nothing is clipped", 0)] = (
            0.5
        )
        normalise_advantages: Annotated[
            bool, setting("Standardise the advantages in each batch")
        ] = True
        advantage_floor: Annotated[
            float, setting("How far below 0 an advantage may be at first. With 0, any distance", 0)
        ] = 0.0
        reuse: Annotated[float, setting("Number of times that a step is learned from", 1, 64)] = 6.0
        replay_steps: Annotated[int, setting("Steps in the replay, over all workers", 1, 10**6)] = (
            4096
        )
        priority: Annotated[float, setting("Exponent of the replay's priorities", 0, 1)] = 1.0
        batch_size: Annotated[int, setting("Steps in one gradient, roughly", 1, 10**6)] = 256
        novelty: Annotated[
            float, setting("Weight of the bonus for new observations, while rewards are rare", 0)
        ] = 0.0
        noise_correlation: NoiseCorrelation = 0.0

    defaults = {
        "any": {"cooldown": 0.5},
        "atari": {
            "frame_differences": False,  # They gained nothing over five games.
            # A worker's minibatch needs steps that lie far apart, but old steps teach little.
            "replay_steps": lambda workers: min(max(4096, 512 * workers), 16_384),
        },
        # Priorities overrate rare rewards, and outside Atari a reward may be a gamble.
        "image": {"priority": 0},
        # A larger network fits more noise, so its updates are gentler and cool more slowly.
        "long": {
            "frame_differences": True,
            "total_envs": 32,
            "gae_lambda": 0.8,
            "value_weight": 1,
            "ratio_clip": 0.3,
            "reuse": 3,
            "priority": 0,
            "learning_rate": 1.2e-3,
            "halving_updates": 15_000,
            "entropy_weight": 0.04,
        },
        "vector": {"priority": 0, "entropy_weight": 0.01, "ratio_clip": 0.2},
        # With normalised layers it learns steadily at a high rate, so that may last longer.
        "solo vector": {
            "activation": "relu",
            "layer_norm": True,
            "halving_updates": 4000,
            "gae_lambda": 0.88,
            "ratio_clip": 0.35,
            "reuse": 4,
            "optimism": 1,
            "novelty": 0.3,
        },
        # Convolutions cost more than the steps of a small game do.
        "solo planes": {
            "total_envs": 64,
            "reuse": 2,
            "gae_lambda": 0.65,
            "entropy_weight": 0.12,  # With less, a policy settles for its first success.
            "halving_updates": 15_000,
            "ratio_clip": 0.5,
            "value_weight": 0.25,
            "normalise": False,
        },
        # Fresh steps cost less than gradients do.
        "tiny": {"total_envs": 192, "reuse": 1.5, "batch_size": 1024},
        # Where a worker has few copies, its minibatches are of few episodes, and so are noisier.
        "costly": {
            "reuse": 16,
            "learning_rate": lambda workers: 2e-3 * min(max(2 / workers, 1 / 16), 1) ** 0.5,
        },
        "grid": {"entropy_weight": 0.03},  # Rewards tend to be rare there.
        # A partner's moves and what it hides make returns noisy, and good habits take long to form.
        "cooperative": {
            "total_envs": 64,
            "gamma": 0.95,  # With more, a game of short time limits is learned more slowly.
            "gae_lambda": 0.3,
            "advantage_floor": 1.5,
            "log_barrier": 1,
            "reuse": 2,
            "batch_size": 1024,
            "optimism": 0,
            "activation": "relu",
            "shared_body": True,
            "muon": True,
            "adam_beta1": 0.8,
            "learning_rate": 1e-2,
            "halving_updates": 3000,
            "weight_decay": 0.1,
        },
        "off belief": {"advantage_floor": 0},  # Or blind guesses would pay, and start a code.
        "cooperative state": {"central_critic": True},
        # Fresh steps cost less than gradients do. Plenty of them pay for a longer horizon, and
        # leave time to unlearn what the floor has taught.
        "batched game": {"total_envs": 512, "reuse": 1, "gamma": 0.98, "advantage_floor": 1.5},
        "competitive": {"entropy_weight": 0.5},  # A rival may lead it to any position.
        "continuous": {
            "entropy_weight": 0,  # A Gaussian's has no ceiling, so a bonus would widen it for ever.
            "optimism": 0,
            "noise_correlation": 0.9,
            "warmup_updates": 150,  # Or a cost of acting would quell the noise before it has paid.
        },
        "demonstrated": {"optimism": 0, "novelty": 0},  # They would draw it away from them.
        # It plays well from the start, so fewer and better used steps refine it sooner.
        "demonstrated control": {"total_envs": 8, "reuse": 16, "batch_size": 256},
        "classic": {
            "cooldown": 0,
            "gae_lambda": 1,
            "entropy_weight": 0.01,
            "value_weight": 0.25,
            "ratio_clip": 0,
            "normalise_advantages": False,
            "reuse": 1,
            "priority": 0,
            "batch_size": 10**6,
        },
    }

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.replay = MinibatchSampler(settings, context)
        self.replay_bytes = self.replay.nbytes
        self._novelty: Novelty | None = None

    @classmethod
    def advice(cls, rows: list[str]) -> list[str]:
        if {"continuous", "vector"} <= {*rows}:
            return ["With continuous actions, --algo sac needs fewer steps."]
        if "long" in rows:
            return ["It has the larger network of --preset long."]
        return ["For a run of an hour, give it as --max-seconds."] * ("atari" in rows)

    def unused_settings(self) -> dict[str, str]:
        unused = {} if self.settings.entropy_weight else {"log_barrier": "it has no bonus"}
        if not isinstance(self.distribution, Gaussian):
            unused["noise_correlation"] = "its actions are not a Box"
        if self.settings.reuse == 1:
            unused |= dict.fromkeys(["replay_steps", "priority"], "--reuse is 1")
        return unused

    def heads(self) -> dict[str, Any]:
        from a3c_trainer.model import linear

        heads, distribution = super().heads(), self.distribution
        if isinstance(distribution, Gaussian):
            heads["policy"] = linear(distribution.size, bias=distribution.first_outputs())
        return heads

    def before_rollout(self, params: Params) -> None:
        if isinstance(self.distribution, Gaussian):
            self.distribution.correlate(self.settings.noise_correlation, params.age)

    def learn(self, trajectory: Trajectory, optimiser: Optimiser) -> None:
        if self.settings.novelty:
            trajectory = self._with_bonus(trajectory, optimiser)
        for draw in self.replay.add(trajectory, self._late_decay(optimiser.params.age)):
            batch = self.replay.minibatch(draw)
            params = optimiser.pull()
            outputs = optimiser.step(batch, self.scheduled(params.age, optimiser.server.cooling))
            self.replay.revalue(draw, outputs["values"])

    def loss(self, params: Params, batch: Minibatch, scheduled: Scheduled) -> Loss:
        settings, distribution = self.settings, self.distribution
        outputs = self.network(params, batch.observations, batch.state, batch.is_first)
        per_unit = tf.math.reciprocal_no_nan(params.value_scale)  # The losses are in these units.
        returns, values = batch.returns * per_unit, outputs.values * per_unit

        # The critic moves towards the return.
        value_loss = tf.square(returns - values)

        # The actor makes an action more likely in proportion to how much better it turned out than
        # the critic expected. That is a target, so no gradient flows into it.
        advantages, deviation = returns - tf.stop_gradient(values), tf.ones([])
        if settings.normalise_advantages:
            advantages, deviation = standardised(advantages, batch.sample_weights)
        if settings.advantage_floor:
            # A new signal fails badly until a partner has learned it, so early on we are lenient.
            advantages = tf.maximum(advantages, scheduled.least_advantage)
        log_probs = distribution.log_prob(outputs.policy, batch.actions)
        if settings.ratio_clip:
            # Reused steps come from an older policy. PPO's objective (Schulman et al., 2017)
            # corrects for that, and stops pushing once a probability has moved far enough.
            ratio = tf.exp(tf.minimum(log_probs - batch.log_probs, 10.0))
            clipped = tf.clip_by_value(ratio, 1 - scheduled.clip_range, 1 + scheduled.clip_range)
            policy_loss = -tf.minimum(ratio * advantages, clipped * advantages)
        else:
            policy_loss = -log_probs * advantages

        # The entropy bonus keeps it exploring.
        bonus = entropy = distribution.entropy(outputs.policy)
        if settings.log_barrier:
            # Entropy cannot bring back an action whose probability is near 0. This can, and must
            # if the action pays only once a partner has learned to answer it.
            bonus -= settings.log_barrier * distribution.barrier(outputs.policy)

        # In the actor's units, the critic's gradient cannot drown it when rewards are rich.
        critic = settings.value_weight * value_loss / deviation
        total = policy_loss + critic - scheduled.entropy_weight * bonus
        logged = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
        means = {name: tf.reduce_mean(batch.sample_weights * x) for name, x in logged.items()}
        loss = tf.reduce_mean(batch.sample_weights * total)
        means |= diagnostics.of_critic(returns, values, batch.sample_weights)
        log_ratios = log_probs - batch.log_probs
        means |= diagnostics.of_policy(log_ratios, batch.sample_weights, scheduled.clip_range)
        return loss, {**means, "policy": outputs.policy, "values": outputs.values}

    def scheduled(self, age: float, cooling: float = 1.0) -> Scheduled:
        settings, decay, late = self.settings, self.context.decay(age), self._late_decay(age)
        return Scheduled(
            entropy_weight=np.float32(settings.entropy_weight) * (decay * cooling),
            clip_range=np.float32(settings.ratio_clip) * late,
            least_advantage=np.float32(-settings.advantage_floor) / (late * cooling),
        )

    def _with_bonus(self, trajectory: Trajectory, optimiser: Optimiser) -> Trajectory:
        context, rewarded = self.context, optimiser.state.get("rewarded", 0)
        if rewarded >= ENOUGH_REWARDS or not trajectory.valid.any():
            return trajectory
        optimiser.keep(rewarded=rewarded + context.num_workers * telling_rewards(trajectory))
        self._novelty = self._novelty or Novelty(context.layout, context.rng)
        left = (1 - rewarded / ENOUGH_REWARDS) * context.decay(optimiser.params.age) ** 2
        return self._novelty.added_to(trajectory, optimiser.params, self.settings.novelty * left)

    def _late_decay(self, age: float) -> float:
        """The clip range and the reuse stay whole until the learning rate is down to a third."""
        return min(1.0, 3 * self.context.decay(age))


def standardised(values: Tensor, sample_weights: Array) -> tuple[Tensor, Tensor]:
    """Shifted and scaled to a weighted mean of 0 and deviation of 1, and the old deviation."""
    shares = sample_weights / tf.maximum(tf.reduce_sum(sample_weights), 1e-6)
    mean = tf.reduce_sum(shares * values)
    deviation = tf.sqrt(tf.reduce_sum(shares * tf.square(values - mean)))
    deviation = tf.maximum(deviation, 0.1 * tf.abs(mean)) + 1e-6  # They may all be equal.
    return (values - mean) / deviation, deviation
