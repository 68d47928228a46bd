"""Soft actor-critic (Haarnoja et al., 2018): workers explore and fill one replay, and the learner
draws from it.

Two critics learn the return of an action, plus the policy's entropy from then on. The policy moves
towards the actions that they rate best. A temperature weighs the entropy, and is learned so as to
hold that near a target.

As in CrossQ (Bhatt et al., 2024), batch normalisation takes the place of target networks. The
critics also predict how the observation changes, which gives them more to learn from a step.
"""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from a3c_trainer.algorithms.base import Algorithm, Context, Loss
from a3c_trainer.algorithms.optimiser import Optimiser
from a3c_trainer.errors import UsageError
from a3c_trainer.nn import diagnostics
from a3c_trainer.nn.distributions import Gaussian
from a3c_trainer.rl.replay import TransitionSampler
from a3c_trainer.rl.returns import n_step_returns
from a3c_trainer.rl.trajectory import Floats, Params, Trajectory
from a3c_trainer.settings.declarations import NoiseCorrelation
from a3c_trainer.settings.fields import setting
from a3c_trainer.system.tensorflow_setup import Tensor, tf

if TYPE_CHECKING:
    from a3c_trainer.model import Outputs

FIRST_TEMPERATURE = 0.01  # In the units of the values.
DRAWN_TOGETHER = 16  # Batches. One large draw costs little more than a small one.
# Convolutions cost more to learn from, and their observations more to keep.
SEEING = {"critic_features": True, "reuse": 32, "replay_steps": 100_000}


class Batch(NamedTuple):
    """Steps from the replay. Its `Transitions` says what the first five are."""

    observations: Floats
    actions: Floats
    rewards: Floats
    discounts: Floats
    next_observations: Floats
    changes: Floats  # Of the observation in one step, standardised.


class Noise(NamedTuple):
    """Standard normal, for the actions that the loss draws."""

    now: Floats  # [M, size], for the M steps that train the policy
    later: Floats  # [N, size], for the targets


