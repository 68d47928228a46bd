"""How a call of `fit` or `study` becomes a command, and runs in processes of its own."""

import codecs
import contextlib
import locale
import os
import re
import select
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from a3c_trainer.errors import INTERRUPTED, RunError, UsageError
from a3c_trainer.logdir import passwords
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.system import inline

POLL_SECONDS = 0.1
CODE = ("env_id", "wrapper", "model", "algo", "evaluate_env_id")  # May be functions or classes.


def arguments(settings: dict[str, Any], algo: str, run: RunDir) -> list[str]:
    from a3c_trainer.launch import flags

    words = passwords.take_from_flags(flags.spelt_out(settings, algo))
    return [f"--log-dir={run}", *words, *(f"--import-path={x}" for x in own_import_paths())]


def by_name(settings: dict[str, Any]) -> dict[str, Any]:
    """With `module:name` in place of each function or class."""
    named = {key: inline.name_of(value, key) for key, value in settings.items() if key in CODE}
    if isinstance(wrappers := settings.get("wrapper", ""), list | tuple | None):
        named["wrapper"] = [inline.name_of(wrapper, "wrapper") for wrapper in wrappers or []]
    return settings | named


@contextlib.contextmanager
def shipped(settings: dict[str, Any]) -> Iterator[list[str]]:
    """The flags by which other processes find what only this one has."""
    texts = re.findall(r"'__main__:(\w+)'", str([settings.get(name) for name in CODE]))
    names = [name for name in dict.fromkeys(texts) if hasattr(sys.modules["__main__"], name)]
    if names and (settings["mode"] != "child" or settings.get("listen")):
        raise UsageError(
            f"{names[0]} exists only in this process, which the workers of this run could outlast "
            "or not reach: pass mode='child' and no `listen`, or move it to a module"
        )
    with inline.shipped(names, "pass mode='serial', or move it to a module") as paths:
        yield [f"--import-path={path}" for path in paths]


def is_registered_only_here(env_id: object, error: RunError) -> bool:
    registered_here = getattr(sys.modules.get("gymnasium"), "registry", {})
    return env_id in registered_here and str(error).startswith("there is no environment")


def own_import_paths() -> list[Path]:
    """The run must find what we can import, such as the modules beside a script."""
    paths = [Path(path).absolute() for path in sys.path]
    installed = {sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}
    return [p for p in paths if p.is_dir() and not any(map(p.is_relative_to, installed))]


def run_elsewhere(command: list[str], output: TextIO, on_wait: Callable[[], None]) -> None:
    """In fresh processes, so it does not matter what this one has imported or started."""
    from a3c_trainer.launch import command_line
    from a3c_trainer.supervisor import processes

    words, variables = command_line.without_secrets(command[1:])
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        with subprocess.Popen(
            processes.a3c_command(command[0], *words),
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,  # Or Ctrl-C would reach it twice, and it would not save.
        ) as process:
            assert process.stdout
            decode = codecs.getincrementaldecoder(locale.getpreferredencoding())("replace").decode
            try:
                while data := _next_output(process.stdout.fileno(), on_wait):
                    # A notebook shows only what goes through here.
                    print(decode(data), end="", file=output, flush=True)
            except BaseException:
                process.send_signal(signal.SIGINT)
                process.communicate()
                raise
        errors.seek(0)
        message = errors.read().strip().removeprefix("error: ")
    if process.returncode not in (0, INTERRUPTED):
        kind = UsageError if process.returncode == UsageError.exit_code else RunError
        raise kind(message or f"the trainer ended with code {process.returncode}")


def _next_output(descriptor: int, on_wait: Callable[[], None]) -> bytes:
    on_wait()
    while not select.select([descriptor], [], [], POLL_SECONDS)[0]:
        on_wait()
    return os.read(descriptor, 2**16)
