"""Exactly which observation an export takes. It cannot hold a user's wrappers, which are Python."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium import wrappers

from a3c_trainer.environments import atari, infos, seeds
from a3c_trainer.environments.multi_agent import MultiAgentAdapter
from a3c_trainer.environments.spaces import Env
from a3c_trainer.environments.wrapping import GYMNASIUMS_OWN, layers_of
from a3c_trainer.rl.trajectory import Arrays
from a3c_trainer.settings.groups import Environment

UNSEEN = (*GYMNASIUMS_OWN, atari.Console, infos.GameReturn, seeds.Reseeded)
OF_REWARDS = gym.RewardWrapper, wrappers.NormalizeReward, wrappers.RecordEpisodeStatistics


class Inputs:
    """If NormalizeObservation has the last word on observations, the export does its job."""

    def __init__(self, env: Env, settings: Environment, statistics: Arrays) -> None:
        self._env_id, self._statistics = settings.env_id, statistics
        self._actions = env.action_space
        *layers, inner = layers_of(env)
        seen = [layer for layer in layers if not isinstance(layer, UNSEEN + OF_REWARDS)]
        last = next((layer for layer in seen if not isinstance(layer, gym.ActionWrapper)), None)
        is_ours = statistics and type(last) is wrappers.NormalizeObservation
        self.normaliser: Any = last if is_ours else None
        self.space = (self.normaliser.env if self.normaliser else env).observation_space
        self._wrappers = [type(x).__name__ for x in reversed(seen) if x is not self.normaliser]
        self._seats: list[str] = []
        if isinstance(inner, MultiAgentAdapter):
            self._wrappers = list(settings.wrapper)
            self._seats = settings.roles[settings.role].agents if settings.seats else []
        self._pools = any(isinstance(x, atari.Console) and x.pools for x in layers)

    @property
    def sentence(self) -> str:
        names = ", ".join(self._wrappers)
        seats = ", ".join(f"{n} for {agent}" for n, agent in enumerate(self._seats, 1))
        form = f"after the wrappers {names}, which also take its actions" if names else "unwrapped"
        return (
            f"It takes the observation of {self._env_id}, {form}: {self.space!s:.300}."
            + " That is the brighter of a step's last two frames." * self._pools
            + " It does NormalizeObservation's job itself, so leave that out."
            * bool(self.normaliser)
            + f" Set the last number of each agent's state to its seat: {seats:.300}." * bool(seats)
        )

    def record(self) -> dict[str, Any]:
        """Without --env-kwargs, which may be secret."""
        return {
            "takes": self.sentence,
            "env_id": self._env_id,
            "wrappers": self._wrappers,
            "seats": self._seats,
            "observation_space": str(self.space),
            "action_space": str(self._actions),
            "statistics": {name: array.tolist() for name, array in self._statistics.items()},
        }

    def follow(self) -> Callable[[Any], Any]:
        """From the environment's latest observation to what the export takes for it."""
        if not self.normaliser:
            return lambda observation: observation
        latest: list[Any] = []
        normalise = self.normaliser.observation

        def noted(observation: Any) -> Any:
            latest[:] = [observation]
            return normalise(observation)

        self.normaliser.observation = noted
        return lambda _: latest[0]
