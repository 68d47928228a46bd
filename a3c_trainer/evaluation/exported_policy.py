"""A policy in TensorFlow's own ops, from the observation to the action, for export.

Each function here mirrors one in envs.py, spaces.py or actions.py.
"""

import math
from typing import Any

import cv2
import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from a3c_trainer import envs
from a3c_trainer.algorithms.base import Algorithm
from a3c_trainer.environments import actions, atari, spaces
from a3c_trainer.errors import UsageError
from a3c_trainer.evaluation.inputs import Inputs
from a3c_trainer.rl.trajectory import Params


class ExportedPolicy:
    """Its state is one vector: 0 until an episode has begun, then the memory, then the frames."""

    def __init__(
        self, env: envs.Preprocessed, inputs: Inputs, algorithm: Algorithm, params: Params
    ) -> None:
        self._env, self.inputs, self._algorithm, self._params = env, inputs, algorithm, params
        self._sizes = [1, algorithm.network.state_size, *map(math.prod, env.layout.images)]
        self.masks = masks = env.encode.masks
        self.takes_mask = bool(masks and masks.source != "observation")  # As an input of its own.
        self.state_spec = tf.TensorSpec([sum(self._sizes)], name="state")
        self.mask_spec = tf.TensorSpec([masks.length if masks else 0], tf.bool, name="mask")
        used = [frames.part for frames in env.encode.images] + env.encode.others
        paths = {part.path for part in used}
        if masks and not self.takes_mask:
            paths |= {p for p, _ in spaces.leaves_of(env.observation_space) if p[0] == actions.MASK}
        self.observation_spec = _spec_of(inputs.space, paths)
        self.example_action = env.decode(np.zeros(sum(env.decode.sizes)))
        self.has_nested_actions = isinstance(self.example_action, dict | tuple)

    def act(self, observation: Any, state: tf.Tensor, mask: Any, greedy: list[bool]) -> list[Any]:
        """An action for each of `greedy`, the value, and the next state."""
        encode, distribution = self._env.encode, self._algorithm.distribution
        if normaliser := self.inputs.normaliser:
            running = normaliser.obs_rms
            centred = tf.cast(observation, tf.float64) - np.float64(running.mean)
            observation = centred / np.sqrt(np.float64(running.var) + normaliser.epsilon)
        has_begun, memory, *stacks = tf.split(state, self._sizes)
        images = zip(encode.images, stacks, strict=True)
        stacks = [_stacked(frames, observation, stack, has_begun) for frames, stack in images]
        seen = [*stacks, *(_flat(part, observation) for part in encode.others)]
        if self.masks:
            seen.append(
                _allowed(self.masks, mask if self.takes_mask else observation[actions.MASK])
            )
        constants = tf.nest.map_structure(tf.constant, self._params)
        outputs = self._algorithm.network(constants, tf.concat(seen, 0)[None, None], memory[None])
        drawn = [distribution.draw(outputs.policy[0, 0], is_greedy) for is_greedy in greedy]
        state = tf.concat([[1.0], outputs.state[0], *stacks], 0)
        return [*(_decoded(x, self._env.decode) for x in drawn), outputs.values[0, 0], state]


def _spec_of(space: spaces.Space, used: set[spaces.Path], path: spaces.Path = ()) -> Any:
    """A Dict has only the entries that are used. In a Tuple, None stands for any other."""
    if not any(one[: len(path)] == path for one in used):
        return None
    if isinstance(space, Dict):
        specs = {key: _spec_of(member, used, (*path, key)) for key, member in space.spaces.items()}
        return {key: spec for key, spec in specs.items() if spec is not None}
    if isinstance(space, Tuple):
        return tuple(_spec_of(member, used, (*path, n)) for n, member in enumerate(space.spaces))
    if not isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
        raise UsageError(f"observations of {space!r:.80} cannot be exported")
    return tf.TensorSpec(space.shape, space.dtype)


