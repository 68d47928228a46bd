"""A remote as a Gymnasium environment."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import msgspec
import numpy as np

from a3c_trainer.environments.vnc import games
from a3c_trainer.environments.vnc.own_server import OwnServer
from a3c_trainer.environments.vnc.rfb import Pixels
from a3c_trainer.environments.vnc.session import Session
from a3c_trainer.errors import RemoteError
from a3c_trainer.settings import addresses
from a3c_trainer.settings.addresses import Remote
from a3c_trainer.settings.groups import Environment


class RemoteEnv(gym.Env[Pixels, Any]):
    """`step` returns when the next frame is due, with all reward that has come since the last.

    A failure raises RemoteError, which names the remote. The next `reset` then connects again.
    """

    def __init__(
        self,
        settings: Environment,
        remote: Remote | None,
        server: OwnServer | None = None,
        on_wait: Callable[[], None] = lambda: None,
    ) -> None:
        """Nothing connects until the first `reset`. With no `remote`, it runs its own server."""
        self.game = game = games.game_of(settings)
        if remote is None:
            games.require_own_server(game)
        self.remote = remote
        self.server = None if remote else server or OwnServer(settings)
        shape = (game.region.height, game.region.width, 3)
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = gym.spaces.Discrete(len(game.keys))
        self.metadata = {"render_modes": [], "render_fps": game.fps, "atari_game": game.atari}
        self._presses, self._timeout, self._on_wait = game.presses, settings.hang_timeout, on_wait
        self._session: Session | None = None
        self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Pixels, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        with self._naming_failures():
            if self._session is None:
                if self.server:
                    self.remote = self.server.start(self._on_wait)
                assert self.remote
                self._session = Session(self.game, self.remote, self._timeout, self._on_wait)
            return self._session.reset(seed), {}

    def step(self, action: Any) -> tuple[Pixels, float, bool, bool, dict[str, Any]]:
        if self._session is None:
            raise gym.error.ResetNeeded("call reset first, and again after a failure")
        with self._naming_failures():
            picture, news, diagnostics = self._session.step(self._presses[action])
        self._steps += 1
        truncated = news.is_truncated or self._steps >= self.game.max_steps
        return picture, news.reward, news.is_over and not news.is_truncated, truncated, diagnostics

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()
        if self.server:
            self.server.stop()

    @contextlib.contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except RemoteError as error:
            cause = (self.server and self.server.failure()) or error
            self.close()
            name = f"the remote {self.remote}" if self.remote else "its own remote"
            raise type(cause)(f"{name}: {cause}") from None


def for_run(settings: Environment, more_kwargs: dict[str, Any]) -> RemoteEnv:
    """To try or to evaluate a run: on its first remote, if it was given any."""
    remote = next(iter(addresses.remotes_in(settings.remotes))) if settings.remotes else None
    kwargs = {**settings.env_kwargs, **more_kwargs}
    return RemoteEnv(msgspec.structs.replace(settings, env_kwargs=kwargs), remote)
