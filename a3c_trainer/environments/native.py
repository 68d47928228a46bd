"""Vector environments that others wrote: their autoreset modes, EnvPool's, and one as plain."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from a3c_trainer.environments import infos, seeds, spaces
from a3c_trainer.environments.copies import IS_IDLE
from a3c_trainer.environments.masks import METHOD
from a3c_trainer.environments.wrapping import layers_of
from a3c_trainer.errors import EnvError, UsageError

Vector = VectorEnv[Any, Any, Any]


class NextStep(VectorWrapper[Any, Any, Any]):
    """Any vector environment as one in which the step after an ending only resets the copy.

    In the other modes no copy can sit a step out, so the environment does not take that step at
    all. The copies that go on are idle for it, and their actions are held until the next.
    """

    def __init__(self, env: Vector, seeds_generators: bool = False) -> None:
        super().__init__(env)
        self._seeds_generators = seeds_generators
        # Gymnasium's own have an attribute, and share their metadata with their copies' class.
        declared = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
        try:
            self.mode = AutoresetMode(declared or AutoresetMode.NEXT_STEP)
        except ValueError:
            raise UsageError(f"its autoreset_mode {declared!r:.80} is no AutoresetMode") from None
        self._is_declared = declared is not None
        self._ended = np.zeros(env.num_envs, bool)
        self._nobody_idle = (
            {} if self.mode == AutoresetMode.NEXT_STEP else {IS_IDLE: self._ended.copy()}
        )
        self._starts: Any = None  # Of the next episodes, as the last real step left them.
        self._held: Any = None

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self._ended, self._starts, self._held = np.zeros(self.num_envs, bool), None, None
        if self._seeds_generators and seed is not None:
            seeds.seed_generators(self.env, seed)
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise EnvError("its reset does not return (observations, info)")
        if not isinstance(result[1], dict | None):
            raise EnvError(f"its info is {result[1]!r:.80}, and not one dict of arrays")
        return result[0], (result[1] or {}) | self._nobody_idle

    def step(self, actions: Any) -> Any:
        count, ended = self.num_envs, self._ended
        if self._starts:
            (observations, info), self._starts, self._held = self._starts, None, actions
            return observations, np.zeros(count), *np.zeros((2, count), bool), info
        if self._held is not None:
            actions = spaces.with_rows(self.single_action_space, self._held, ended, actions)
            self._held = None
        observations, *outcome, info = self.env.step(actions)
        rewards, terminated, truncated = _arrays(outcome, count)
        self._ended, info = terminated | truncated, info or {}
        if not self._is_declared and ("final_obs" in info or rewards[ended].any()):
            raise EnvError(
                "the step after an ending does more than reset the copy, so its metadata must "
                "have an 'autoreset_mode'"
            )
        if self.mode != AutoresetMode.NEXT_STEP and self._ended.any():
            observations, info = self._ends_of_episodes(observations, info, truncated & ~terminated)
        return observations, rewards, terminated, truncated, info | self._nobody_idle

    def get_wrapper_attr(self, name: str) -> Any:
        for layer in layers_of(self.env):
            if hasattr(layer, name):
                return getattr(layer, name)
        inner: Any = self.unwrapped
        is_loop = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        if is_loop and inner.call("has_wrapper_attr", name)[0]:
            return lambda: list(inner.call(name))
        return None

    def _ends_of_episodes(
        self, observations: Any, info: Any, is_cut: Any
    ) -> tuple[Any, dict[str, Any]]:
        """Give the ends of the episodes now, and keep the starts of the next for later."""
        space, ended = self.single_observation_space, self._ended
        if self.mode == AutoresetMode.DISABLED:
            last = spaces.with_rows(space, observations, ended & False, None)
            last_info = infos.with_rows(info, ended & False, {})
            observations, first_info = self.env.reset(options={"reset_mask": ended.copy()})
            info = infos.with_rows(last_info, ended, first_info or {})
        else:
            final, final_info = info.get("final_obs"), info.get("final_info")
            info = {
                k: v for k, v in info.items() if not str(k).endswith(("final_obs", "final_info"))
            }
            if final is None and is_cut.any():
                raise EnvError("a time limit ended an episode, but info has no 'final_obs'")
            last = spaces.with_rows(space, observations, ended & (final is not None), final)
            last_info = infos.with_rows(info, ended & (final_info is not None), final_info)
        self._starts = observations, {**info, IS_IDLE: ~ended}
        return last, last_info


def _arrays(outcome: list[Any], count: int) -> list[Any]:
    kinds = {"rewards": float, "terminated": bool, "truncated": bool}
    if len(outcome) != len(kinds):
        raise EnvError(
            "its step does not return (observations, rewards, terminated, truncated, info)"
        )
    arrays = []
    for (name, kind), values in zip(kinds.items(), outcome, strict=True):
        try:
            arrays.append(np.array(values, kind).reshape(count))
        except (TypeError, ValueError):
            raise EnvError(
                f"{name} is {values!r:.80}, not one for each of {count} copies"
            ) from None
    return arrays


class Single(gym.Env[Any, Any]):
    """A vector environment of one copy, as a plain environment."""

    def __init__(self, vector: Vector) -> None:
        self.vector = NextStep(vector)
        self.metadata, self.render_mode = dict(vector.metadata), vector.render_mode
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        if callable(method := self.vector.get_wrapper_attr(METHOD)):
            setattr(self, METHOD, lambda: infos.row_of({METHOD: method()}, 0)[METHOD])

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observations, info = self.vector.reset(seed=seed)
        return self._only(observations), infos.row_of(info, 0)

    def step(self, action: Any) -> Any:
        leaves = spaces.leaves_of(self.action_space)
        batch = {path: np.array([spaces.Part(x, path).of(action)], x.dtype) for path, x in leaves}
        observations, *outcome, info = self.vector.step(spaces.nested(self.action_space, batch))
        return self._only(observations), *(x.item() for x in outcome), infos.row_of(info, 0)

    def render(self) -> Any:
        pictures = self.vector.render()
        return None if pictures is None else pictures[0]

    def close(self) -> None:
        self.vector.close()

    def _only(self, observations: Any) -> Any:
        try:
            [observation] = spaces.rows_of(self.observation_space, observations)
        except (ValueError, TypeError, AttributeError):
            raise EnvError(f"{observations!r:.80} is no batch of one observation") from None
        return observation


class EnvPool(VectorEnv[Any, Any, Any]):
    """EnvPool takes a seed only when it is made, and would start a thread for each CPU."""

    _BOOKKEEPING = ("env_id", "elapsed_step", "players")

    def __init__(self, task: str, num_envs: int, **kwargs: Any) -> None:
        import envpool

        self._make: Callable[[int], Any] = lambda seed: envpool.make_gymnasium(
            task, **{"num_threads": 1, **kwargs, "num_envs": num_envs, "seed": seed}
        )
        self._pool = pool = self._make(0)
        self.num_envs, self.render_mode = num_envs, pool.render_mode
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": ["rgb_array"]}
        if "repeat_action_probability" in pool.config:
            self.metadata["atari_game"] = pool.config["task"]
        self.single_observation_space = pool.observation_space
        self.single_action_space = pool.action_space
        self.max_episode_steps = pool.config["max_episode_steps"]

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if seed is not None:
            self._pool = self._make(seed % (2**31 - self.num_envs))  # Copy n adds n to it.
        return self._plain(*self._pool.reset())

    def step(self, actions: Any) -> Any:
        return self._plain(*self._pool.step(actions))

    def render(self) -> Any:
        return self._pool.render()

    def _plain(self, *result: Any) -> Any:
        return *result[:-1], {k: v for k, v in result[-1].items() if k not in self._BOOKKEEPING}