def _flat(part: spaces.Part, observation: Any) -> tf.Tensor:
    space, value = part.space, tf.reshape(part.of(observation), [-1])
    if part.bits:
        shifted = tf.floor(tf.cast(value, tf.float32)[:, None] / 2.0 ** np.arange(part.bits))
        return tf.reshape(shifted - 2 * tf.floor(shifted / 2), [-1])
    if not isinstance(space, Discrete | MultiDiscrete):
        return tf.cast(value, tf.float32)
    chosen = tf.cast(value, tf.int64) - np.ravel(space.start)
    return tf.concat([tf.one_hot(chosen[i], n) for i, n in enumerate(spaces.choices_of(space))], 0)


def _allowed(masks: actions.Masks, mask: Any) -> tf.Tensor:
    places = np.float32(masks.places.ravel())
    if mask is None:
        return tf.constant(places)
    flat = tf.concat([tf.cast(tf.reshape(x, [-1]), tf.float32) for x in tf.nest.flatten(mask)], 0)
    return tf.gather(flat, masks.places.cumsum() - 1) * places


def _stacked(
    frames: envs.Frames, observation: Any, stack: tf.Tensor, has_begun: tf.Tensor
) -> tf.Tensor:
    x = (tf.cast(frames.part.of(observation), tf.float64) - frames.black) * frames.gain
    x = tf.clip_by_value(tf.cast(tf.round(x), tf.float32), 0, 255)
    x = tf.reshape(tf.transpose(x, frames.part.picture_axes), frames.part.picture_shape)
    x = x[frames.rows]
    if frames.is_greyed:
        x = tf.round(tf.reduce_sum(x * atari.GREY, axis=2, keepdims=True))
    x = tf.transpose(x, [2, 0, 1])
    for height, width in frames.sizes:
        rows, columns = _resizing(x.shape[1:], (height, width))
        is_halving = (x.shape[1], x.shape[2]) == (2 * height, 2 * width)
        x = tf.matmul(tf.matmul(rows, x), columns)
        x = tf.floor(x + 0.5) if is_halving else tf.round(x)  # As OpenCV breaks ties.
    x = tf.transpose(x, [1, 2, 0])
    if frames.colours == 1:
        x = tf.round(tf.reduce_mean(x, axis=2))
    newest = tf.reshape(x, [-1, 1])
    older = tf.reshape(stack, [newest.shape[0], -1])[:, 1:]
    older = has_begun * older + (1 - has_begun) * newest
    return tf.reshape(tf.concat([older, newest], 1), [-1])


def _resizing(old: Any, new: tuple[int, int]) -> tuple[Any, Any]:
    """OpenCV's weights, as a matrix for each side. ONNX has no resize that averages areas."""
    # If either side grows, OpenCV treats both in another way, so the other side must grow here too.
    more = 1 + (new[0] > old[0] or new[1] > old[1])

    def weights(before: int, after: int) -> Any:
        units = np.eye(before, dtype=np.float32)[..., None]
        each = [cv2.resize(x, (more, after), interpolation=cv2.INTER_AREA)[:, 0] for x in units]
        return np.array(each)

    return weights(old[0], new[0]).T, weights(old[1], new[1])


def _decoded(action: tf.Tensor, decode: actions.Actions) -> Any:
    pieces = tf.split(tf.reshape(tf.cast(action, tf.float64), [-1]), decode.sizes)
    leaves = [_scaled(piece, part) for piece, part in zip(pieces, decode.parts, strict=True)]
    return actions.nested(decode.space, leaves)


def _scaled(action: tf.Tensor, part: actions.Scaled) -> tf.Tensor:
    space = part.space
    action = tf.reshape(action, space.shape) * np.float64(part.reach) + np.float64(part.centre)
    if np.any(part.is_wide):  # ONNX has sinh only in single precision.
        grown = tf.exp(tf.minimum(tf.maximum(action, -actions.MAX_LOG), actions.MAX_LOG))
        action = tf.where(part.is_wide, (grown - 1 / grown) / 2, action)
    if isinstance(space, Box):
        action = tf.minimum(tf.maximum(action, space.low.astype(float)), space.high.astype(float))
    is_whole = not tf.as_dtype(space.dtype).is_floating
    return tf.cast(tf.round(action) if is_whole else action, space.dtype)
