"""Resolving settings in a process of its own, since the user's code may crash or hang."""

import contextlib
import faulthandler
import json
import os
import signal
import subprocess
import sys
import tempfile
from typing import Any, NoReturn

import msgspec

from a3c_trainer.errors import RunError, UsageError
from a3c_trainer.settings.groups import Settings
from a3c_trainer.supervisor import processes

EXTRA_SECONDS = 30.0  # On top of the hang timeout, for imports.


class Request(msgspec.Struct):
    values: dict[str, Any]
    is_new: bool  # Then the defaults for the environment fill in the rest.
    own_flags: list[str] = []


class Resolution(msgspec.Struct):
    values: dict[str, Any]  # Of every setting.
    description: str  # Of the environment.
    own_flags: list[str]  # The settings that the request's own flags named.
    fixed: list[str]  # Those that a resume cannot change.
    unused: dict[str, str]  # Those with no effect on this run, and why.


def ask(request: Request) -> Resolution:
    settings = Settings.parse(request.values)
    if settings.run.mode == "serial":  # It has no other process.
        return _resolve(request)
    # Files, not pipes: a subprocess that the environment leaves behind would hold a pipe open.
    with tempfile.TemporaryFile() as reply, tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            processes.a3c_command("_probe"),
            stdin=subprocess.PIPE,
            stdout=reply,
            stderr=output,
            start_new_session=True,
        )
        try:
            process.communicate(json.dumps(msgspec.to_builtins(request)).encode())
        finally:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        reply.seek(0)
        output.seek(0)
        found = json.loads(reply.read() or "null")
        if isinstance(found, str):
            raise UsageError(found)
        if not found:
            sys.stderr.write(output.read().decode(errors="replace"))
            raise RunError(f"{settings.env.env_id} crashed or hung while it was being tried")
    return msgspec.convert(found, Resolution)


def answer(_: list[str]) -> NoReturn:
    processes.signal_when_parent_dies(signal.SIGKILL)
    request = msgspec.convert(json.load(sys.stdin), Request)
    with open(os.dup(1), "w") as reply:
        os.dup2(2, 1)  # What the environment prints is no part of the answer.
        faulthandler.enable()
        patience = Settings.parse(request.values).run.hang_timeout + EXTRA_SECONDS
        faulthandler.dump_traceback_later(patience, exit=True)
        try:
            json.dump(msgspec.to_builtins(_resolve(request)), reply)
        except UsageError as error:
            json.dump(str(error), reply)
    os._exit(0)  # Without waiting for the environment's threads.


def _resolve(request: Request) -> Resolution:
    from a3c_trainer.launch.resolve import resolve  # Only this process pays for its imports.

    return resolve(request)