class SAC(Algorithm):
    class Settings(Algorithm.Settings, frozen=True):
        n_step: Annotated[int, setting("Rewards in a target, before it bootstraps", 1, 10**4)] = 2
        critic_size: Annotated[
            int, setting("Units of each of a critic's layers", 1, 4096, fixed=True)
        ] = 128
        target_entropy: Annotated[
            float, setting("Entropy to aim for, for each element of an action", -20, 0.69)
        ] = -1.0
        replay_start: Annotated[int, setting("Steps in the replay before learning begins", 1)] = (
            1000
        )
        reuse: Annotated[float, setting("Number of times that a step is learned from", 1, 4096)] = (
            96.0
        )
        replay_steps: Annotated[int, setting("Steps in the replay", 1, 10**6)] = 10**6
        batch_size: Annotated[int, setting("Steps in one gradient", 1, 10**6)] = 128
        recency: Annotated[
            float, setting("Preference for new steps in the replay. With 1, there is none", 1, 100)
        ] = 3.0
        dynamics_weight: Annotated[
            float, setting("Weight of the critics' predictions of the next observation", 0, 1000)
        ] = 1.0
        short_updates: Annotated[
            int, setting("Updates for which only the openings of long episodes are learned from", 0)
        ] = 10_000
        noise_correlation: NoiseCorrelation = 0.0
        critic_features: Annotated[
            bool,
            setting("Give the critics the network's features, and not the observation", fixed=True),
        ] = False

    has_learner = relabels_goals = True
    acts_ahead = False  # The learner sets the pace, so that would only make the policy staler.
    defaults = {
        "any": {
            "fine_actions": True,
            "total_envs": 4,
            "rollout_length": 8,
            "hidden_size": 128,
            "activation": "relu",
            "layer_norm": True,
            "learning_rate": 1e-3,
            "warmup_updates": 20,
            "halving_updates": 100_000,
            "optimism": 0,
            "adam_beta1": 0.5,
            "adam_beta2": 0.999,
            "max_grad_norm": 1e6,
        },
        # On larger tasks, a gradient of old steps is worth more than what fresh steps cost.
        "cheap and small": {
            "total_envs": 8,
            "reuse": 16,
            "hidden_size": 64,
            "critic_size": 64,
            "learning_rate": 3e-3,
            "short_updates": 0,
        },
        "costly": {"short_updates": 0},
        **dict.fromkeys(["image", "atari", "planes"], SEEING),
        "goals": {
            "n_step": 1,
            "recency": 1,
            "reuse": 32,
            "short_updates": 0,
            "target_entropy": 0,  # Until it has moved anything, the critics give it no way to go.
            "dynamics_weight": 0.1,
            "learning_rate": 2e-3,
        },
        "demonstrated": {"short_updates": 0, "imitation_fade": 20_000},
    }

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        space = context.action_space
        if not (isinstance(space, Box) and (np.abs([space.low, space.high]) < 1e30).all()):
            raise UsageError(
                f"--algo sac needs actions that are a Box with both bounds, and these are "
                f"{space!r:.80}: use a3c or impala"
            )
        if context.is_recurrent:
            raise UsageError("--algo sac learns from single steps, so it has no --lstm")
        self._size, layout = math.prod(space.shape), context.layout
        self.distribution = SquashedGaussian(self._size)
        self.replay = TransitionSampler(
            settings.replay_steps, settings.rollout_length, 0, layout, context.rng
        )
        if context.goals:
            self.replay.relabel_with(context.goals, settings.gamma)
        self.replay_bytes = self.replay.nbytes
        # The numbers whose changes the critics predict: beside convolutions, only the vector's.
        self._predicted = range(layout.cells.stop * settings.critic_features, layout.size)
        self.saved_steps, self._owed = settings.replay_steps, 0.0
        self.is_wary = False  # Whether any step has ended in a terminal state: see `verdict`.

    def heads(self) -> dict[str, Any]:
        from a3c_trainer.nn.critics import Scalar, TwinCritics, policy_head

        settings, size = self.settings, self.distribution.size
        observed = None if settings.critic_features else self.context.layout.size
        return {
            "critics": TwinCritics(
                observed, self._size, len(self._predicted), settings.critic_size
            ),
            "policy": policy_head(settings.critic_size, size) if settings.critic_features else size,
            "heat": Scalar(math.log(FIRST_TEMPERATURE)),
        }

    def before_rollout(self, params: Params) -> None:
        """A body that has fallen over may lie there for the rest of a long episode. If such steps
        fill the first replay, it learns to get along on its back, and never learns to run.
        """
        context, settings = self.context, self.settings
        has_copies = context.num_workers * context.num_envs >= 4  # One of them is for the score.
        self.wants_openings = has_copies and params.age < settings.short_updates
        self.distribution.gaussian.correlate(settings.noise_correlation, params.age)

    def remember(self, trajectory: Trajectory) -> None:
        """A time limit does not end a return, so its last observation is bootstrapped from."""
        discounts, n = self.settings.gamma * (1 - trajectory.terminated), self.settings.n_step
        sums = n_step_returns(trajectory.rewards, discounts, trajectory.valid, n)
        self.replay.add(trajectory, *sums, errors=np.ones_like(discounts))
        self.is_wary |= bool(trajectory.terminated.any())

    def learn(self, trajectory: Trajectory, optimiser: Optimiser) -> None:
        settings = self.settings
        self.remember(trajectory)
        if self.replay.added >= min(settings.replay_start, settings.replay_steps):
            self._owed += settings.reuse * trajectory.valid.sum() / settings.batch_size
        while count := min(int(self._owed), DRAWN_TOGETHER):
            self._owed -= count
            for batch, noise in self.draw(count):
                optimiser.start_step(batch, noise, self.is_wary)

    def draw(self, batches: int) -> Iterator[tuple[Batch, Noise]]:
        size, rng = self.settings.batch_size, self.context.rng
        (times, slots), drawn = self.replay.draw(batches * size, self.settings.recency)
        reached = drawn.next_observations
        if self.settings.n_step > 1:
            reached = self.replay.steps.observations(times + 1, slots)
        now, later = (
            self.context.layout.unpack(x).reshape(len(x), -1)[:, self._predicted.start :]
            for x in (drawn.observations, reached)
        )
        changes = np.subtract(later, now, dtype=np.float32)
        changes = (changes - changes.mean(axis=0)) / (changes.std(axis=0) + 1e-6)
        columns = [*(getattr(drawn, name) for name in Batch._fields[:-1]), changes]
        for first in range(batches):
            # The policy needs fewer steps than the critics, and each costs it as much.
            shapes = [(count, self._size) for count in (math.ceil(size / 2), size)]
            noise = Noise(*(rng.standard_normal(shape, np.float32) for shape in shapes))
            yield Batch(*(column[first::batches] for column in columns)), noise

    def loss(self, params: Params, batch: Batch, noise: Noise, is_wary: Tensor) -> Loss:
        network, distribution = self.network, self.distribution
        frozen = params._replace(flat=tf.stop_gradient(params.flat))
        log_temperature = network.head(params, "heat", tf.zeros([1]))
        temperature = tf.stop_gradient(tf.exp(log_temperature))

        # The critics move towards the rewards, plus the soft value of where those led.
        later = network(frozen, batch.next_observations[None])
        actions, log_probs = distribution.reparameterised(later.policy[0], noise.later)
        inputs = self._seen(network(params, batch.observations[None]))
        # One batch holds both, so that a value and its target are normalised alike.
        pairs = tf.concat([inputs, self._seen(later)], 0), tf.concat([batch.actions, actions], 0)
        both, predicted, *moments = self.q_values(params, *pairs)
        q, next_q = tf.split(both, 2, axis=1)
        soft_values = verdict(next_q, is_wary) - temperature * log_probs
        centred = batch.rewards - (1 - batch.discounts) * params.value_offset
        rewards = tf.math.divide_no_nan(centred, params.value_scale)
        targets = tf.stop_gradient(rewards + batch.discounts * soft_values)
        value_loss = tf.reduce_mean(tf.square(targets - q))
        errors = tf.split(predicted, 2, axis=1)[0] - batch.changes
        dynamics_loss = tf.reduce_mean(tf.square(errors)) if self._predicted else tf.zeros([])
        critic_loss = value_loss + self.settings.dynamics_weight * dynamics_loss

        # The policy climbs the critics' slope, which must not move the critics.
        step = batch.observations.shape[0] // noise.now.shape[0]
        inputs = tf.stop_gradient(inputs[::step][: noise.now.shape[0]])
        if self.settings.critic_features:  # Only the critics train those (Yarats et al., 2019).
            policy = network.head(params, "policy", inputs)
        else:
            seen = batch.observations[None, ::step][:, : noise.now.shape[0]]
            policy = network(params, seen).policy[0]
        actions, log_probs = distribution.reparameterised(policy, noise.now)
        rated = self.q_values(frozen, inputs, actions, *map(tf.stop_gradient, moments))[0]
        policy_loss = tf.reduce_mean(temperature * log_probs - verdict(rated, is_wary))

        # The temperature falls while the entropy is above its target, and rises while it is below.
        entropy = -tf.reduce_mean(log_probs)
        target = self.settings.target_entropy * self._size - self.context.log_stretch
        surplus = tf.stop_gradient(entropy) - target
        outputs = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
        outputs |= {"dynamics_loss": dynamics_loss, "temperature": temperature}
        outputs["q_value"] = params.value_offset[0] + params.value_scale[0] * tf.reduce_mean(q)
        outputs |= diagnostics.of_critic(targets, q[0], tf.ones_like(targets))
        return critic_loss + policy_loss + log_temperature * surplus, outputs | {"targets": targets}

    def q_values(self, params: Params, inputs: Tensor, actions: Tensor, *moments: Tensor) -> Any:
        """[2, N], in the units of the value normalisation, then predictions and moments."""
        return self.network.head(params, "critics", [tf.concat([inputs, actions], 1), *moments])

    def _seen(self, outputs: "Outputs") -> Tensor:
        """What the critics take of each observation."""
        return (outputs.features if self.settings.critic_features else outputs.inputs)[0]


