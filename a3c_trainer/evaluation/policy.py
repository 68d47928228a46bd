"""A trained agent, which acts on an environment's own observations."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from a3c_trainer import envs
from a3c_trainer.environments import spaces
from a3c_trainer.errors import UsageError
from a3c_trainer.evaluation import export
from a3c_trainer.logdir.checkpoint import Checkpoint
from a3c_trainer.model import Network
from a3c_trainer.nn.compiled import Compiled, compile_for
from a3c_trainer.ps.store import MISFIT, Store
from a3c_trainer.rl.trajectory import Weights
from a3c_trainer.settings.groups import Settings


class Policy:
    """It remembers the episode so far, so call `reset` whenever the environment is reset."""

    def __init__(self, settings: Settings, saved: Checkpoint | None = None) -> None:
        """Without a checkpoint, it must be given `weights` before it acts."""
        self._settings, self.env_id = settings, settings.env_id
        with self.make_env() as env:
            self._space = env.observation_space
            self._encode = envs.Encoder(env, settings)
            self._decode = spaces.Actions(env.action_space, settings)
            self.render_modes = list(env.metadata.get("render_modes", []))
        self._network = Network(self._encode.layout, self._decode.space, settings)
        shapes = {
            "weights": [list(array.shape) for array in self._network.initial],
            "observation": list(self._encode.layout.shape),
        }
        if saved and shapes != saved.state["shapes"]:
            raise UsageError(MISFIT)
        self.weights = Store.restore(saved, settings).published if saved else None
        self.steps: int = saved.state["steps"] if saved else 0  # Of training, behind the weights.
        self._graph: Compiled | None = None
        self._rng = np.random.default_rng()
        self.reset()
        if saved and settings.is_real_time:  # The first call is slow, and the game would not wait.
            self.act(self._space.sample())
            self.reset()

    def make_env(self, **kwargs: Any) -> envs.Env:
        """The environment that it was trained on. `kwargs` add to the run's `--env-kwargs`."""
        return envs.make_raw(self._settings, **kwargs)

    def reset(self, seed: int | None = None) -> None:
        """Forget the episode. A seed makes the sampled actions from here on repeatable."""
        self._is_first = True
        self._state = np.zeros((1, self._network.state_size), np.float32)
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])  # Apart from an environment of that seed.

    def act(self, observation: Any, greedy: bool = False) -> Any:
        """An action for `env.step`: sampled as in training, or the likeliest."""
        seen = self._encode(observation, self._is_first)
        self._is_first = False
        self._graph = self._graph or compile_for(self._forward, self.weights, seen, self._state)
        outputs, likeliest, self._state = self._graph(self.weights, seen, self._state)
        actions = likeliest if greedy else self._network.distribution.sample(outputs, self._rng)[0]
        return self._decode(actions[0])

    def export(self, directory: str | os.PathLike[str]) -> None:
        """Write a SavedModel that needs only TensorFlow."""
        assert self.weights
        module = export.Standalone(self._encode, self._network, self._decode, self.weights)
        export.save(module, self._space, Path(directory).expanduser())

    def _forward(self, weights: Weights, seen: tf.Tensor, state: tf.Tensor) -> list[tf.Tensor]:
        outputs, _, state = self._network(weights, seen[None, None], state, tf.ones([1, 1]))
        return [outputs[0], self._network.distribution.draw(outputs[0], is_greedy=True), state]
