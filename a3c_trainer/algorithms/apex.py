"""Ape-X (Horgan et al., 2018): workers explore, each at its own rates, and fill one replay.

The learner draws from that by priority, and does n-step double Q-learning with a target network.
The network is A3C's, read as a duelling one: its policy's head gives the actions' advantages.
"""

import functools
from typing import Annotated, Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from a3c_trainer.algorithms.base import Algorithm, Context, Loss
from a3c_trainer.algorithms.optimiser import Optimiser
from a3c_trainer.errors import UsageError
from a3c_trainer.nn import diagnostics
from a3c_trainer.nn.compiled import Compiled
from a3c_trainer.nn.distributions import FORBIDDEN, Categorical
from a3c_trainer.rl.replay import Places, Transitions, TransitionSampler
from a3c_trainer.rl.returns import n_step_returns
from a3c_trainer.rl.trajectory import Arrays, Floats, Params, Trajectory
from a3c_trainer.settings.fields import setting
from a3c_trainer.system.tensorflow_setup import Array, Tensor, shape_of, tf

EXPLORATION_SPREAD = 7  # The paper's alpha.
EVALUATION_EPSILON = 0.001
IMITATION_MARGIN = 0.1  # In the units of the values.


class ApeX(Algorithm):
    class Settings(Algorithm.Settings, frozen=True):
        exploration: Annotated[float, setting("Highest chance of a random action", 0, 1)] = 0.4
        n_step: Annotated[int, setting("Rewards in a target, before it bootstraps", 1, 10**4)] = 8
        target_updates: Annotated[
            int, setting("Updates between copies to the target network", 1)
        ] = 100
        replay_start: Annotated[int, setting("Steps in the replay before learning begins", 1)] = (
            4000
        )
        reuse: Annotated[float, setting("Number of times that a step is learned from", 1, 64)] = 6.0
        replay_steps: Annotated[int, setting("Steps in the replay", 1, 10**6)] = 50_000
        priority: Annotated[float, setting("Exponent of the replay's priorities", 0, 1)] = 0.6
        batch_size: Annotated[int, setting("Steps in one gradient", 1, 10**6)] = 128

    has_learner = relabels_goals = True
    defaults = {
        "any": {"learning_rate": 5e-4, "halving_updates": 5000},
        "vector": {
            "reuse": 8,
            "batch_size": 256,
            "replay_steps": 200_000,
            "learning_rate": 2e-3,
            "n_step": 5,
            "target_updates": 50,
        },
        "goals": {"n_step": 1, "priority": 0, "hidden_size": 128},
        "demonstrated": {"imitation_fade": 20_000},
    }

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        if not isinstance(context.action_space, Discrete):
            raise UsageError(
                "--algo apex picks the best of a list of actions, so it needs Discrete, and this "
                "environment has continuous or combined ones: use a3c, impala or sac"
            )
        if context.is_recurrent:
            raise UsageError("--algo apex learns from single steps, so it has no --lstm")
        self.distribution = EpsilonGreedy(int(context.action_space.n), EVALUATION_EPSILON)
        if context.worker is not None:
            greed = greed_of(context.worker, context.num_envs, context.num_workers)
            self.distribution.epsilon = settings.exploration ** (1 + EXPLORATION_SPREAD * greed)
            self.scored = greed >= 0.5
        self.replay = TransitionSampler(
            settings.replay_steps,
            settings.rollout_length,
            settings.priority,
            context.layout,
            context.rng,
        )
        if context.goals:
            self.replay.relabel_with(context.goals, settings.gamma)
        self.replay_bytes, self.saved_steps = self.replay.nbytes, settings.replay_steps
        self._q_values, self._owed = Compiled(self.q_values), 0.0

    def annotate(self, trajectory: Trajectory, params: Params) -> Trajectory:
        """A worker computes the TD errors of its steps, so they enter with their priorities."""
        rows, envs, *shape = trajectory.observations.shape
        q = self._q_values(params, trajectory.observations.reshape(-1, *shape))
        q = q.reshape(rows, envs, -1)
        rewards, discounts, ends = self._n_step(trajectory)
        targets = rewards + discounts * np.take_along_axis(q.max(axis=2), ends, axis=0)
        errors = targets - np.take_along_axis(q[:-1], trajectory.actions[..., None], 2)[..., 0]
        # In the learner's units. Before its first update there are none, and each counts as one.
        errors = errors / params.value_scale if params.value_scale else np.ones_like(errors)
        return trajectory._replace(extras={**trajectory.extras, "td_errors": errors})

    def remember(self, trajectory: Trajectory) -> None:
        errors = trajectory.extras.pop("td_errors")
        self.replay.add(trajectory, *self._n_step(trajectory), errors)

    def learn(self, trajectory: Trajectory, optimiser: Optimiser) -> None:
        settings, replay = self.settings, self.replay
        self.remember(trajectory)
        if replay.added >= min(settings.replay_start, settings.replay_steps):
            self._owed += settings.reuse * (trajectory.valid.size / settings.batch_size)
        while self._owed >= 1:
            self._owed -= 1
            params = optimiser.pull()
            # The target network is the kept state. The first parameters have no value scale yet.
            copied_at = optimiser.state.get("version", 0)
            if not 0 < copied_at <= params.version < copied_at + settings.target_updates:
                optimiser.keep(**params._asdict())
            places, batch = replay.draw(settings.batch_size)
            target = Params(**optimiser.state)  # type: ignore[arg-type]
            optimiser.keep_up(batch, target, then=functools.partial(self._reprioritise, places))

    def loss(self, params: Params, batch: Transitions, target: Params) -> Loss:
        # Double Q-learning: one network picks the action, and the other says what it is worth.
        best = tf.argmax(self.q_values(params, batch.next_observations), axis=1)
        next_q = tf.gather(self.q_values(target, batch.next_observations), best, batch_dims=1)
        targets = tf.stop_gradient(batch.rewards + batch.discounts * next_q)
        q = self.q_values(params, batch.observations)
        taken = tf.reduce_sum(q * tf.one_hot(batch.actions, q.shape[1]), axis=1)
        errors = (targets - taken) * tf.math.reciprocal_no_nan(params.value_scale)
        loss = tf.reduce_mean(batch.sample_weights * tf.square(errors))
        outputs = {"value_loss": loss, "q_value": tf.reduce_mean(taken), "td_errors": errors}
        return loss, outputs | diagnostics.of_critic(targets, taken, batch.sample_weights)

    def imitation_loss(self, policy: Tensor, actions: Any) -> Tensor:
        """The advantages serve as logits, so sharp that a small lead is enough."""
        return -Categorical(self.distribution.size).log_prob(policy / IMITATION_MARGIN, actions)

    def q_values(self, params: Params, observations: Array) -> Tensor:
        """[N, actions]: the value, plus how much better than the average each action is."""
        outputs = self.network(params, observations[None])
        allowed = tf.cast(outputs.policy[0] > FORBIDDEN, tf.float32)
        own = outputs.policy[0] * allowed
        mean = tf.reduce_sum(own, 1, keepdims=True) / tf.reduce_sum(allowed, 1, keepdims=True)
        q = outputs.values[0, :, None] + params.value_scale * (own - mean)
        return tf.where(allowed > 0, q, -1e30)  # So that no target takes a forbidden action.

    def _reprioritise(self, places: Places, outputs: Arrays) -> None:
        self.replay.reprioritise(places, outputs["td_errors"])

    def _n_step(self, trajectory: Trajectory) -> tuple[Floats, Floats, NDArray[np.int32]]:
        discounts = self.settings.gamma * (1 - trajectory.terminated)
        return n_step_returns(trajectory.rewards, discounts, trajectory.valid, self.settings.n_step)


