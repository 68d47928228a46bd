"""A Gymnasium environment as a game for a screen and a keyboard."""

from typing import Any

import msgspec
import numpy as np
from gymnasium.spaces import Discrete

from a3c_trainer.environments import frames, ids, spaces
from a3c_trainer.environments.vnc.rfb import MAX_SIDE, Pixels
from a3c_trainer.errors import UsageError
from a3c_trainer.settings.groups import Environment

ATARI_KEYS = {"UP": "up", "DOWN": "down", "LEFT": "left", "RIGHT": "right", "FIRE": "z"}
OTHER_KEYS = ["", *"123456789abdefghijklmnopqrstuvwxyz"]  # Universe keeps c for lock-step.


class Hosted:
    """`picture` is what it observes, if that is an image, and else what it renders."""

    def __init__(self, settings: Environment, env_id: str, kwargs: dict[str, Any]) -> None:
        self.spec = ids.find_spec(msgspec.structs.replace(settings, env_id=env_id))
        self.env = ids.make(self.spec, kwargs)
        seen, actions = self.env.observation_space, self.env.action_space
        if not isinstance(actions, Discrete) or actions.n > len(OTHER_KEYS):
            raise UsageError(
                f"{env_id} has the actions {actions!r:.80}, and a keyboard plays only Discrete "
                f"ones, up to {len(OTHER_KEYS)}"
            )
        self._first_action, self._count = int(actions.start), int(actions.n)
        self._axes = spaces.picture_axes(seen, stacks=False) if seen.dtype == np.uint8 else ()
        if not self._axes:
            if "rgb_array" not in self.env.metadata.get("render_modes", []):
                raise UsageError(f"{env_id} has no pixels: it neither observes nor renders any")
            self.env.close()
            self.env = ids.make(self.spec, kwargs, render_mode="rgb_array")
        self.reset(None)
        if max(self.picture.shape) > MAX_SIDE - 2:
            raise UsageError(f"the pictures of {env_id} are over {MAX_SIDE - 2} pixels a side")

    @property
    def keys(self) -> list[str]:
        """The keys of each action. Those of Atari and CartPole are Universe's."""
        if ids.game_of(self.spec):
            meanings = self.env.get_wrapper_attr("get_action_meanings")()
            return [" ".join(k for w, k in ATARI_KEYS.items() if w in name) for name in meanings]
        return ["left", ""] if self.spec.name == "CartPole" else OTHER_KEYS[: self._count]

    def reset(self, seed: int | None) -> None:
        self.picture = self._picture_of(self.env.reset(seed=seed)[0])

    def step(self, action: int) -> tuple[float, bool, bool]:
        observation, reward, terminated, truncated, _ = self.env.step(self._first_action + action)
        self.picture = self._picture_of(observation)
        return float(reward), bool(terminated), bool(truncated)

    def _picture_of(self, observation: Any) -> Pixels:
        drawn = np.transpose(observation, self._axes) if self._axes else ids.render(self.env)
        return frames.as_rgb(np.asarray(drawn, np.uint8))
