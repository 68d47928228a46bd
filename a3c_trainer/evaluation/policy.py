"""A trained agent, which acts on an environment's own observations."""

import collections
import contextlib
import copy
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from a3c_trainer import envs
from a3c_trainer.algorithms import registry
from a3c_trainer.algorithms.actor import Actor, Decision, View
from a3c_trainer.environments.masks import Masks
from a3c_trainer.environments.multi_agent import MultiAgentAdapter, turn_in
from a3c_trainer.environments.spaces import Env, leaves_of, require_fit, rows_of
from a3c_trainer.environments.statistics import Statistics
from a3c_trainer.errors import UsageError
from a3c_trainer.evaluation import export as exporting
from a3c_trainer.evaluation.exported_policy import ExportedPolicy
from a3c_trainer.evaluation.inputs import Inputs
from a3c_trainer.logdir.checkpoint import Checkpoint
from a3c_trainer.ps.store import MISFIT, Store
from a3c_trainer.rl.trajectory import Arrays, Params
from a3c_trainer.settings.groups import Environment, Settings

GOES_ON = np.zeros(1, bool)


class Policy:
    """It remembers the episode so far, so call `reset` whenever the environment is reset."""

    params: Params

    def __init__(self, settings: Settings, saved: Checkpoint | None = None) -> None:
        """Without a checkpoint, it must be given `params` before it acts."""
        self._settings, self.env_id = settings.env, settings.env.env_id
        self._copies = settings.as_run().run.num_envs  # So many are known to fit in one process.
        self._rng = np.random.default_rng()
        with envs.make(settings.env) as self._env:
            self._encoder = envs.encoder_of(self._env, settings.env)
            self.render_modes = list(self._env.metadata.get("render_modes", []))
        self._algorithm = registry.build(settings, self._encoder.spaces, self._rng)
        self._actor, self._critic = Actor(self._algorithm, has_values=False), Actor(self._algorithm)
        self.steps: int = saved.state["steps"] if saved else 0  # Of training, behind the weights.
        self._statistics: Arrays = {}  # Of its wrappers.
        self._longest = saved.longest_episode if saved else 0
        self.reset()
        if not saved:
            return
        weights, seen = self._algorithm.network.weights.shapes, self._encoder.layout.unpacked_shape
        if saved.state["shapes"] != {"weights": weights, "observation": list(seen)}:
            raise UsageError(MISFIT)
        store = Store.restore(saved, settings.optimiser, settings.learning)
        self.params, self._statistics = store.published, store.statistics
        self._actor = Actor(self._algorithm, constant=self.params, has_values=False)
        self.reset()
        if settings.env.is_real_time:  # The first call is slow, and the game would not wait.
            self._look(self._env.observation_space.sample(), None, None)

    def make_env(self, **kwargs: Any) -> Any:
        """The environment that it was trained on. `kwargs` add to the run's `--env-kwargs`."""
        env = self._make(self._settings, **kwargs)
        return env.unwrapped.game if isinstance(env.unwrapped, MultiAgentAdapter) else env

    def reset(self, seed: int | None = None) -> None:
        """Forget the episode. A seed makes the sampled actions from here on repeatable."""
        self._agents = collections.defaultdict[Any, Actor](self._actor.another)
        self._batch, self._batch_size = self._actor.another(), 0
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])  # Apart from an environment of that seed.

    def act(
        self, observation: Any, greedy: bool = False, *, mask: Any = None, agent: Any = None
    ) -> Any:
        """An action for `env.step`: sampled as in training, or the likeliest.

        `mask` is the environment's action mask, unless that is part of the observation. In a game
        of several, each `agent` has a memory of its own.
        """
        view, decision = self._look(observation, self._mask(observation, mask, "act"), agent)
        actions = self._choose(self._agents[agent], view, decision, greedy)
        return rows_of(self._env.action_space, actions)[0]

    def act_batch(
        self, observations: Any, greedy: bool = False, *, masks: Any = None, is_first: Any = None
    ) -> Any:
        """Actions for a vector environment's `step`, from the observations that it returned.

        Each row has a memory of its own, which `is_first` clears where it is true. A row whose mask
        allows nothing has ended, and may get any action.
        """
        encoder, allowed = self._encoder, None
        count = len(encoder.parts[0].of(observations))
        if (masks := self._mask(observations, masks, "act_batch")) is not None and encoder.masks:
            allowed = encoder.masks.allowed(encoder.masks.flat(masks, (count,)), may_be_empty=True)
        is_first = np.zeros(count, bool) if is_first is None else np.asarray(is_first, bool)
        if is_first.shape != (count,):
            raise ValueError(f"is_first has shape {is_first.shape}, and the batch {count} rows")
        if self._actor.remembers and self._batch_size not in (0, count):
            raise ValueError(
                f"it remembers {self._batch_size} rows, not {count}: call reset() first"
            )
        view = self._batch.look(encoder.checked(observations, allowed), is_first, None)
        self._batch_size = count
        return self._choose(self._batch, view, self._batch.decide(self.params, view), greedy)

    def probabilities(
        self, observation: Any, *, mask: Any = None, agent: Any = None
    ) -> NDArray[Any]:
        """The chance that `act` would take each action. It leaves the memory as it is.

        Where an action has several choices, their chances lie side by side, as in a mask.
        """
        of_outputs = getattr(self._algorithm.distribution, "probabilities", None)
        if not of_outputs or all(isinstance(x, Box) for _, x in leaves_of(self._env.action_space)):
            raise UsageError(
                "this policy's distribution gives no probabilities of discrete actions"
            )
        _, decision = self._look(observation, self._mask(observation, mask, "probabilities"), agent)
        slots = Masks(self._env.action_space, self._settings).slots
        return np.asarray(of_outputs(decision.policy)[0, slots])

    def value(self, observation: Any, *, agent: Any = None) -> float:
        """The critic's estimate of the discounted return. It leaves the memory as it is."""
        if not self._algorithm.network.has_value:
            raise UsageError("this algorithm has no critic that takes an observation alone")
        return self._value_of(self._view(observation, None, agent))

    def export(self, directory: str | os.PathLike[str]) -> str:
        """Write a SavedModel that needs only TensorFlow, or a .onnx file for onnxruntime.

        Returns a sentence on the observation that it takes, which the file records too.
        """
        Statistics.restored(self._env, self._statistics)
        inputs = Inputs(self._env, self._settings, self._statistics)
        exported = ExportedPolicy(self._encoder, inputs, self._algorithm, self.params)
        exporting.save(exported, Path(directory).expanduser(), self._demonstration)
        return inputs.sentence

    def _mask(self, observation: Any, given: Any, method: str) -> Any:
        if given is None and (masks := self._encoder.masks):
            if masks.source == "observation":
                return masks.read(None, observation, None)
            warnings.warn(
                f"it was trained with action masks, so give `{method}` a mask", stacklevel=3
            )
        return given

    def _look(self, observation: Any, mask: Any, agent: Any) -> tuple[View, Decision]:
        view = self._view(observation, mask, agent)
        return view, self._actor.decide(self.params, view)

    def _view(self, observation: Any, mask: Any, agent: Any) -> View:
        is_game = isinstance(self._env.unwrapped, MultiAgentAdapter)
        if agent is None and is_game and self._actor.remembers:
            raise UsageError("this policy has a memory for each agent, so give `act` the agent")
        return self._agents[agent].look(self._encoder.one(observation, mask), GOES_ON, None)

    def _value_of(self, view: View) -> float:
        return float(self._critic.decide(self.params, view).values[0])

    def _choose(self, actor: Actor, view: View, decision: Decision, greedy: bool) -> Any:
        actor.remember(view, decision)
        actions = actor.likeliest(decision) if greedy else actor.sample(decision, self._rng)[0]
        return self._encoder.decode(actions)

    def _make(self, settings: Environment, **kwargs: Any) -> Env:
        env = envs.make(settings, **kwargs)
        Statistics.restored(env, self._statistics).freeze()
        return env

    def _require_fit(self, env: Any, env_id: str) -> None:
        require_fit(self._env, env, env_id)

    def _demonstration(self) -> Iterator[exporting.Decision]:
        """Greedy play for an export to match. It leaves this policy's episode as it is."""
        policy, masks, is_over = copy.copy(self), self._encoder.masks, True
        space = copy.deepcopy(self._env.observation_space)
        # A remote is slow, and may be a worker's. There, any pictures must do.
        is_remote = self._settings.is_remote
        with contextlib.nullcontext() if is_remote else self._make(self._settings) as env:
            taken = Inputs(env or self._env, self._settings, self._statistics).follow()
            for step in range(exporting.CHECKED_STEPS):
                if is_over:
                    observation, info = env.reset(seed=step) if env else (space.sample(), {})
                    policy.reset()
                mask = masks.read(env, observation, info) if env and masks else None
                view, decision = policy._look(observation, mask, "any")
                actions = policy._choose(policy._agents["any"], view, decision, greedy=True)
                [action], value = rows_of(self._env.action_space, actions), self._value_of(view)
                yield exporting.Decision(is_over, taken(observation), mask, action, value)
                while env:  # An agent that has ended takes no action.
                    observation, _, *endings, info = env.step(action)
                    if (is_over := any(endings)) or not (
                        (turn := turn_in(info)) and turn.has_ended
                    ):
                        break
