"""A Gymnasium environment behind our own VNC server."""

import asyncio
import time
from collections.abc import Callable

import cv2
import numpy as np

from a3c_trainer.environments.vnc import games, stamps
from a3c_trainer.environments.vnc.games import Game
from a3c_trainer.environments.vnc.hosted import Hosted
from a3c_trainer.environments.vnc.rfb import Pixels
from a3c_trainer.environments.vnc.vnc_server import VncServer
from a3c_trainer.logdir import passwords

PROBE_KEYS = set(games.PROBE_KEYS.values())


class GymStage:
    def __init__(self, game: Game, hosted: Hosted, on_step_owed: Callable[[], None]) -> None:
        self.game, self._hosted, self._on_step_owed = game, hosted, on_step_owed
        self.steps_owed = 0  # In lock-step.
        self._actions = {press.keys: action for action, press in enumerate(game.presses)}
        self._used_keys = frozenset[int]().union(*self._actions)
        self._tapped: set[int] = set()
        self._stamp = stamps.Stamp(0, 0)
        self.vnc = VncServer(game.env_id, self._drawn(), passwords.default(), self._on_key)

    async def reset(self, seed: int | None) -> None:
        """Returns when the screen shows the new episode."""
        await asyncio.to_thread(self._hosted.reset, seed)
        self.steps_owed = 0
        self._tapped.clear()
        self.show()

    async def step(self) -> tuple[float, bool, bool]:
        # A person's tap may begin and end between two steps.
        keys = self._used_keys & self.vnc.held_keys or self._used_keys & self._tapped
        self._tapped.clear()
        self.steps_owed = max(0, self.steps_owed - 1)
        action = self._actions.get(keys, self._actions.get(frozenset(), 0))
        return await asyncio.to_thread(self._hosted.step, action)

    def show(self) -> float:
        """Put the last step on the screen. Returns the time that it bears."""
        # No two frames bear the same time, so that a client can tell them apart.
        self._stamp = self._stamp._replace(drawn_ms=max(_now_ms(), self._stamp.drawn_ms + 1))
        self.vnc.show(self._drawn())
        return self._stamp.drawn_ms / 1000

    def _drawn(self) -> Pixels:
        _, _, width, height = region = self.game.region
        screen = np.zeros((height + stamps.HEIGHT, max(width, stamps.WIDTH), 4), np.uint8)
        region.of(screen)[:] = cv2.cvtColor(self._hosted.picture, cv2.COLOR_RGB2RGBA)
        stamps.draw(screen, 0, height, self._stamp)
        return screen

    def _on_key(self, key: int) -> None:
        if key in self._used_keys:
            self._tapped.add(key)
        elif key in PROBE_KEYS:
            self._stamp = self._stamp._replace(probed_ms=_now_ms())
        elif key == games.LOCKSTEP_KEY and self.game.is_lockstep:
            self.steps_owed += 1
            self._on_step_owed()


def _now_ms() -> int:
    return time.time_ns() // 10**6
