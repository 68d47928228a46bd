"""A trained agent, which acts on an environment's own observations."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from a3c_trainer import envs
from a3c_trainer.algorithms import registry
from a3c_trainer.environments.spaces import Env
from a3c_trainer.errors import UsageError
from a3c_trainer.evaluation import export
from a3c_trainer.logdir.checkpoint import Checkpoint
from a3c_trainer.nn.compiled import Compiled
from a3c_trainer.ps.store import MISFIT, Store
from a3c_trainer.rl.trajectory import Params
from a3c_trainer.settings.groups import Settings


class Policy:
    """It remembers the episode so far, so call `reset` whenever the environment is reset."""

    def __init__(self, settings: Settings, saved: Checkpoint | None = None) -> None:
        """Without a checkpoint, it must be given `params` before it acts."""
        self._settings, self.env_id = settings.env, settings.env.env_id
        self._rng = np.random.default_rng()
        with self.make_env() as raw:
            self._env = env = envs.Preprocessed(raw, settings.env)
            self.render_modes = list(env.metadata.get("render_modes", []))
        self._algorithm = registry.build(settings, env, self._rng)
        self._graph, self.params = Compiled(self._forward), None
        self.steps: int = saved.state["steps"] if saved else 0  # Of training, behind the weights.
        self.reset()
        if not saved:
            return
        weights = self._algorithm.network.weights.shapes
        if saved.state["shapes"] != {"weights": weights, "observation": list(env.layout.shape)}:
            raise UsageError(MISFIT)
        self.params = Store.restore(saved, settings.optimiser, settings.learning).published
        if settings.env.is_real_time:  # The first call is slow, and the game would not wait.
            self.act(env.observation_space.sample())
            self.reset()

    def make_env(self, **kwargs: Any) -> Env:
        """The environment that it was trained on. `kwargs` add to the run's `--env-kwargs`."""
        return envs.make(self._settings, **kwargs)

    def reset(self, seed: int | None = None) -> None:
        """Forget the episode. A seed makes the sampled actions from here on repeatable."""
        self._is_first = True
        self._state = np.zeros((1, self._algorithm.network.state_size), np.float32)
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])  # Apart from an environment of that seed.

    def act(self, observation: Any, greedy: bool = False) -> Any:
        """An action for `env.step`: sampled as in training, or the likeliest."""
        seen = self._env.encode(observation, self._is_first)
        self._is_first = False
        outputs, likeliest, self._state = self._graph(self.params, seen, self._state)
        sample = self._algorithm.distribution.sample
        actions = likeliest if greedy else sample(outputs, self._rng)[0]
        return self._env.decode(actions[0])

    def export(self, directory: str | os.PathLike[str]) -> None:
        """Write a SavedModel that needs only TensorFlow."""
        assert self.params
        export.save(self._env, self._algorithm, self.params, Path(directory).expanduser())

    def _forward(self, params: Params, seen: tf.Tensor, state: tf.Tensor) -> list[tf.Tensor]:
        outputs = self._algorithm.network(params, seen[None, None], state)
        likeliest = self._algorithm.distribution.draw(outputs.policy[0], is_greedy=True)
        return [outputs.policy[0], likeliest, outputs.state]
