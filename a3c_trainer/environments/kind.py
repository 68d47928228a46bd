"""What kind of environment a run has. It is decided here, once, and handed down as a value."""

from typing import NamedTuple

from ale_py.env import AtariEnv
from gymnasium.spaces import Box, flatdim

from a3c_trainer.environments import ids, spaces
from a3c_trainer.environments.multi_agent import MultiAgentAdapter
from a3c_trainer.settings.groups import Environment

FEW_NUMBERS = 8


def game_in(env: spaces.Env, settings: Environment) -> str:
    """The name of its Atari ROM, here or on a remote. It is empty if there is none."""
    game = ids.game_of(env.spec) or str(env.metadata.get("atari_game", ""))
    if "emulator" in settings.layout.rules and isinstance(env.unwrapped, AtariEnv):
        return game or env.unwrapped._game
    return game


class Kind(NamedTuple):
    game: str
    has_images: bool
    has_grid: bool  # Of codes, and no image.
    has_planes: bool  # And no image.
    is_all_planes: bool
    is_stacked: bool  # Its images already hold several frames.
    is_small: bool  # It sees only a few numbers.
    is_continuous: bool
    has_sticky_actions: bool  # Its emulator sometimes repeats the last one.
    is_remote: bool
    has_several_agents: bool
    prepared_size: int  # Of the frames of a game that a wrapper has shrunk already; else 0.

    @classmethod
    def of(cls, env: spaces.Env, settings: Environment) -> "Kind":
        """From the unwrapped environment, and the wrapped one's spaces."""
        game, parts = game_in(env, settings), spaces.parts_seen(env.observation_space, settings)
        images = [part for part in parts if part.is_image]
        one_frame = (1, 3) if game else range(spaces.MAX_CHANNELS + 1)
        height, width, _ = images[0].picture_shape if game and len(images) == 1 else (0, 0, 0)
        return cls(
            game=game,
            has_images=bool(images),
            has_grid=not images and any(part.bits for part in parts),
            has_planes=not images and any(part.is_planes for part in parts),
            is_all_planes=all(part.is_planes for part in parts),
            is_stacked=any(
                len(part.axes) > 3 or part.picture_shape[2] not in one_frame for part in images
            ),
            is_small=sum(flatdim(part.space) for part in parts) <= FEW_NUMBERS,
            is_continuous=all(isinstance(s, Box) for _, s in spaces.leaves_of(env.action_space)),
            has_sticky_actions=isinstance(emulator := env.unwrapped, AtariEnv)
            and emulator.ale.getFloat("repeat_action_probability") > 0,
            is_remote=settings.is_remote,
            has_several_agents=isinstance(env.unwrapped, MultiAgentAdapter),
            prepared_size=height if 16 <= height == width < 160 else 0,
        )

    @property
    def is_control(self) -> bool:
        """One agent, which sees only a vector."""
        return not (self.has_images or self.has_grid or self.has_planes or self.has_several_agents)

    def rows(self, preset: str) -> list[str]:
        """Those that apply, in a table of defaults."""
        if preset == "classic":
            return ["any", "classic", *["classic atari"] * bool(self.game)]
        sees = "vector" if not self.has_images else "atari" if self.game else "image"
        more = {
            "solo vector": not (self.has_images or self.has_several_agents),
            "solo planes": self.is_all_planes and not self.has_several_agents,
            "control": self.is_control,
            "long": preset == "long" and self.has_images,
            "grid": self.has_grid,
            "planes": self.has_planes,
            "stacked": self.is_stacked,
            "continuous": self.is_continuous,
            "several agents": self.has_several_agents,
            "remote": self.is_remote,
        }
        return ["any", sees, *filter(more.get, more)]
