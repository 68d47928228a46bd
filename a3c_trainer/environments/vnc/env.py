"""A remote as a Gymnasium environment."""

import collections
import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import msgspec
import numpy as np

from a3c_trainer.environments.vnc import games
from a3c_trainer.environments.vnc.own_server import OwnServer
from a3c_trainer.environments.vnc.rfb import Pixels
from a3c_trainer.environments.vnc.session import Session
from a3c_trainer.errors import Refusal, RemoteError, RunError
from a3c_trainer.logdir import passwords
from a3c_trainer.settings import addresses
from a3c_trainer.settings.addresses import Remote
from a3c_trainer.settings.groups import Environment

FIRST_VNC_PORT = 5900
REPORT_SECONDS = 2.0
MAX_BACKOFF = 8.0
GIVE_UP_SECONDS = 900.0  # As long as universe-starter-agent waited for a remote to start.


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
                remote = self.remote
                assert remote
                password = self.server.password if self.server else passwords.of(remote)
                self._session = Session(self.game, remote, password, self._timeout, self._on_wait)
            return self._session.reset(seed), {}

    def step(self, action: Any) -> tuple[Pixels, float, bool, bool, dict[str, Any]]:
        if self._session is None:
            raise gym.error.ResetNeeded("call reset first, and again after a failure")
        with self._naming_failures():
            picture, news, diagnostics = self._session.step(self._presses[action])
        self._steps += 1
        self.metadata["diagnostics_in_info"] = tuple(diagnostics)  # They are no episode's metrics.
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
    """Make the environment to try or evaluate a run on: its first remote, if it was given any."""
    remote = next(iter(addresses.remotes_in(settings.remotes))) if settings.remotes else None
    kwargs = {**settings.env_kwargs, **more_kwargs}
    return RemoteEnv(msgspec.structs.replace(settings, env_kwargs=kwargs), remote)


class Reconnecting(gym.Wrapper[Pixels, Any, Pixels, Any]):
    """Brings a worker's remote back after a failure, and tells how it is doing.

    A failure in `step` is raised, so that the episode is dropped. `reset` outlasts failures.
    """

    def __init__(
        self,
        settings: Environment,
        task: int,
        scratch: str,
        on_wait: Callable[[], None],
        post: Callable[[dict[str, Any]], None],
        log: Callable[[dict[str, float]], None],
    ) -> None:
        """`post` is given the remote's state for the live view, and `log` TensorBoard's scalars."""
        remote = list(addresses.remotes_in(settings.remotes))[task] if settings.remotes else None
        server = OwnServer(settings, FIRST_VNC_PORT + task, scratch)
        self._remote_env = RemoteEnv(settings, remote, server, on_wait)
        super().__init__(self._remote_env)
        self._on_wait, self._post, self._log = on_wait, post, log
        self._samples = collections.defaultdict[str, list[float]](list)
        self._sampled_from = time.monotonic()
        self._failing_since: float | None = None
        self._backoff = 0.0
        self._state: dict[str, Any] = {"failures": 0, "last_error": None}
        self._tell("connecting")

    def reset(self, **kwargs: Any) -> tuple[Pixels, dict[str, Any]]:
        while True:
            retry_at = time.monotonic() + (self._backoff if self._failing_since else 0)
            while time.monotonic() < retry_at:
                self._on_wait()
                time.sleep(0.1)
            try:
                began = time.monotonic()
                first = self.env.reset(**kwargs)
            except RemoteError as error:
                self._on_failure(error)
                continue
            self._sampled_from += time.monotonic() - began
            if self._state["state"] != "running":
                self._samples.clear()
                self._sampled_from = time.monotonic()
                self._tell("running")
            return first

    def step(self, action: Any) -> tuple[Pixels, Any, bool, bool, dict[str, Any]]:
        try:
            outcome = self.env.step(action)
        except RemoteError as error:
            self._on_failure(error)
            raise
        for name, value in outcome[-1].items():
            self._samples[name].append(value)
        if outcome[-1]["reward_count"]:  # Pixels alone do not show that it works.
            self._failing_since = None
        if time.monotonic() - self._sampled_from > REPORT_SECONDS:
            self._report()
        return outcome

    def _report(self) -> None:
        means = {name: statistics.fmean(values) for name, values in self._samples.items()}
        rate = len(self._samples["reward_count"]) / (time.monotonic() - self._sampled_from)
        means |= {"fps_within_episode": rate, "vnc_updates_n_ps": rate * means["vnc_updates_n"]}
        self._samples.clear()
        self._sampled_from = time.monotonic()
        self._log({f"diagnostics/{name}": mean for name, mean in means.items()})
        self._tell("running", rate, means.get("reaction_time"))

    def _on_failure(self, error: RemoteError) -> None:
        now = time.monotonic()
        self._backoff = min(max(1.0, 2 * self._backoff), MAX_BACKOFF) if self._failing_since else 0
        self._failing_since = self._failing_since or now
        self._state |= {"failures": self._state["failures"] + 1, "last_error": str(error)[:400]}
        if isinstance(error, Refusal):
            raise RunError(str(error)) from None
        if now - self._failing_since > GIVE_UP_SECONDS:
            raise RunError(f"{error}; giving up after {GIVE_UP_SECONDS / 60:.0f} minutes") from None
        print(f"warning: {error}; trying again")
        self._tell("down")

    def _tell(self, state: str, rate: float | None = None, reaction: float | None = None) -> None:
        remote, server = self._remote_env.remote, self._remote_env.server
        self._state |= {
            "address": remote and str(remote),
            "viewer": remote and f"{remote.host}:{remote.vnc_port}",
            "pid": server.process.pid if server and server.process else None,
            "state": state,
            "steps_per_second": rate,
            "reaction_time": reaction,
        }
        self._post(dict(self._state))
