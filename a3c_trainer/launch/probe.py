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
from typing import NoReturn

from a3c_trainer.errors import RunError, UsageError
from a3c_trainer.settings.groups import Settings

EXTRA_SECONDS = 30.0  # On top of the hang timeout, for imports.


@dataclasses.dataclass(frozen=True)
class Environment:
    env_id: str  # With its version.
    description: str
    spaces: str
    is_atari: bool
    has_images: bool
    is_continuous: bool


def examine(settings: Settings, command: list[str]) -> Environment:
    """`command` starts a process that calls `answer`. In serial mode there is no other process."""
    if settings.mode == "serial":
        return _examine_here(settings)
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
            raise RunError(f"{settings.env_id} crashed or hung while it was being tried")
    return Environment(**found)


def answer() -> NoReturn:
    settings = Settings.from_dict(json.load(sys.stdin))
    with open(os.dup(1), "w") as reply:
        os.dup2(2, 1)  # What the environment prints is no part of the answer.
        faulthandler.enable()
        faulthandler.dump_traceback_later(settings.hang_timeout + EXTRA_SECONDS, exit=True)
        try:
            found = dataclasses.asdict(_examine_here(settings))
        except UsageError as error:
            found = {"refusal": str(error)}
        json.dump(found, reply)
    os._exit(0)  # Without waiting for the environment's threads.


def _examine_here(settings: Settings) -> Environment:
    # Here, so that only this process pays for the imports.
    from gymnasium.spaces import Box, Discrete

    from a3c_trainer import envs
    from a3c_trainer.environments import checker as contract
    from a3c_trainer.environments import ids
    from a3c_trainer.system import imports, tensorflow_setup

    env = envs.make_raw(settings)
    try:
        encoder = contract.check(env, settings)
    finally:
        contract.close(env)
    settings.require_algorithm_fit(isinstance(env.action_space, Discrete))
    if settings.model:
        tensorflow_setup.load(quietly=True)  # Before the user's module imports it.
        imports.model_factory(settings)
    elif encoder.images and settings.preset != "classic":
        settings.require_convolutions_fit()
    spaces = contract.describe_spaces(encoder, env.action_space)
    is_atari = bool(envs.game_of(env))
    if settings.is_remote:
        env_id, description = settings.env_id, env.get_wrapper_attr("game").describe()
    else:
        assert env.spec
        module, colon, _ = settings.env_id.rpartition(":")
        env_id = f"{module}{colon}{env.spec.id}"
        description = ids.describe(env.spec) + ("" if is_atari else f" It has {spaces}.")
    return Environment(
        env_id=env_id,
        description=description,
        spaces=spaces,
        is_atari=is_atari,
        has_images=bool(encoder.images),
        is_continuous=isinstance(env.action_space, Box),
    )
