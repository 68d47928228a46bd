"""Looks after a worker's remote: it brings it back after a failure, and tells how it is doing."""

import collections
import statistics
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from a3c_trainer.environments.vnc.env import RemoteEnv
from a3c_trainer.environments.vnc.own_server import OwnServer
from a3c_trainer.environments.vnc.rfb import Pixels
from a3c_trainer.errors import Refusal, RemoteError, RunError
from a3c_trainer.logdir import passwords
from a3c_trainer.settings import addresses
from a3c_trainer.settings.groups import Environment

FIRST_VNC_PORT = 5900
REPORT_SECONDS = 2.0
MAX_BACKOFF = 8.0
GIVE_UP_SECONDS = 900.0  # As long as universe-starter-agent waited for a remote to start.


class Attendant(gym.Wrapper[Pixels, Any, Pixels, Any]):
    """A failure in `step` is raised, so that the episode is dropped. `reset` outlasts failures."""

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
        viewer = remote and f"{remote.host}:{remote.vnc_port}"
        self._state |= {
            "address": remote and str(remote),
            "viewer": f"{viewer}, with {passwords.hint()}" if viewer and server else viewer,
            "pid": server.process.pid if server and server.process else None,
            "state": state,
            "steps_per_second": rate,
            "reaction_time": reaction,
        }
        self._post(dict(self._state))
