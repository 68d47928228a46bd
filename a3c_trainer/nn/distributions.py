"""A policy's distribution over actions, given the outputs of its head."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatdim
from numpy.typing import NDArray

from a3c_trainer.environments.spaces import Space, choices_of, leaves_of
from a3c_trainer.rl.trajectory import Floats
from a3c_trainer.system.tensorflow_setup import Tensor, shape_of, tf

CERTAIN = 0.999
CORRELATED_UPDATES = 1000  # From then on, training samples its actions as a loaded policy does.
FORBIDDEN = -1e9  # The logit of an action that its mask does not allow.
NOISY_ELEMENTS = 3  # A new Gaussian has at most the variance of so many standard normals, in all.
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_LOG_STD_RANGE = (-5.0, 2.0)


class Categorical:
    """The outputs are logits."""

    obeys_masks = True

    def __init__(self, actions: int) -> None:
        self.size = actions

    def sample(self, outputs: Floats, rng: np.random.Generator) -> tuple[NDArray[Any], Floats]:
        """Actions and their log-probabilities. In NumPy, which is quicker on so few numbers."""
        actions = (outputs + rng.gumbel(size=outputs.shape)).argmax(axis=1)
        chosen = outputs[np.arange(len(actions)), actions]
        return actions.astype(np.int32), chosen - np.logaddexp.reduce(outputs, axis=1)

    def probabilities(self, outputs: Floats) -> Floats:
        """One for each output."""
        return np.asarray(np.exp(outputs - np.logaddexp.reduce(outputs, axis=-1, keepdims=True)))

    def saturation(self, outputs: Floats) -> float:
        """The share of these decisions that leave next to nothing to chance."""
        likeliest = outputs.max(axis=-1) - np.logaddexp.reduce(outputs, axis=-1)
        return float(np.mean(likeliest > math.log(CERTAIN)))

    def draw(self, outputs: Tensor, is_greedy: bool) -> Tensor:
        """As `sample`, but inside a graph; or else the likeliest actions."""
        if not is_greedy:
            outputs -= tf.math.log(-tf.math.log(tf.random.uniform(shape_of(outputs), 1e-30)))
        return tf.argmax(outputs, axis=-1)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return tf.reduce_sum(tf.nn.log_softmax(outputs) * tf.one_hot(actions, self.size), -1)

    def entropy(self, outputs: Tensor) -> Tensor:
        log_probs = tf.nn.log_softmax(outputs)
        return -tf.reduce_sum(tf.exp(log_probs) * log_probs, -1)

    def barrier(self, outputs: Tensor) -> Tensor:
        """The mean of -log p over the allowed actions. It has no ceiling as any p nears 0."""
        allowed = tf.cast(outputs > FORBIDDEN / 2, tf.float32)
        total = tf.reduce_sum(allowed * tf.nn.log_softmax(outputs), -1)
        return -total / tf.maximum(tf.reduce_sum(allowed, -1), 1)


class MultiCategorical:
    """Independent choices. Each has as many logits as the widest, and its spare ones are masked."""

    obeys_masks = True

    def __init__(self, counts: NDArray[np.int64]) -> None:
        self._one = Categorical(int(counts.max()))
        self._mask = np.where(np.arange(self._one.size) < counts[:, None], 0, np.float32(FORBIDDEN))
        self.size = self._mask.size

    def sample(self, outputs: Floats, rng: np.random.Generator) -> tuple[NDArray[Any], Floats]:
        logits = outputs.reshape(-1, *self._mask.shape) + self._mask
        actions, log_probs = self._one.sample(logits.reshape(-1, self._one.size), rng)
        return actions.reshape(len(outputs), -1), log_probs.reshape(len(outputs), -1).sum(axis=1)

    def probabilities(self, outputs: Floats) -> Floats:
        logits = outputs.reshape(-1, *self._mask.shape) + self._mask
        return self._one.probabilities(logits).reshape(outputs.shape)

    def saturation(self, outputs: Floats) -> float:
        return self._one.saturation(outputs.reshape(-1, *self._mask.shape) + self._mask)

    def draw(self, outputs: Tensor, is_greedy: bool) -> Tensor:
        return self._one.draw(self._logits(outputs), is_greedy)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return tf.reduce_sum(self._one.log_prob(self._logits(outputs), actions), -1)

    def entropy(self, outputs: Tensor) -> Tensor:
        return tf.reduce_sum(self._one.entropy(self._logits(outputs)), -1)

    def barrier(self, outputs: Tensor) -> Tensor:
        return tf.reduce_sum(self._one.barrier(self._logits(outputs)), -1)

    def _logits(self, outputs: Tensor) -> Tensor:
        return tf.reshape(outputs, [*outputs.shape[:-1], *self._mask.shape]) + self._mask


class Gaussian:
    """The outputs are the means, then the logarithms of the standard deviations."""

    def __init__(self, dimensions: int) -> None:
        self.size = 2 * dimensions
        self.correlation = 0.0  # Of each row's noise, from one `sample` to the next.
        self._noise: Floats | None = None

    def correlate(self, first: float, age: float) -> None:
        """Independent noise cancels out, and so never reaches what takes a long push one way."""
        self.correlation = first * max(0.0, 1 - age / CORRELATED_UPDATES)

    def first_outputs(self) -> Floats:
        """With many elements each gets less noise, or no step would show what any of them did."""
        dimensions = self.size // 2
        log_std = 0.5 * math.log(min(1, NOISY_ELEMENTS / dimensions))
        return np.repeat(np.array([0, log_std], np.float32), dimensions)

    def sample(self, outputs: Floats, rng: np.random.Generator) -> tuple[NDArray[Any], Floats]:
        mean, log_std = outputs[:, : self.size // 2], outputs[:, self.size // 2 :]
        log_std = log_std.clip(*_LOG_STD_RANGE)
        noise = rng.standard_normal(mean.shape, np.float32)
        if self.correlation and self._noise is not None:  # It stays standard normal.
            noise = self.correlation * self._noise + math.sqrt(1 - self.correlation**2) * noise
        self._noise = noise
        log_probs = -(0.5 * noise**2 + log_std + _HALF_LOG_TWO_PI).sum(axis=1)
        return mean + noise * np.exp(log_std), log_probs

    def saturation(self, outputs: Floats) -> float:
        """Outside its range, a deviation gets no gradient that could bring it back."""
        log_std = outputs[:, self.size // 2 :]
        return float(np.mean(log_std != log_std.clip(*_LOG_STD_RANGE)))

    def draw(self, outputs: Tensor, is_greedy: bool) -> Tensor:
        mean, log_std = self.split(outputs)
        return mean if is_greedy else mean + tf.random.normal(mean.shape) * tf.exp(log_std)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        mean, log_std = self.split(outputs)
        noise = (actions - mean) * tf.exp(-log_std)
        return -tf.reduce_sum(0.5 * noise**2 + log_std + _HALF_LOG_TWO_PI, -1)

    def entropy(self, outputs: Tensor) -> Tensor:
        return tf.reduce_sum(0.5 + self.split(outputs)[1] + _HALF_LOG_TWO_PI, -1)

    def barrier(self, outputs: Tensor) -> Tensor:
        """Only choices have one."""
        return tf.zeros(outputs.shape[:-1])

    def split(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = tf.split(outputs, 2, axis=-1)
        return mean, tf.clip_by_value(log_std, *_LOG_STD_RANGE)


class Joint:
    """Independent parts, for a Tuple or a Dict. Outputs and actions are theirs, side by side."""

    obeys_masks = True

    def __init__(self, spaces: list[Space]) -> None:
        self._parts: list[Any] = [distribution_for(space) for space in spaces]
        self._sizes = [part.size for part in self._parts]
        self._widths = [math.prod(space.shape or ()) for space in spaces]
        self.size = sum(self._sizes)

    def sample(self, outputs: Floats, rng: np.random.Generator) -> tuple[NDArray[Any], Floats]:
        each = [part.sample(x, rng) for part, x in self._with(outputs)]
        actions = np.column_stack([actions for actions, _ in each]).astype(np.float32)
        return actions, np.sum([log_probs for _, log_probs in each], axis=0)

    def probabilities(self, outputs: Floats) -> Floats:
        """A Gaussian's outputs get 0."""
        parts = self._with(outputs)
        return np.hstack([getattr(part, "probabilities", np.zeros_like)(x) for part, x in parts])

    def saturation(self, outputs: Floats) -> float:
        return float(min(part.saturation(x) for part, x in self._with(outputs)))

    def draw(self, outputs: Tensor, is_greedy: bool) -> Tensor:
        each = [tf.cast(part.draw(x, is_greedy), tf.float32) for part, x in self._with(outputs)]
        return tf.concat([tf.reshape(x, [*outputs.shape[:-1], -1]) for x in each], -1)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        total = tf.zeros(outputs.shape[:-1])
        for (part, x), taken in zip(
            self._with(outputs), tf.split(actions, self._widths, -1), strict=True
        ):
            taken = taken if isinstance(part, Gaussian) else tf.cast(taken, tf.int32)
            total += part.log_prob(
                x, tf.squeeze(taken, -1) if isinstance(part, Categorical) else taken
            )
        return total

    def entropy(self, outputs: Tensor) -> Tensor:
        """Of the choices, if there are any: a bonus would widen a Gaussian for ever."""
        each = [(isinstance(part, Gaussian), part.entropy(x)) for part, x in self._with(outputs)]
        of_choices = [x for is_gaussian, x in each if not is_gaussian]
        return tf.reduce_sum(of_choices or [x for _, x in each], 0)

    def barrier(self, outputs: Tensor) -> Tensor:
        return tf.reduce_sum([part.barrier(x) for part, x in self._with(outputs)], 0)

    def _with(self, outputs: Any) -> list[tuple[Any, Any]]:
        ends = np.cumsum(self._sizes)
        return [
            (p, outputs[..., end - p.size : end]) for p, end in zip(self._parts, ends, strict=True)
        ]


Distribution = Categorical | MultiCategorical | Gaussian | Joint


def distribution_for(actions: Space) -> Distribution:
    if isinstance(actions, Discrete):
        return Categorical(int(actions.n))
    if isinstance(actions, MultiDiscrete | MultiBinary):
        return MultiCategorical(choices_of(actions))
    if isinstance(actions, Dict | Tuple):
        return Joint([leaf for _, leaf in leaves_of(actions)])
    return Gaussian(flatdim(actions))
