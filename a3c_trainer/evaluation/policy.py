"""A trained agent, which acts on an environment's own observations."""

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
from a3c_trainer.algorithms.actor import Actor, View
from a3c_trainer.environments.cast import NO_SEAT
from a3c_trainer.environments.masks import Masks
from a3c_trainer.environments.multi_agent import MultiAgentAdapter, turn_in
from a3c_trainer.environments.spaces import Env, leaves_of, rows_of
from a3c_trainer.environments.statistics import Statistics
from a3c_trainer.errors import UsageError
from a3c_trainer.evaluation import export as exporting
from a3c_trainer.evaluation.exported_policy import ExportedPolicy
from a3c_trainer.evaluation.inputs import Inputs
from a3c_trainer.evaluation.player import Player
from a3c_trainer.logdir.checkpoint import Checkpoint
from a3c_trainer.ps.store import MISFIT
from a3c_trainer.rl.trajectory import Arrays, Params
from a3c_trainer.settings.groups import Settings

GOES_ON, BATCH = np.zeros(1, bool), object()


class Policy:
    """It remembers the episode so far, so call `reset` whenever the environment is reset."""

    def __init__(
        self, settings: Settings, saved: Checkpoint | None = None, role: str | None = None
    ) -> None:
        """Without a checkpoint, it must `_take` parameters before it acts."""
        self._settings, self.env_id = settings.env, settings.env.env_id
        self._copies = settings.as_run().run.num_envs  # So many are known to fit in one process.
        self._rng = np.random.default_rng()
        each = settings.by_role()
        parts = saved.by_role() if saved else [None] * len(each)
        if len(parts) != len(each):
            raise UsageError(MISFIT)
        self._players = [*map(Player, each, parts)]
        first = self._players[0]
        self._cast, self._statistics = envs.cast_of(first.env), first.statistics
        self.render_modes = list(first.env.metadata.get("render_modes", []))
        self.roles = [role.name for role in self._cast.roles] if self._cast else []
        self.role = role  # The only one that it plays, if any.
        if role is not None and role not in self.roles:
            has = f"its roles are {', '.join(self.roles)}" if self.roles else "it has one agent"
            raise UsageError(f"{self.env_id} has no role {role!r:.80}: {has}")
        self.steps: int = saved.state["steps"] if saved else 0  # Of training, behind the weights.
        self._longest = saved.longest_episode if saved else 0
        self.reset()
        if saved and settings.env.is_real_time:  # The first call is slow, and no game would wait.
            self._look(first.env.observation_space.sample(), None, None, "act")

    def make_env(self, **kwargs: Any) -> Any:
        """The environment that it was trained on. `kwargs` add to the run's `--env-kwargs`."""
        env = self._frozen(envs.make(self._settings, **kwargs))
        return env.unwrapped.game if isinstance(env.unwrapped, MultiAgentAdapter) else env

    def reset(self, seed: int | None = None) -> None:
        """Forget the episode. A seed makes the sampled actions from here on repeatable."""
        self._memories: dict[Any, Actor] = {}  # Of each agent, and of each agent's batch.
        self._batch_size = 0
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])  # Apart from an environment of that seed.

    def act(
        self, observation: Any, greedy: bool = False, *, mask: Any = None, agent: Any = None
    ) -> Any:
        """An action for `env.step`: sampled as in training, or the likeliest.

        `mask` is the environment's action mask, unless that is part of the observation. In a game
        of several, each `agent` has its role, its seat and its memory.
        """
        player, actor, view = self._look(observation, mask, agent, "act")
        return rows_of(player.env.action_space, self._choose(player, actor, view, greedy))[0]

    def act_batch(
        self,
        observations: Any,
        greedy: bool = False,
        *,
        masks: Any = None,
        is_first: Any = None,
        agent: Any = None,
    ) -> Any:
        """Actions for a vector environment's `step`, from the observations that it returned.

        Each row has a memory of its own, which `is_first` clears where it is true. A row whose mask
        allows nothing has ended, and may get any action.
        """
        player, seat = self._seated(agent, "act_batch")
        encoder, allowed = player.encoder, None
        count = len(encoder.parts[0].of(observations))
        masks = _mask_of(player, observations, masks, "act_batch", stacklevel=3)
        if masks is not None and encoder.masks:
            allowed = encoder.masks.allowed(encoder.masks.flat(masks, (count,)), may_be_empty=True)
        is_first = np.zeros(count, bool) if is_first is None else np.asarray(is_first, bool)
        if is_first.shape != (count,):
            raise ValueError(f"is_first has shape {is_first.shape}, and the batch {count} rows")
        if player.actor.remembers and self._batch_size not in (0, count):
            raise ValueError(
                f"it remembers {self._batch_size} rows, not {count}: call reset() first"
            )
        actor, self._batch_size = self._memory_of(player, (BATCH, agent)), count
        view = actor.look(encoder.checked(observations, allowed, seat), is_first, None)
        return self._choose(player, actor, view, greedy)

    def probabilities(
        self, observation: Any, *, mask: Any = None, agent: Any = None
    ) -> NDArray[Any]:
        """The chance that `act` would take each action. It leaves the memory as it is.

        Where an action has several choices, their chances lie side by side, as in a mask.
        """
        player, actor, view = self._look(observation, mask, agent, "probabilities")
        space = player.env.action_space
        of_outputs = getattr(player.algorithm.distribution, "probabilities", None)
        if not of_outputs or all(isinstance(x, Box) for _, x in leaves_of(space)):
            raise UsageError(
                "this policy's distribution gives no probabilities of discrete actions"
            )
        outputs = actor.decide(player.params, view).policy
        return np.asarray(of_outputs(outputs)[0, Masks(space, player.settings).slots])

    def value(self, observation: Any, *, agent: Any = None) -> float:
        """The critic's estimate of the discounted return. It leaves the memory as it is."""
        player, _, view = self._look(observation, None, agent, "value")
        if not player.algorithm.network.has_value:
            raise UsageError("this algorithm has no critic that takes an observation alone")
        if player.algorithm.network.needs_game_state:
            raise UsageError("its critic needs the game's state(): train with --no-central-critic")
        return _value_of(player, view)

    def export(self, directory: str | os.PathLike[str]) -> str:
        """Write a SavedModel that needs only TensorFlow, or a .onnx file for onnxruntime.

        Returns a sentence on the observation that it takes, which the file records too.
        """
        if self.role is None and len(self.roles) > 1:
            raise UsageError(f"an export is of one role, so give --role: {', '.join(self.roles)}")
        player, _ = self._player_for(None)
        Statistics.restored(player.env, self._statistics)
        inputs = Inputs(player.env, player.settings, self._statistics)
        exported = ExportedPolicy(player.encoder, inputs, player.algorithm, player.params)
        exporting.save(exported, Path(directory).expanduser(), lambda: self._demonstration(player))
        return inputs.sentence

    def _take(self, params: list[Params], statistics: Arrays) -> None:
        """A live run's, for each role."""
        self._statistics = statistics
        for player, own in zip(self._players, params, strict=True):
            player.params = own

    def _player_for(self, agent: Any) -> tuple[Player, int]:
        """And the agent's seat."""
        if agent is None or not self._cast:
            return self._players[self.roles.index(self.role) if self.role else 0], NO_SEAT
        role, seat, _ = self._cast.place_of(str(agent))
        return self._players[role], seat

    def _seated(self, agent: Any, method: str, stacklevel: int = 3) -> tuple[Player, int]:
        """As `_player_for`, for an agent that the user has named, or has not."""
        player, seat = self._player_for(agent)
        if agent is None and self.role is None and len(self.roles) > 1:
            raise UsageError(f"each role has a policy of its own, so give `{method}` the agent")
        if self.role and player is not self._player_for(None)[0]:
            raise UsageError(f"this policy plays the role {self.role}, which {agent} does not have")
        if player.settings.seats and seat == NO_SEAT:
            seats = ", ".join(player.settings.roles[player.settings.role].agents)
            text = f"it was trained to know its seat, so give `{method}` an agent: {seats:.200}"
            warnings.warn(text, stacklevel=stacklevel)
        return player, seat

    def _memory_of(self, player: Player, owner: Any) -> Actor:
        if owner not in self._memories:
            self._memories[owner] = player.actor.another()
        return self._memories[owner]

    def _look(
        self, observation: Any, mask: Any, agent: Any, method: str
    ) -> tuple[Player, Actor, View]:
        player, seat = self._seated(agent, method, stacklevel=4)
        is_alone = not self._cast or len(self._cast.roles[player.settings.role].agents) == 1
        if agent is None and not is_alone and player.actor.remembers:
            raise UsageError(
                f"this policy has a memory for each agent, so give `{method}` the agent"
            )
        if method != "value":
            mask = _mask_of(player, observation, mask, method, stacklevel=4)
        actor = self._memory_of(player, agent)
        return player, actor, actor.look(player.encoder.one(observation, mask, seat), GOES_ON, None)

    def _choose(self, player: Player, actor: Actor, view: View, greedy: bool) -> Any:
        actor.remember(view, decision := actor.decide(player.params, view))
        actions = actor.likeliest(decision) if greedy else actor.sample(decision, self._rng)[0]
        return player.encoder.decode(actions)

    def _frozen(self, env: Env) -> Env:
        Statistics.restored(env, self._statistics).freeze()
        return env

    def _demonstration(self, player: Player) -> Iterator[exporting.Decision]:
        """Greedy play for an export to match. It leaves this policy's episode as it is."""
        settings, masks, is_over = player.settings, player.encoder.masks, True
        space = copy.deepcopy(player.env.observation_space)
        # A remote is slow, and may be a worker's. There, any pictures must do.
        env = None if settings.is_remote else self._frozen(envs.make_for_role(settings))
        with env or contextlib.nullcontext():
            taken = Inputs(env or player.env, settings, self._statistics).follow()
            for step in range(exporting.CHECKED_STEPS):
                if is_over:
                    observation, info = env.reset(seed=step) if env else (space.sample(), {})
                    actor = player.actor.another()
                turn = turn_in(info)
                if turn and turn.has_ended:  # Before the role's first move.
                    continue
                mask = masks.read(env, observation, info) if env and masks else None
                seat = turn.seat if turn else NO_SEAT
                view = actor.look(player.encoder.one(observation, mask, seat), GOES_ON, None)
                [action] = rows_of(player.env.action_space, self._choose(player, actor, view, True))
                value = (
                    0.0 if player.algorithm.network.needs_game_state else _value_of(player, view)
                )
                yield exporting.Decision(is_over, taken(observation), mask, seat, action, value)
                while env:  # An agent that has ended takes no action.
                    observation, _, *endings, info = env.step(action)
                    if (is_over := any(endings)) or not (
                        (turn := turn_in(info)) and turn.has_ended
                    ):
                        break


def _mask_of(player: Player, observation: Any, given: Any, method: str, stacklevel: int) -> Any:
    if given is None and (masks := player.encoder.masks):
        if masks.source == "observation":
            return masks.read(None, observation, None)
        text = f"it was trained with action masks, so give `{method}` a mask"
        warnings.warn(text, stacklevel=stacklevel)
    return given


def _value_of(player: Player, view: View) -> float:
    return float(player.critic.decide(player.params, view).values[0])
