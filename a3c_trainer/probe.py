"""Trying the environment before a launch, in a process of its own: it may crash or hang."""

import contextlib
import dataclasses
import faulthandler
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from typing import NoReturn

from a3c_trainer.config import Settings
from a3c_trainer.errors import RunError, UsageError

EXTRA_SECONDS = 30.0  # On top of the hang timeout, for imports.
CLOSE_SECONDS = 3.0


@dataclasses.dataclass(frozen=True)
class Environment:
    env_id: str  # With its version.
    description: str
    spaces: str
    is_atari: bool
    has_images: bool


def examine(settings: Settings, command: list[str]) -> Environment:
    """`command` starts a process that calls `answer`."""
    # Files, not pipes: a subprocess that the environment leaves behind would hold a pipe open.
    with tempfile.TemporaryFile() as reply, tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=reply, stderr=output, start_new_session=True
        )
        try:
            process.communicate(json.dumps(dataclasses.asdict(settings)).encode())
        finally:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        reply.seek(0)
        output.seek(0)
        found = json.loads(reply.read() or "{}")
        if "refusal" in found:
            raise UsageError(found["refusal"])
        if not found:
            sys.stderr.write(output.read().decode(errors="replace"))
            raise RunError(f"{settings.env_id} crashed or hung while it was being built")
    return Environment(**found)


def answer() -> NoReturn:
    settings = Settings.from_dict(json.load(sys.stdin))
    with open(os.dup(1), "w") as reply:
        os.dup2(2, 1)  # What the environment prints is no part of the answer.
        faulthandler.enable()
        faulthandler.dump_traceback_later(settings.hang_timeout + EXTRA_SECONDS, exit=True)
        try:
            found = dataclasses.asdict(_build(settings))
        except UsageError as error:
            found = {"refusal": str(error)}
        json.dump(found, reply)
    os._exit(0)  # Without waiting for the environment's threads.


def _build(settings: Settings) -> Environment:
    # Here, so that only this process pays for the imports.
    from gymnasium.spaces import flatdim

    from a3c_trainer import envs

    env = envs.make(settings)
    assert env.spec
    module, colon, _ = settings.env_id.rpartition(":")
    has_images = isinstance(env, envs.Frames)  # Their shape follows from the settings alone.
    if has_images and settings.preset != "classic":
        settings.require_convolutions_fit()
    observations = (
        "images" if has_images else f"observations of shape {env.observation_space.shape}"
    )
    actions = f"{type(env.action_space).__name__} actions of size {flatdim(env.action_space)}"
    found = Environment(
        env_id=f"{module}{colon}{env.spec.id}",
        description=envs.describe(env),
        spaces=f"{observations} and {actions}",
        is_atari=envs.is_atari(env.spec),
        has_images=has_images,
    )
    closing = threading.Thread(target=env.close, daemon=True)  # A hang in it is no reason to fail.
    closing.start()
    closing.join(CLOSE_SECONDS)
    return found
