"""The functions of `import a3c_trainer`. Each imports what it needs when it is called."""

import codecs
import dataclasses
import functools
import locale
import os
import select
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from a3c_trainer.errors import INTERRUPTED, RunError, UsageError
from a3c_trainer.logdir import passwords
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.groups import Environment
from a3c_trainer.settings.playing import Playing
from a3c_trainer.system import imports, tensorflow_setup

if TYPE_CHECKING:
    import gymnasium

    from a3c_trainer.evaluation.episodes import Evaluation
    from a3c_trainer.evaluation.policy import Policy

POLL_SECONDS = 0.1
Place = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Result:
    log_dir: Path
    state: str  # finished or stopped; running, if the mode is a detached one.
    reason: str | None
    steps: int
    episodes: int
    score: float | None
    seconds: float
    warnings: list[str] = dataclasses.field(default_factory=list, hash=False)


def fit(
    env_id: str | Callable[..., Any],
    log_dir: Place,
    *,
    on_progress: Callable[[Any], object] | None = None,
    **settings: Any,
) -> Result:
    """Train until a limit is met, or resume the run in `log_dir`.

    `settings` are the flags of `a3c train`, as in `max_steps=50_000`. The mode is "child" and
    TensorBoard is not started, unless they say otherwise. `mode="serial"` trains in this process.
    `on_progress` gets the run's status about once a second, and ends the run by returning False.
    """
    from a3c_trainer import train
    from a3c_trainer.launch import flags
    from a3c_trainer.launch.watcher import Watcher
    from a3c_trainer.supervisor import status

    run = RunDir(os.fspath(log_dir))
    run.require_own()
    filed = flags.read_file(os.fspath(settings["config"])) if "config" in settings else {}
    mode = "child" if "format_version" in filed else filed.get("mode", "child")  # Of one launch.
    defaults = {"mode": mode, "tensorboard": filed.get("tensorboard", False)}
    settings = _by_name({"env_id": env_id, **defaults, **settings})
    if not (on_progress is None or callable(on_progress)):
        raise UsageError(f"on_progress must be a function, not {on_progress!r:.80}")
    env_id, watcher = settings["env_id"], Watcher(run, on_progress)
    algo = flags.algo_of({**filed, **settings, "log_dir": run})
    arguments = [f"--log-dir={run}", *passwords.take_from_flags(flags.spelt_out(settings, algo))]
    arguments += [f"--import-path={path}" for path in _own_import_paths()]
    if settings["mode"] == "serial":
        tensorflow_setup.be_a_guest()
        train.launch_with(arguments, since=time.time(), watcher=watcher)
    else:
        try:
            _train_elsewhere(arguments, watcher.follow)
        except RunError as error:
            if watcher.has_had_enough and status.current(run).state == "stopped":
                pass  # A detached launch takes that for a failure, if it was still starting.
            elif _is_registered_only_here(env_id, error):
                raise UsageError(
                    f"{env_id} is registered only in this process: name the module that registers "
                    f"it, as in 'myenv:{env_id}', or pass mode='serial'"
                ) from None
            else:
                raise
    while on_progress and not status.current(run).has_ended:  # In the detached modes.
        watcher.follow()
        time.sleep(POLL_SECONDS)
    end = status.current(run)
    if end.state == "failed" and settings["mode"] not in ("tmux", "nohup"):  # An earlier launch.
        end.state, end.reason = "finished", "it had already met a limit"
    watcher.show(end)
    if watcher.error:
        raise watcher.error
    counts = end.steps, end.episodes, end.score, end.seconds
    return Result(run.path, end.state, end.reason, *counts, end.warnings)


def load(log_dir: Place, checkpoint: Place | int = "latest", *, trust: bool = False) -> "Policy":
    """The policy of a live or an ended run. `checkpoint` is latest, best, a step, or a file.

    Another user's run needs `trust` if it names modules, since those are imported.
    """
    tensorflow_setup.be_a_guest()
    return policy_of(RunDir(os.fspath(log_dir), is_read_only=True), str(checkpoint), trust)


