"""A policy as a SavedModel: preprocessing, network and actions, all in TensorFlow's own ops.

Each function here is the twin of one in envs.py or spaces.py, and tests hold the two together.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from a3c_trainer import envs
from a3c_trainer.algorithms.base import Algorithm
from a3c_trainer.environments import spaces
from a3c_trainer.errors import UsageError
from a3c_trainer.rl.trajectory import Params


def save(env: envs.Preprocessed, algorithm: Algorithm, params: Params, directory: Path) -> None:
    """The state is one vector: 0 until an episode has begun, then the memory, then the frames."""
    sizes = [1, algorithm.network.state_size, *map(math.prod, env.layout.images)]
    specs = [_spec_of(env.observation_space), tf.TensorSpec([sum(sizes)], name="state")]

    def traced(is_greedy: bool) -> Any:
        def act(observation: Any, state: tf.Tensor) -> dict[str, tf.Tensor]:
            has_begun, memory, *stacks = tf.split(state, sizes)
            images = zip(env.encode.images, stacks, strict=True)
            stacks = [_stacked(frames, observation, stack, has_begun) for frames, stack in images]
            seen = tf.concat([*stacks, *(_flat(p, observation) for p in env.encode.others)], 0)
            constants = tf.nest.map_structure(tf.constant, params)
            outputs = algorithm.network(constants, seen[None, None], memory[None])
            action = algorithm.distribution.draw(outputs.policy[0, 0], is_greedy)
            return {
                "action": _decoded(action, env.decode),
                "value": outputs.values[0, 0],
                "state": tf.concat([[1.0], outputs.state[0], *stacks], 0),
            }

        return tf.function(act, input_signature=specs, autograph=False)

    module = tf.Module()
    module.initial_state = tf.function(lambda: tf.zeros([sum(sizes)]), [], autograph=False)
    module.sample, module.greedy = traced(is_greedy=False), traced(is_greedy=True)
    signatures = {"serving_default": module.sample, "greedy": module.greedy}
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if any(directory.iterdir()) and not (directory / "saved_model.pb").exists():
            raise UsageError(f"{directory} holds other files: choose a new directory")
        tf.saved_model.save(module, str(directory), signatures)
    except (OSError, tf.errors.OpError) as error:
        raise UsageError(f"cannot write to {directory}: {error}") from None


def _spec_of(space: spaces.Space) -> Any:
    if isinstance(space, Dict):
        return {key: _spec_of(member) for key, member in space.spaces.items()}
    if isinstance(space, Tuple):
        return tuple(map(_spec_of, space.spaces))
    if not isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
        raise UsageError(f"observations of {space!r:.80} cannot be exported")
    return tf.TensorSpec(space.shape, space.dtype)


def _flat(part: spaces.Part, observation: Any) -> tf.Tensor:
    space, value = part.space, tf.reshape(part.of(observation), [-1])
    if not isinstance(space, Discrete | MultiDiscrete):
        return tf.cast(value, tf.float32)
    chosen = tf.cast(value, tf.int64) - np.ravel(space.start)
    return tf.concat([tf.one_hot(chosen[i], n) for i, n in enumerate(spaces.choices_of(space))], 0)


def _stacked(
    frames: envs.Frames, observation: Any, stack: tf.Tensor, has_begun: tf.Tensor
) -> tf.Tensor:
    x = (tf.cast(frames.part.of(observation), tf.float64) - frames.black) * frames.gain
    x = tf.cast(tf.clip_by_value(tf.round(x), 0, 255), tf.float32)
    x = tf.reshape(tf.transpose(x, frames.part.picture_axes), frames.part.picture_shape)[
        frames.rows
    ]
    for size in frames.sizes:
        x = tf.floor(tf.image.resize(x, size, "area") + 0.5)
    if frames.colours == 1:
        x = tf.round(tf.reduce_mean(x, axis=2))
    newest = tf.reshape(x, [-1, 1])
    older = tf.where(has_begun > 0, tf.reshape(stack, [newest.shape[0], -1])[:, 1:], newest)
    return tf.reshape(tf.concat([older, newest], 1), [-1])


def _decoded(action: tf.Tensor, actions: spaces.Actions) -> tf.Tensor:
    space = actions.space
    action = tf.cast(tf.reshape(action, space.shape), tf.float64)
    action = action * np.float64(actions.reach) + np.float64(actions.centre)
    if isinstance(space, Box):
        action = tf.clip_by_value(action, space.low.astype(float), space.high.astype(float))
    is_whole = not tf.as_dtype(space.dtype).is_floating
    return tf.cast(tf.round(action) if is_whole else action, space.dtype)
