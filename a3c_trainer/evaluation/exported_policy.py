"""A policy in TensorFlow's own ops, from the observation to the action, for export.

Each function here mirrors one in environments/.
"""

from typing import Any, cast

import cv2
import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from a3c_trainer.algorithms.base import Algorithm
from a3c_trainer.environments import actions, atari, spaces
from a3c_trainer.environments.encoder import Encoder
from a3c_trainer.environments.frames import Frames
from a3c_trainer.environments.masks import Masks
from a3c_trainer.errors import UsageError
from a3c_trainer.evaluation.inputs import Inputs
from a3c_trainer.rl.trajectory import Params
from a3c_trainer.system.tensorflow_setup import shape_of


class ExportedPolicy:
    """Its state is one vector: 0 until an episode has begun, then the memory, then the frames.

    In a role of several agents, it ends with the agent's seat. That counts from 1, and 0 is none.
    """

    def __init__(
        self, encoder: Encoder, inputs: Inputs, algorithm: Algorithm, params: Params
    ) -> None:
        self._encoder, self.inputs, self._algorithm, self._params = (
            encoder,
            inputs,
            algorithm,
            params,
        )
        layout, self.masks = encoder.layout, encoder.masks
        self._is_stacked = bool(layout.images) or layout.depth > 1
        self._sizes = [1, algorithm.network.state_size, layout.stacked * self._is_stacked]
        self.has_seats = bool(layout.seats)
        self._sizes.append(int(self.has_seats))
        masks = self.masks
        self.takes_mask = bool(masks and masks.source != "observation")  # As an input of its own.
        self.state_spec = tf.TensorSpec([sum(self._sizes)], name="state")
        self.mask_spec = tf.TensorSpec([masks.length if masks else 0], tf.bool, name="mask")
        paths = {part.path for part in encoder.parts}
        leaves = dict(spaces.leaves_of(inputs.space))
        if masks and not self.takes_mask:
            paths |= {path for path in leaves if path[0] == masks.name}
        specs = {path: _spec_of(leaves[path]) for path in paths}
        self.observation_spec = spaces.nested(inputs.space, specs)
        self.example_action = encoder.decode(np.zeros((1, sum(encoder.decode.sizes))))
        self.has_nested_actions = isinstance(self.example_action, dict | tuple)

    def act(self, observation: Any, state: tf.Tensor, mask: Any, greedy: list[bool]) -> list[Any]:
        """An action for each of `greedy`, the value, and the next state."""
        encoder, distribution = self._encoder, self._algorithm.distribution
        if normaliser := self.inputs.normaliser:
            running = normaliser.obs_rms
            centred = tf.cast(observation, tf.float64) - np.float64(running.mean)
            observation = centred / np.sqrt(np.float64(running.var) + normaliser.epsilon)
        has_begun, memory, stack, seat = tf.split(state, self._sizes)
        pixels = [_shrunk(frames, observation) for frames in encoder.images]
        seen = [_flat(part, observation) for part in encoder.others]
        stacks = []
        if self._is_stacked:
            stacks = [_stacked(tf.concat(pixels or seen, 0), stack, has_begun)]
            seen = stacks + seen * bool(pixels)
        if size := encoder.layout.state:
            seen.append(tf.zeros(size))
        if self.has_seats:
            seen.append(tf.cast(tf.equal(seat, 1.0 + np.arange(encoder.layout.seats)), tf.float32))
        if self.masks:
            seen.append(
                _allowed(self.masks, mask if self.takes_mask else observation[self.masks.name])
            )
        constants = tf.nest.map_structure(tf.constant, self._params)
        outputs = self._algorithm.network(constants, tf.concat(seen, 0)[None, None], memory[None])
        drawn = [distribution.draw(outputs.policy[0, 0], is_greedy) for is_greedy in greedy]
        state = tf.concat([[1.0], outputs.state[0], *stacks, *[seat] * self.has_seats], 0)
        value = tf.zeros([]) if self._algorithm.network.needs_game_state else outputs.values[0, 0]
        return [*(_decoded(x, encoder.decode) for x in drawn), value, state]


def _spec_of(space: spaces.Space) -> tf.TensorSpec:
    if not isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
        raise UsageError(f"observations of {space!r:.80} cannot be exported")
    return tf.TensorSpec(space.shape or (), space.dtype)


def _flat(part: spaces.Part, observation: Any) -> tf.Tensor:
    space, value = part.space, tf.convert_to_tensor(part.of(observation))
    if part.is_planes:
        value = tf.transpose(tf.cast(value, tf.float32), part.axes)
    value = tf.reshape(value, [-1])
    if part.bits:
        shifted = tf.floor(tf.cast(value, tf.float32)[:, None] / 2.0 ** np.arange(part.bits))
        return tf.reshape(shifted - 2 * tf.floor(shifted / 2), [-1])
    if not isinstance(space, Discrete | MultiDiscrete):
        return tf.cast(value, tf.float32)
    chosen = tf.cast(value, tf.int64) - np.ravel(space.start)
    ones = [tf.one_hot(chosen[i], n) for i, n in enumerate(spaces.choices_of(space))]
    joined: tf.Tensor = tf.concat(ones, 0)
    return joined


def _allowed(masks: Masks, mask: Any) -> tf.Tensor:
    """Its entries are numbered from 2 and passed through `masks`, which shows where each goes."""
    entries, sources = [tf.ones(2)], np.ones(masks.size, int)

    def numbered(piece: tf.Tensor) -> Any:
        first = sum(shape_of(x)[0] for x in entries)
        entries.append(tf.cast(tf.reshape(piece, [-1]), tf.float32))
        return first + np.arange(shape_of(entries[-1])[0])

    if mask is not None:
        sources[masks.slots] = masks.flat(tf.nest.map_structure(numbered, mask))
    return cast(tf.Tensor, tf.gather(tf.concat(entries, 0), sources))


def _stacked(frame: tf.Tensor, stack: tf.Tensor, has_begun: tf.Tensor) -> tf.Tensor:
    newest = frame[:, None]
    older = tf.reshape(stack, [newest.shape[0], -1])[:, 1:]
    older = has_begun * older + (1 - has_begun) * newest
    return tf.reshape(tf.concat([older, newest], 1), [-1])


def _shrunk(frames: Frames, observation: Any) -> tf.Tensor:
    x = (tf.cast(frames.part.of(observation), tf.float64) - frames.black) * frames.gain
    x = tf.clip_by_value(tf.cast(tf.round(x), tf.float32), 0, 255)
    x = tf.reshape(tf.transpose(x, frames.part.axes), frames.part.picture_shape)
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
    return tf.reshape(x, [-1])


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
    each = zip(decode.parts.items(), pieces, strict=True)
    return spaces.nested(decode.space, {path: _scaled(piece, part) for (path, part), piece in each})


def _scaled(action: tf.Tensor, part: actions.Scaled) -> tf.Tensor:
    space = part.space
    action = tf.reshape(action, space.shape or ()) * np.float64(part.reach) + np.float64(
        part.centre
    )
    if np.any(part.is_wide):  # ONNX has sinh only in single precision.
        grown = tf.exp(tf.minimum(tf.maximum(action, -actions.MAX_LOG), actions.MAX_LOG))
        action = tf.where(part.is_wide, (grown - 1 / grown) / 2, action)
    if isinstance(space, Box):
        action = tf.minimum(tf.maximum(action, space.low.astype(float)), space.high.astype(float))
    is_whole = not tf.as_dtype(space.dtype).is_floating
    return tf.cast(tf.round(action) if is_whole else action, space.dtype)
