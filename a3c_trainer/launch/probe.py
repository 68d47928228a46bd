"""Resolving settings in a process of its own, since the user's code may crash or hang."""

import contextlib
import faulthandler
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

import msgspec

from a3c_trainer.errors import RunError, UsageError
from a3c_trainer.settings.groups import Settings
from a3c_trainer.supervisor import processes
from a3c_trainer.supervisor.link import json_line
from a3c_trainer.supervisor.member import START_SECONDS
from a3c_trainer.system import tensorflow_setup
from a3c_trainer.system.watchdog import Stuck, Watchdog

_TIMEOUT = re.compile(r"Timeout \(.*\)!\nThread 0x")  # How faulthandler's timer begins its dump.


class Request(msgspec.Struct):
    values: dict[str, Any]
    is_new: bool  # Then the defaults for the environment fill in the rest.
    own_flags: list[str] = []
    donor: dict[str, Any] | None = None  # The settings of the run that gives the first weights.
    wants_baseline: bool = False  # The returns of random play. A donor implies it.


class Resolution(msgspec.Struct):
    values: dict[str, Any]  # Of every setting.
    description: str  # Of the environment.
    own_flags: list[str]  # The settings that the request's own flags named.
    fixed: list[str]  # Those that a resume cannot change.
    unused: dict[str, str]  # Those with no effect on this run, and why.
    usual: list[str]  # Those whose values are defaults.
    remarks: list[str]  # Lines for the user.
    shapes: list[list[int]] | None  # Of the weights, if the network was built.


def ask(request: Request, on_wait: Callable[[], None] = lambda: None) -> Resolution:
    settings = Settings.parse(request.values)
    if settings.run.mode == "serial":  # It has no other process.
        return _resolve_here(request, settings)
    # Files, not pipes: a subprocess that the environment leaves behind would hold a pipe open.
    with tempfile.TemporaryFile("a+b") as reply, tempfile.TemporaryFile("w+b") as output:
        reply.write(json_line(request))
        reply.seek(0)
        command = processes.a3c_command("_probe")
        process = subprocess.Popen(
            command, stdin=reply, stdout=reply, stderr=output, start_new_session=True
        )
        try:
            while process.poll() is None:
                on_wait()
                time.sleep(0.02)
        finally:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        reply.seek(0)
        output.seek(0)
        last, printed = json.loads(reply.readlines()[-1]), output.read().decode(errors="replace")
    if "resolution" in last:
        return msgspec.convert(last["resolution"], Resolution)
    if "refusal" in last:
        raise UsageError(last["refusal"])
    stage = last.get("stage", "its import")
    if _TIMEOUT.search(printed):
        # Threads are listed newest first, and each with its innermost call first.
        where = re.search(r'File "(.*)", line (\d+) in (.*)', printed.rpartition("Thread 0x")[2])
        place = ", in {2}(), at {0}:{1}".format(*where.groups()) if where else ""
        raise _too_slow(settings, stage, f"no progress for {_patience(settings):.0f} s{place}")
    sys.stderr.write(printed)
    raise RunError(f"{settings.env.env_id} failed while it was being tried, during {stage}")


def answer(_: list[str]) -> NoReturn:
    processes.signal_when_parent_dies(signal.SIGKILL)
    request, reply = msgspec.convert(json.loads(sys.stdin.readline()), Request), os.dup(1)
    os.dup2(2, 1)  # What the environment prints is no part of the answer.
    faulthandler.enable()
    patience = _patience(Settings.parse(request.values))

    def tell(**news: Any) -> None:
        os.write(reply, json_line(news))
        faulthandler.dump_traceback_later(patience, exit=True)

    try:
        tell(resolution=_resolve(request, lambda stage: tell(stage=stage)))
    except UsageError as error:
        tell(refusal=str(error))
    except BaseException:
        traceback.print_exc()
    os._exit(0)  # Without waiting for the environment's threads.


def _resolve_here(request: Request, settings: Settings) -> Resolution:
    stages = ["its import"]

    def on_stage(stage: str) -> None:
        stages.append(stage)
        watchdog.tick()

    def give_up(stuck: Stuck) -> None:
        print(f"error: {_too_slow(settings, stages[-1], str(stuck))}", file=sys.stderr)
        if not tensorflow_setup.is_guest:
            os._exit(RunError.exit_code)

    try:
        with Watchdog(_patience(settings), give_up) as watchdog:
            return _resolve(request, on_stage)
    except Stuck as stuck:
        raise _too_slow(settings, stages[-1], str(stuck)) from stuck


def _resolve(request: Request, on_stage: Callable[[str], None]) -> Resolution:
    on_stage("its import")
    from a3c_trainer.launch.resolve import resolve  # Only this process pays for its imports.

    return resolve(request, on_stage)


def _patience(settings: Settings) -> float:
    return settings.run.hang_timeout + START_SECONDS


def _too_slow(settings: Settings, stage: str, detail: str) -> RunError:
    return RunError(
        f"{settings.env.env_id} was too slow during {stage}: {detail}. If it needs that long, "
        f"raise --hang-timeout from {settings.run.hang_timeout:g}"
    )