def verdict(q: Tensor, is_wary: Tensor) -> Tensor:
    """Of the two critics. The lower one guards against a fall that ends the episode, but where
    there is none it only slows learning. SimbaV2 (Lee et al., 2025) draws the same line.
    """
    return tf.where(is_wary, tf.reduce_min(q, axis=0), tf.reduce_mean(q, axis=0))


class SquashedGaussian:
    """tanh of a Gaussian, so that every action is between -1 and 1."""

    def __init__(self, dimensions: int) -> None:
        self.gaussian = Gaussian(dimensions)
        self.size = self.gaussian.size

    def sample(self, outputs: Floats, rng: np.random.Generator) -> tuple[NDArray[Any], Floats]:
        raw, log_probs = self.gaussian.sample(outputs, rng)
        log_slopes = 2 * (math.log(2) - np.logaddexp(raw, -raw))
        return np.tanh(raw), log_probs - log_slopes.sum(axis=1)

    def draw(self, outputs: Tensor, is_greedy: bool) -> Tensor:
        return tf.tanh(self.gaussian.draw(outputs, is_greedy))

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """Up to a term that no output changes."""
        return self.gaussian.log_prob(outputs, tf.atanh(tf.clip_by_value(actions, -0.99, 0.99)))

    def reparameterised(self, outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Actions and their log-probabilities, as functions of the outputs."""
        mean, log_std = self.gaussian.split(outputs)
        raw = mean + noise * tf.exp(log_std)
        # This is log(1 - tanh^2), in a form that stays finite far out.
        log_slopes = 2 * (math.log(2) - raw - tf.nn.softplus(-2 * raw))
        return tf.tanh(raw), self.gaussian.log_prob(outputs, raw) - tf.reduce_sum(log_slopes, -1)