class EpsilonGreedy:
    """The action with the highest output, or now and then any that is allowed."""

    obeys_masks = True

    def __init__(self, actions: int, epsilon: Any) -> None:
        """`epsilon` is the chance of a random action: one, or one for each environment."""
        self.size, self.epsilon = actions, epsilon

    def sample(self, outputs: Floats, rng: np.random.Generator) -> tuple[NDArray[Any], Floats]:
        best, is_random = outputs.argmax(axis=1), rng.random(len(outputs)) < self.epsilon
        allowed = (outputs > FORBIDDEN).cumsum(axis=1)
        anything = (allowed > rng.integers(allowed[:, -1:])).argmax(axis=1)
        actions = np.where(is_random, anything, best)
        chances = self.epsilon / allowed[:, -1] + (1 - self.epsilon) * (actions == best)
        return actions.astype(np.int32), np.log(chances, dtype=np.float32)

    def probabilities(self, outputs: Floats) -> Floats:
        allowed, is_best = outputs > FORBIDDEN, np.eye(self.size)[outputs.argmax(axis=1)]
        anything = allowed / allowed.sum(axis=1, keepdims=True)
        return np.asarray(self.epsilon * anything + (1 - self.epsilon) * is_best, np.float32)

    def draw(self, outputs: Tensor, is_greedy: bool) -> Tensor:
        best = tf.argmax(outputs, axis=-1)
        if is_greedy:
            return best
        lots = tf.where(outputs > FORBIDDEN, tf.random.uniform(shape_of(outputs)), -1.0)
        anything = tf.argmax(lots, axis=-1)
        return tf.where(tf.random.uniform(shape_of(best)) < self.epsilon, anything, best)


def greed_of(worker: int, num_envs: int, num_workers: int) -> Floats:
    """For each of a worker's environments: 0 explores most, and 1 least.

    The run's first two take the ends, and each later one halves a gap: 1/2, 1/4, 3/4, 1/8 and so
    on. So any number of workers covers the range, and they can come and go.
    """
    if num_workers * num_envs == 1:
        return np.array([0.5], np.float32)
    numbers = range(worker * num_envs - 1, (worker + 1) * num_envs - 1)
    return np.array(
        [1 if n < 0 else int(f"{n:032b}"[::-1], 2) / 2**32 for n in numbers], np.float32
    )
