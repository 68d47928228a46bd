"""A trained agent, which acts on an environment's own observations."""

import contextlib
import copy
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

from a3c_trainer import envs
from a3c_trainer.algorithms import registry
from a3c_trainer.environments.multi_agent import MultiAgentAdapter
from a3c_trainer.environments.spaces import Env, Space, is_usable, leaves_of
from a3c_trainer.environments.statistics import Statistics
from a3c_trainer.errors import UsageError
from a3c_trainer.evaluation import export as exporting
from a3c_trainer.evaluation.exported_policy import ExportedPolicy
from a3c_trainer.evaluation.inputs import Inputs
from a3c_trainer.logdir.checkpoint import Checkpoint
from a3c_trainer.nn.compiled import Compiled
from a3c_trainer.ps.store import MISFIT, Store
from a3c_trainer.rl.trajectory import Arrays, Floats, Params
from a3c_trainer.settings.groups import Environment, Settings
from a3c_trainer.settings.playing import Playing
from a3c_trainer.system.seeding import seeded


class Policy:
    """It remembers the episode so far, so call `reset` whenever the environment is reset."""

    def __init__(self, settings: Settings, saved: Checkpoint | None = None) -> None:
        """Without a checkpoint, it must be given `params` before it acts."""
        self._settings, self.env_id = settings.env, settings.env.env_id
        self._rng = np.random.default_rng()
        with envs.make(settings.env) as raw:
            self._env = env = envs.Preprocessed(raw, settings.env)
            self.render_modes = list(env.metadata.get("render_modes", []))
        self._algorithm = registry.build(settings, env.spaces, self._rng)
        self._graph, self.params = Compiled(self._forward), None
        self.steps: int = saved.state["steps"] if saved else 0  # Of training, behind the weights.
        self._statistics: Arrays = {}  # Of its wrappers.
        self._longest = saved.longest_episode if saved else 0
        self.reset()
        if not saved:
            return
        weights = self._algorithm.network.weights.shapes
        if saved.state["shapes"] != {"weights": weights, "observation": list(env.layout.shape)}:
            raise UsageError(MISFIT)
        store = Store.restore(saved, settings.optimiser, settings.learning)
        self.params, self._statistics = store.published, store.statistics
        if settings.env.is_real_time:  # The first call is slow, and the game would not wait.
            self._decide(env.observation_space.sample(), False, None)
            self.reset()

    def make_env(self, **kwargs: Any) -> Any:
        """The environment that it was trained on. `kwargs` add to the run's `--env-kwargs`."""
        env = self._make(self._settings, **kwargs)
        return env.unwrapped.game if isinstance(env.unwrapped, MultiAgentAdapter) else env

    def reset(self, seed: int | None = None) -> None:
        """Forget the episode. A seed makes the sampled actions from here on repeatable."""
        self._memories: dict[Any, Floats] = {}  # Of each agent that has acted.
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])  # Apart from an environment of that seed.

    def act(
        self, observation: Any, greedy: bool = False, *, mask: Any = None, agent: Any = None
    ) -> Any:
        """An action for `env.step`: sampled as in training, or the likeliest.

        `mask` is the environment's action mask, unless that is part of the observation. In a game
        of several, each `agent` has a memory of its own.
        """
        remembers = self._algorithm.network.state_size or self._env.layout.images
        if agent is None and remembers and self._env.kind.has_several_agents:
            raise UsageError("this policy has a memory for each agent, so give `act` the agent")
        if mask is None and self._settings.mask_source == "observation":
            mask = self._env.mask_of(observation, None)
        elif mask is None and self._settings.mask_source:
            warnings.warn("it was trained with action masks, so give `act` a mask", stacklevel=2)
        return self._decide(observation, greedy, mask, agent)[0]

    def export(self, directory: str | os.PathLike[str]) -> str:
        """Write a SavedModel that needs only TensorFlow, or a .onnx file for onnxruntime.

        Returns a sentence on the observation that it takes, which the file records too.
        """
        assert self.params
        Statistics.restored(self._env, self._statistics)
        inputs = Inputs(self._env, self._settings, self._statistics)
        exported = ExportedPolicy(self._env, inputs, self._algorithm, self.params)
        exporting.save(exported, Path(directory).expanduser(), self._demonstration)
        return inputs.sentence

    def _make(self, settings: Environment, **kwargs: Any) -> Env:
        env = envs.make(settings, **kwargs)
        Statistics.restored(env, self._statistics).freeze()
        return env

    def _make_env_for(self, how: Playing, **kwargs: Any) -> Env:
        settings = how.conditions(self._settings)
        with seeded(how.seed):  # Its constructor may seed the global generators.
            env = self._make(settings, **kwargs)
        try:
            self._require_fit(env, settings.env_id)
        except UsageError:
            env.close()
            raise
        return env

    def _require_fit(self, env: Env, env_id: str) -> None:
        for name in ("observation_space", "action_space"):
            ours, theirs = (_outline(getattr(one, name)) for one in (self._env, env))
            if ours != theirs:
                raise UsageError(
                    f"{env_id} has the {name.replace('_', ' ')} {theirs:.200}, and the policy is "
                    f"for {ours:.200}"
                )

    def _mask_of(self, env: Env, observation: Any, info: Any) -> Any:
        masks = self._env.encode.masks
        return masks.read(env, observation, info) if masks else None

    def _decide(
        self, observation: Any, greedy: bool, mask: Any, agent: Any = None
    ) -> tuple[Any, float]:
        """The action, and the critic's value."""
        seen = self._env.encoders[agent](observation, agent not in self._memories, mask)
        state = self._memories.get(agent, np.zeros((1, self._algorithm.network.state_size), "f"))
        outputs, likeliest, value, self._memories[agent] = self._graph(self.params, seen, state)
        sample = self._algorithm.distribution.sample
        actions = likeliest if greedy else sample(outputs, self._rng)[0]
        return self._env.decode(actions[0]), float(value)

    def _demonstration(self) -> Iterator[exporting.Decision]:
        """Greedy play for an export to match. It leaves this policy's episode as it is."""
        policy, is_over = copy.copy(self), True
        policy._env = envs.Preprocessed(self._env.env, self._settings)
        space = copy.deepcopy(self._env.observation_space)
        with contextlib.ExitStack() as closing:
            # A remote is slow, and may be a worker's. There, any pictures must do.
            env = (
                None
                if self._settings.is_remote
                else closing.enter_context(self._make(self._settings))
            )
            taken = Inputs(env or self._env, self._settings, self._statistics).follow()
            for step in range(exporting.CHECKED_STEPS):
                if is_over:
                    observation, info = env.reset(seed=step) if env else (space.sample(), {})
                    policy.reset()
                mask = self._mask_of(env, observation, info) if env else None
                action, value = policy._decide(observation, True, mask)
                yield exporting.Decision(is_over, taken(observation), mask, action, value)
                if env:
                    observation, _, *endings, info = env.step(action)
                    is_over = any(endings)

    def _forward(self, params: Params, seen: tf.Tensor, state: tf.Tensor) -> list[tf.Tensor]:
        outputs = self._algorithm.network(params, seen[None, None], state)
        likeliest = self._algorithm.distribution.draw(outputs.policy[0], is_greedy=True)
        return [outputs.policy[0], likeliest, outputs.values[0, 0], outputs.state]


def _outline(space: Space) -> str:
    """What a policy relies on. The bounds of a Box may differ."""
    leaves = [(path, leaf) for path, leaf in leaves_of(space) if is_usable(leaf)]
    words = [f"Box{x.shape}" if isinstance(x, Box) else str(x) for _, x in leaves]
    return ", ".join(
        "".join(f"{key}: " for key in path) + word
        for (path, _), word in zip(leaves, words, strict=True)
    )
