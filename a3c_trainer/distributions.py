"""A policy's distribution over actions, given the outputs of its head."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from a3c_trainer.rollout import Floats

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_LOG_STD_RANGE = (-5.0, 2.0)


class Categorical:
    """The outputs are logits."""

    def __init__(self, actions: int) -> None:
        self.size = actions

    def sample(self, outputs: Floats, rng: np.random.Generator) -> tuple[NDArray[Any], Floats]:
        """Actions and their log-probabilities. In NumPy, which is quicker on so few numbers."""
        actions = (outputs + rng.gumbel(size=outputs.shape)).argmax(axis=1)
        chosen = outputs[np.arange(len(actions)), actions]
        return actions.astype(np.int32), chosen - np.logaddexp.reduce(outputs, axis=1)

    def log_prob(self, outputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.log_softmax(outputs) * tf.one_hot(actions, self.size), -1)

    def entropy(self, outputs: tf.Tensor) -> tf.Tensor:
        log_probs = tf.nn.log_softmax(outputs)
        return -tf.reduce_sum(tf.exp(log_probs) * log_probs, -1)


class Gaussian:
    """The outputs are the means, then the logarithms of the standard deviations."""

    def __init__(self, dimensions: int) -> None:
        self.size = 2 * dimensions

    def sample(self, outputs: Floats, rng: np.random.Generator) -> tuple[NDArray[Any], Floats]:
        mean, log_std = np.split(outputs, 2, axis=1)
        log_std = log_std.clip(*_LOG_STD_RANGE)
        noise = rng.standard_normal(mean.shape, np.float32)
        log_probs = -(0.5 * noise**2 + log_std + _HALF_LOG_TWO_PI).sum(axis=1)
        return mean + noise * np.exp(log_std), log_probs

    def log_prob(self, outputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        mean, log_std = self._split(outputs)
        noise = (actions - mean) * tf.exp(-log_std)
        return -tf.reduce_sum(0.5 * noise**2 + log_std + _HALF_LOG_TWO_PI, -1)

    def entropy(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(0.5 + self._split(outputs)[1] + _HALF_LOG_TWO_PI, -1)

    def _split(self, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mean, log_std = tf.split(outputs, 2, axis=-1)
        return mean, tf.clip_by_value(log_std, *_LOG_STD_RANGE)


Distribution = Categorical | Gaussian


def distribution_for(actions: gym.Space[Any]) -> Distribution:
    kind = Categorical if isinstance(actions, gym.spaces.Discrete) else Gaussian
    return kind(gym.spaces.flatdim(actions))