def evaluate(
    policy: "Policy | Place",
    episodes: int = 10,
    *,
    greedy: bool = False,
    seed: int = 0,
    max_episode_steps: int | None = None,
    video: Place | None = None,
    env_id: str | None = None,
    env_kwargs: dict[str, Any] | None = None,
    noop_max: int | None = None,
    opponent: "Policy | Place | None" = None,
) -> "Evaluation":
    """Play whole episodes with a policy, or with the latest one in a log directory."""
    from a3c_trainer.evaluation import screens

    counts = {"episodes": episodes, "seed": seed, "max_episode_steps": max_episode_steps}
    conditions = {"env_id": env_id, "env_kwargs": env_kwargs or {}, "noop_max": noop_max}
    how = Playing.parse({**counts, **conditions, "greedy": bool(greedy), "video": video})
    if opponent is not None:
        how = msgspec.structs.replace(how, opponent=str(opponent))
    screens.require(how)
    policy = load(policy) if isinstance(policy, str | os.PathLike) else policy
    from a3c_trainer.evaluation import episodes as playing

    if isinstance(opponent, str | os.PathLike):
        opponent = None if opponent == "random" else load(opponent)
    return playing.evaluate(policy, how, opponent=opponent)


def connect(
    env_id: str, remote: str | None = None, *, timeout: float = 60, **env_kwargs: Any
) -> "gymnasium.Env[Any, Any]":
    """A Gymnasium environment on a remote, such as "vnc://localhost:5900+15900", or on its own."""
    from a3c_trainer.environments.vnc import env

    remote = remote and passwords.take_from(remote)
    given = {"env_id": env_id, "env_kwargs": env_kwargs, "remotes": remote, "hang_timeout": timeout}
    settings = Environment.parse({**given, "import_paths": list(map(str, _own_import_paths()))})
    if not settings.is_remote or "," in (remote or ""):
        raise UsageError("connect takes a gym-core, browser or flashgames id, and one remote")
    return env.for_run(settings, {})


def policy_of(
    run: RunDir, checkpoint: str, trust: bool, working_dir: str | None = None
) -> "Policy":
    from a3c_trainer.logdir import tasks
    from a3c_trainer.logdir.checkpoint import load_named
    from a3c_trainer.supervisor import status

    advice = "add --trust, or in Python load it with trust=True"
    settings = run.read_settings() if trust else run.settings_to_run(advice)
    saved = load_named(run, checkpoint)  # Before TensorFlow, to refuse quickly.
    settings = settings.of_task(tasks.number_of(saved))
    # The user's modules may have moved, with the run, to where it is now used.
    paths, owners = settings.env.import_paths, settings.env.import_owners
    paths = paths if trust else imports.still_trusted(paths, owners)
    settings = settings.replace(import_paths=[*paths, os.getcwd()])
    if settings.env.remotes and not status.current(run).has_ended:
        settings = settings.beside_the_workers()
    passwords.recall(run)
    if working_dir and working_dir in paths and os.access(working_dir, os.X_OK):
        os.chdir(working_dir)
    tensorflow_setup.load(quietly=True, uses_gpu=False)
    from a3c_trainer.evaluation.policy import Policy

    return Policy(settings, saved)


def _by_name(settings: dict[str, Any]) -> dict[str, Any]:
    """With `module:name` in place of each function or class."""
    name_of = functools.partial(imports.name_of, in_this_process=settings["mode"] == "serial")
    named = {
        k: name_of(v) for k, v in settings.items() if k in ("env_id", "wrapper", "model", "algo")
    }
    if isinstance(wrappers := settings.get("wrapper", ""), list | tuple | None):
        named["wrapper"] = [name_of(wrapper) for wrapper in wrappers or []]
    return settings | named


def _is_registered_only_here(env_id: object, error: RunError) -> bool:
    registered_here = getattr(sys.modules.get("gymnasium"), "registry", {})
    return env_id in registered_here and str(error).startswith("there is no environment")


def _own_import_paths() -> list[Path]:
    """The run must find what we can import, such as the modules beside a script."""
    paths = [Path(path).absolute() for path in sys.path]
    installed = {sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}
    return [p for p in paths if p.is_dir() and not any(map(p.is_relative_to, installed))]


def _train_elsewhere(arguments: list[str], on_wait: Callable[[], None]) -> None:
    """In fresh processes, so it does not matter what this one has imported or started."""
    from a3c_trainer.launch import command_line
    from a3c_trainer.supervisor import processes

    words, variables = command_line.without_secrets(arguments)
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        with subprocess.Popen(
            processes.a3c_command("_fit", *words),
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
                    print(decode(data), end="", flush=True)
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
