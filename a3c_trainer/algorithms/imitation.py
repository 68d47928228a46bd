"""`--demonstrations`: first learn only to copy them, and then let that pull fade beside rewards."""

import itertools
import time
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.algorithms.base import Algorithm
from a3c_trainer.environments.demonstrations import Demonstration, Demonstrations
from a3c_trainer.environments.encoder import Encoder
from a3c_trainer.nn.compiled import Compiled
from a3c_trainer.rl.trajectory import Arrays, Floats, Params
from a3c_trainer.settings.groups import Settings
from a3c_trainer.system.tensorflow_setup import Tensor, tf

if TYPE_CHECKING:
    from a3c_trainer.algorithms.optimiser import Optimiser

BATCH_STEPS = 256
POOL_STEPS, POOL_BYTES = 100_000, 2**26  # Of a larger dataset, so much is in memory at once.
POOL_REUSE = 8  # Draws of a step, on average, before another takes its place.
ACTION_NOISE = 0.1  # On the targets of a Box, or a policy would learn to explore no more.


class Shown(NamedTuple):
    """N pieces of L steps, each array [L, N, ...]. L is 1, unless the network has a memory."""

    observations: NDArray[Any]
    actions: NDArray[Any]
    returns: Floats
    valid: Floats


class Pool:
    """Pieces of episodes. New ones take random places, which shuffles a dataset of any size."""

    def __init__(self, source: Demonstrations, algorithm: Algorithm) -> None:
        context, settings = algorithm.context, algorithm.settings
        self._source, self._rng, self._gamma = source, context.rng, settings.gamma
        self._length = settings.rollout_length if context.is_recurrent else 1
        self._episodes = source.shuffled(self._rng)
        room, parts, size = min(POOL_STEPS, POOL_BYTES // context.layout.nbytes), [], 0
        self._is_whole, self._owed = True, 0.0
        for episode in self._episodes:
            parts.append(self._pieces(episode))
            if (size := size + parts[-1]["valid"].size) > room:
                self._is_whole = False
                break
        self.arrays = {name: np.concatenate([x[name] for x in parts]) for name in parts[0]}

    def draw(self) -> Shown:
        size = len(self.arrays["valid"])
        self._owed += 0 if self._is_whole else BATCH_STEPS / POOL_REUSE
        while self._owed > 0:
            if not (episode := next(self._episodes, None)):
                self._episodes = self._source.shuffled(self._rng)
                continue
            self._owed -= len(episode.rewards)
            pieces = self._pieces(episode)
            places = self._rng.integers(size, size=len(pieces["valid"]))
            for name, array in self.arrays.items():
                array[places] = pieces[name]
        chosen = self._rng.integers(size, size=max(8, BATCH_STEPS // self._length))
        shown = Shown(*(self.arrays[name][chosen].swapaxes(0, 1) for name in Shown._fields))
        if (is_continuous := self._source.encoder.decode.is_continuous).any():
            noise = self._rng.normal(0, ACTION_NOISE, shown.actions.shape) * is_continuous
            shown = shown._replace(actions=(shown.actions + noise).astype(np.float32))
        return shown

    def _pieces(self, episode: Demonstration) -> Arrays:
        """Each array is [pieces, L, ...]."""
        rewards, gamma = episode.rewards, self._gamma
        sums = itertools.accumulate(rewards[::-1].tolist(), lambda later, now: now + gamma * later)
        returns = np.array([*sums][::-1])
        if not episode.is_terminal and gamma < 1:  # It would have gone on much as it ended.
            tail = rewards[len(rewards) // 2 :].mean() / (1 - gamma)
            returns = returns + tail * gamma ** np.arange(len(rewards), 0, -1)
        ends = np.zeros_like(rewards)
        ends[-1] = episode.is_terminal
        arrays = {
            "observations": episode.observations,
            "actions": episode.actions,
            "returns": returns.astype(np.float32),
            "valid": np.ones_like(rewards),
            "outcomes": np.stack([rewards, ends], 1),
        }
        return {name: self._cut(array) for name, array in arrays.items()}

    def _cut(self, array: NDArray[Any]) -> NDArray[Any]:
        padding = [(0, -len(array) % self._length)] + [(0, 0)] * (array.ndim - 1)
        return np.pad(array, padding).reshape(-1, self._length, *array.shape[1:])


class Imitation:
    def __init__(self, algorithm: Algorithm, settings: Settings, encoder: Encoder) -> None:
        self._algorithm, self._settings = algorithm, settings.imitation
        place = str(self._settings.demonstrations)
        self._pool = Pool(Demonstrations(place, encoder, settings.env), algorithm)
        self._gradient = Compiled(self._differentiate)

    def imitate(self, optimiser: "Optimiser") -> None:
        """And nothing else, for as long as that is due."""
        server, arrays = optimiser.server, self._pool.arrays
        if optimiser.params.age < self._settings.imitation_updates:
            steps = np.flatnonzero(arrays["valid"])[:: 1 + arrays["observations"].nbytes // 2**22]
            seen = (arrays[name] for name in ("observations", "outcomes"))
            server.count_demonstrated(*(x.reshape(-1, *x.shape[2:])[steps] for x in seen))
        while (params := optimiser.pull()).age < self._settings.imitation_updates:
            gradient, loss = self._gradient(params, self._pool.draw(), np.float32(1))
            server.push(gradient, {"model/imitation_loss": float(loss)})

    def guide(self, params: Params) -> tuple[Floats, float] | None:
        if not (weight := self._settings.weight_at(params.age)):
            return None
        gradient, loss = self._gradient(params, self._pool.draw(), np.float32(0))
        return weight * gradient, loss

    def _differentiate(self, params: Params, shown: Shown, value_weight: Tensor) -> list[Tensor]:
        algorithm = self._algorithm
        with tf.GradientTape() as tape:
            tape.watch(flat := cast(Tensor, params.flat))
            outputs = algorithm.network(
                params, shown.observations, None, tf.zeros(shown.valid.shape)
            )
            loss = tf.reduce_mean(
                shown.valid * algorithm.imitation_loss(outputs.policy, shown.actions)
            )
            # A critic that starts from nothing would rate the demonstrated actions at random.
            errors = tf.math.divide_no_nan(outputs.values - shown.returns, params.value_scale)
            total = loss + value_weight * tf.reduce_mean(shown.valid * tf.square(errors))
            total *= algorithm.settings.rollout_length  # As every loss is.
        return [cast(Tensor, tape.gradient(total, flat)), loss]


def begin(
    algorithm: Algorithm, optimiser: "Optimiser", settings: Settings, encoder: Encoder
) -> None:
    """Once the pull has faded, a run no longer needs its dataset."""
    if settings.imitation.demonstrations and settings.imitation.weight_at(optimiser.params.age):
        imitation = Imitation(algorithm, settings, encoder)
        imitation.imitate(optimiser)
        optimiser.guide = imitation.guide


def wait_for_the_learner(optimiser: "Optimiser", updates: int) -> None:
    """Or a worker would play, and score, a policy that is not yet trained."""
    while optimiser.pull().age < updates:
        time.sleep(0.05)
