"""Asynchronous advantage actor-critic (Mnih et al., 2016), as one worker does it.

A runner thread acts and fills a queue with rollouts. For each, the main thread pulls the global
weights, computes a gradient, and pushes it to the parameter server, which applies it.
"""

import contextlib
import queue
import threading
from typing import NamedTuple, NoReturn

import numpy as np
import tensorflow as tf

from a3c_trainer.environments.vector import Batch
from a3c_trainer.model import Network
from a3c_trainer.nn.compiled import Compiled, compile_for
from a3c_trainer.nn.distributions import Distribution
from a3c_trainer.ps.client import Client
from a3c_trainer.rl.recent import Minibatch, Replay
from a3c_trainer.rl.trajectory import Floats, Rollout, Sequences, Weights
from a3c_trainer.settings.groups import Cooling, Settings

LOSS_TAGS = ("model/policy_loss", "model/value_loss", "model/entropy")


class Runner(threading.Thread):
    """Acts with its own copy of the weights. It cannot be built without global ones."""

    def __init__(
        self,
        envs: Batch,
        network: Network,
        weights: Weights,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(name="runner", daemon=True)
        self.weights = weights  # The main thread replaces these; we take them up between steps.
        self.rollouts = queue.Queue[Rollout](maxsize=1)  # Longer would only make them staler.
        self._envs, self._network, self._rng = envs, network, rng
        self._length, self._is_real_time = settings.rollout_length, settings.is_real_time
        self._state = np.zeros((len(envs.observations), network.state_size), np.float32)
        self._act = compile_for(self._forward, weights, envs.observations, self._state)

    def run(self) -> None:
        while True:
            rollout = self.roll_out()
            if self._is_real_time:  # The environment will not wait for the learner, so nor do we.
                with contextlib.suppress(queue.Empty):
                    rollout = rollout.in_place_of(self.rollouts.get_nowait())
            self.rollouts.put(rollout)

    def roll_out(self) -> Rollout:
        version, first_state = self.weights.version, self._state
        observations, values, steps = [self._envs.observations], [], []
        for _ in range(self._length):
            outputs, value, state = self._act(self.weights, observations[-1], self._state)
            actions, log_probs = self._network.distribution.sample(outputs, self._rng)
            outcome = self._envs.step(actions)
            self._state = np.where(outcome.acted[:, None], state, 0)  # A reset clears the memory.
            observations.append(self._envs.observations)
            values.append(value)
            steps.append((actions, log_probs, *outcome))
        _, bootstrap, _ = self._act(self.weights, observations[-1], self._state)
        values.append(bootstrap)
        fields = [np.stack(field) for field in (observations, values, *zip(*steps, strict=True))]
        sequences = Sequences._make([*fields, first_state[None]])
        return Rollout(sequences, version, self._envs.take_episodes())

    def _forward(
        self, weights: Weights, observations: tf.Tensor, state: tf.Tensor
    ) -> list[tf.Tensor]:
        remembers = tf.ones([1, state.shape[0]])
        outputs, values, state = self._network(weights, observations[None], state, remembers)
        return [outputs[0], values[0], state]


class Losses(NamedTuple):
    """Each is that of an average step."""

    total: tf.Tensor
    policy_loss: tf.Tensor
    value_loss: tf.Tensor
    entropy: tf.Tensor


def losses_of(
    batch: Minibatch,
    policy: Distribution,
    outputs: tf.Tensor,
    values: tf.Tensor,
    settings: Settings,
    cooling: Cooling,
) -> Losses:
    """`outputs` are the policy's, [L, N, size], and `values` is [L, N]."""
    # The critic moves towards the return.
    value_loss = tf.square(batch.returns - values)

    # The actor makes an action more likely in proportion to how much better it turned out than
    # the critic expected. That is a target, so no gradient flows into it.
    advantages = batch.returns - tf.stop_gradient(values)
    deviation = 1.0
    if settings.normalise_advantages:
        advantages, deviation = standardised(advantages, batch.weights)
    log_probs = policy.log_prob(outputs, batch.actions)
    if settings.ratio_clip:
        # Reused steps come from an older policy. PPO's objective (Schulman et al., 2017) corrects
        # for that, and stops pushing once an action's probability has moved far enough.
        ratio = tf.exp(tf.minimum(log_probs - batch.log_probs, 10.0))
        reach = settings.ratio_clip * cooling.boldness
        clipped = tf.clip_by_value(ratio, 1 - reach, 1 + reach)
        policy_loss = -tf.minimum(ratio * advantages, clipped * advantages)
    else:
        policy_loss = -log_probs * advantages

    # The entropy bonus keeps it exploring.
    entropy = policy.entropy(outputs)
    # In the same units as the actor's, the critic's gradient cannot drown it when rewards are rich.
    critic = settings.value_weight * value_loss / deviation
    total = policy_loss + critic - settings.entropy_weight * cooling.heat * entropy
    losses = total, policy_loss, value_loss, entropy
    return Losses(*(tf.reduce_mean(batch.weights * loss) for loss in losses))


def standardised(values: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Shifted and scaled to a weighted mean of 0 and deviation of 1, and the old deviation."""
    shares = weights / tf.maximum(tf.reduce_sum(weights), 1e-6)
    mean = tf.reduce_sum(shares * values)
    deviation = tf.sqrt(tf.reduce_sum(shares * tf.square(values - mean)))
    deviation = tf.maximum(deviation, 0.1 * tf.abs(mean)) + 1e-6  # They may all be equal.
    return (values - mean) / deviation, deviation


class Learner:
    """Turns minibatches into gradients."""

    def __init__(self, network: Network, settings: Settings) -> None:
        self._network, self._settings = network, settings
        self._graph: Compiled | None = None

    def gradient(
        self, weights: Weights, batch: Minibatch
    ) -> tuple[Floats, dict[str, float], Floats]:
        """The gradient as one flat array, the losses, and the values that these weights give."""
        inputs = weights, batch, self._settings.cooling(weights.version)
        self._graph = self._graph or compile_for(self._differentiate, *inputs)
        gradient, losses, values = self._graph(*inputs)
        return gradient, dict(zip(LOSS_TAGS, losses[1:].tolist(), strict=True)), values

    def _differentiate(
        self, weights: Weights, batch: Minibatch, cooling: Cooling
    ) -> list[tf.Tensor]:
        network, settings = self._network, self._settings
        with tf.GradientTape() as tape:
            tape.watch(weights.flat)
            outputs, values, _ = network(weights, batch.observations, batch.state, batch.remembers)
            # In the critic's units, whose scale is 0 until the server has seen some rewards.
            per_unit = tf.math.reciprocal_no_nan(weights.value_scale)
            batch = batch._replace(returns=batch.returns * per_unit)
            policy = network.distribution
            losses = losses_of(batch, policy, outputs, values * per_unit, settings, cooling)
            loss = losses.total * settings.rollout_length  # The paper sums over a rollout.
        return [tape.gradient(loss, weights.flat), tf.stack(losses), values]


def train(envs: Batch, server: Client, settings: Settings, rng: np.random.Generator) -> NoReturn:
    network = Network(envs.layout, envs.action_space, settings)
    learner = Learner(network, settings)
    replay = Replay(settings, rng.spawn(1)[0])

    # The global weights come first, and only then is there a runner to act.
    weights = server.join(network.initial, envs.layout.shape)
    runner = Runner(envs, network, weights, settings, rng)
    is_serial = settings.mode == "serial"  # Then this thread does the acting too.
    if not is_serial:
        runner.start()

    while True:
        rollout = runner.roll_out() if is_serial else runner.rollouts.get()
        if rollout.dropped_steps:
            replay.mark_gap()
        draws = replay.add(rollout.sequences, settings.cooling(weights.version).boldness)
        for i, draw in enumerate(draws):
            batch = replay.minibatch(draw)
            # Pull at the last moment: a gradient is worth less with every update that it misses.
            runner.weights = weights = server.pull()
            gradient, losses, values = learner.gradient(weights, batch)
            server.push(gradient, losses, fresh=rollout if i == 0 else None)
            replay.revalue(draw, values)
