"""Plain environments and remotes as one vector environment: the only loop over copies."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from a3c_trainer.environments import spaces
from a3c_trainer.environments.encoder import Encoder
from a3c_trainer.environments.rewards import as_number
from a3c_trainer.environments.spaces import Env
from a3c_trainer.errors import RemoteError

# Keys of a vector environment's `info`. Each has an entry for each copy.
MASKS = "a3c_trainer.masks"  # Flat ones.
OWN_INFO = "a3c_trainer.info"  # As the copy gave it.
LIVES = "a3c_trainer.lives"
WAS_RESET = "a3c_trainer.was_reset"  # At the end of an episode, or in the middle of one.
IS_IDLE = "a3c_trainer.is_idle"  # It has sat this step out, and shows what it showed before.


class Copies(VectorEnv[Any, Any, Any]):
    """Gymnasium's own takes longer to merge each `info` than a small task does to step."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        envs: list[Env],
        encoder: Encoder,
        on_step: Callable[[], None] = lambda: None,
        outlasts_remotes: bool = False,
    ) -> None:
        """Its observations have only the parts that the `encoder` takes."""
        self.envs, self.num_envs = envs, len(envs)
        self.single_observation_space = envs[0].observation_space
        self.single_action_space = envs[0].action_space
        self.extras: dict[str, Any] = {}  # Entries of `info` to pass on, with their defaults.
        self.playing: Sequence[int] = range(len(envs))  # The others are idle.
        self.observations: list[Any] = [None] * len(envs)  # As the copies gave them.
        self._encoder, self._on_step, self._outlasts_remotes = encoder, on_step, outlasts_remotes
        self._emulators = [env.unwrapped.ale for env in envs if hasattr(env.unwrapped, "ale")]
        self._leaves: list[Any] = [None] * len(envs)
        self._masks: list[Any] = [None] * len(envs)
        self._infos: list[Any] = [None] * len(envs)
        self._is_over = [True] * len(envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """`seed` has one for each copy. As in Gymnasium, `options` may have a "reset_mask"."""
        rows = np.flatnonzero(options["reset_mask"]).tolist() if options else self.playing
        for row in rows:
            self._is_over[row] = True
        observations, *_, info = self._play(rows, [None] * self.num_envs, seed)
        return observations, info

    def step(self, actions: Any) -> Any:
        return self._play(self.playing, spaces.rows_of(self.single_action_space, actions))

    def end(self, copies: Any) -> None:
        """The next step resets these."""
        for row in np.flatnonzero(copies):
            self._is_over[row] = True

    def entries(self) -> dict[str, Any]:
        """The `extras` of each copy's last `info`."""
        extras = self.extras.items()
        return {name: [(x or {}).get(name, usual) for x in self._infos] for name, usual in extras}

    def _play(self, rows: Sequence[int], actions: list[Any], seeds: Any = None) -> Any:
        outcomes = [(0.0, False, False, False)] * self.num_envs
        for row in rows:
            try:
                outcomes[row] = self._advance(row, actions[row], seeds[row] if seeds else None)
            except Exception as error:
                if self.num_envs > 1:
                    error.add_note(f"(in copy {row})")
                raise
            self._on_step()
        rewards, terminated, truncated, was_reset = map(np.array, zip(*outcomes, strict=True))
        info = {OWN_INFO: self._infos, WAS_RESET: was_reset}
        if len(self.playing) < self.num_envs:
            info[IS_IDLE] = ~np.isin(np.arange(self.num_envs), self.playing)
        if self._emulators:
            info[LIVES] = np.array([emulator.lives() for emulator in self._emulators])
        observations, more = self._batch()
        return observations, rewards, terminated, truncated, info | more | self.entries()

    def _batch(self) -> tuple[Any, dict[str, Any]]:
        """The observations, and more for `info`."""
        masks = {MASKS: np.array(self._masks)} if self._encoder.masks else {}
        return self._encoder.batch_of(self._leaves), masks

    def _encoder_for(self, info: Any) -> tuple[Encoder, bool]:
        """That of the agent who is shown this `info`, and whether it has left the episode."""
        return self._encoder, False

    def _advance(self, row: int, action: Any, seed: int | None) -> tuple[float, bool, bool, bool]:
        """Act, or reset the copy if its episode is over."""
        env, was_over = self.envs[row], self._is_over[row]
        reward: Any = 0.0
        terminated = truncated = False
        while True:
            try:
                if was_over:
                    observation, info = env.reset(seed=seed)
                else:
                    observation, reward, terminated, truncated, info = env.step(action)
                break
            except RemoteError:
                if not self._outlasts_remotes:
                    raise
                was_over, seed = True, None  # It has been reported, and `reset` connects again.
        self._is_over[row] = is_over = bool(terminated or truncated)
        self.observations[row], self._infos[row] = observation, info
        encoder, has_left = self._encoder_for(info)
        self._leaves[row] = encoder.leaves_of(observation)
        if masks := encoder.masks:
            try:
                self._masks[row] = np.array(masks.flat(masks.read(env, observation, info)))
            except Exception:
                if not (is_over or has_left):
                    raise
                self._masks[row] = masks.flat(None)  # There need be none any more.
        return as_number(reward), bool(terminated), bool(truncated), was_over
