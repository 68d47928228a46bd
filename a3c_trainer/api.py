"""The functions of `import a3c_trainer`. Each imports what it needs when it is called."""

import contextlib
import dataclasses
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from a3c_trainer.errors import RunError, UsageError
from a3c_trainer.launch import calls
from a3c_trainer.logdir import passwords
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.fields import plain_value
from a3c_trainer.settings.groups import Environment
from a3c_trainer.settings.playing import Playing
from a3c_trainer.system import display, imports, tensorflow_setup

if TYPE_CHECKING:
    import gymnasium

    from a3c_trainer.evaluation.episodes import Evaluation
    from a3c_trainer.evaluation.policy import Policy
    from a3c_trainer.studies.comparison import Comparison
    from a3c_trainer.supervisor.status import Status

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


@dataclasses.dataclass(frozen=True)
class StudyResult(Result):
    """One run of a study. Its state may also be failed."""

    settings: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)  # That vary.


def fit(
    env_id: str | Callable[..., Any],
    log_dir: Place,
    *,
    on_progress: Callable[[Any], object] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Result:
    """Train until a limit is met, or resume the run in `log_dir`.

    `settings` are the flags of `a3c train`, as in `max_steps=50_000`. The mode is "child" and
    TensorBoard is not started, unless they say otherwise. `mode="serial"` trains in this process.
    `on_progress` gets the run's status about once a second, and ends the run by returning False.
    Its `status.set(learning_rate=1e-4)` makes the changes that `a3c set` can.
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
    settings = calls.by_name({"env_id": env_id, **defaults, **settings})
    if not (on_progress is None or callable(on_progress)):
        raise UsageError(f"on_progress must be a function, not {on_progress!r:.80}")
    env_id, watcher = settings["env_id"], Watcher(run, on_progress)
    arguments = calls.arguments(settings, flags.algo_of({**filed, **settings, "log_dir": run}), run)
    with display.stream(quiet) as output:
        try:
            if settings["mode"] == "serial":
                tensorflow_setup.be_a_guest()
                watcher.output = sys.stdout if quiet else output
                with contextlib.redirect_stdout(output):
                    train.launch_with(arguments, since=time.time(), watcher=watcher)
            else:
                with calls.shipped(settings) as paths:
                    calls.run_elsewhere(["_fit", *arguments, *paths], output, watcher.follow)
        except RunError as error:
            if settings["mode"] == "serial":
                raise
            if watcher.has_had_enough and status.current(run).state == "stopped":
                pass  # A detached launch takes that for a failure, if it was still starting.
            elif calls.is_registered_only_here(env_id, error):
                raise UsageError(
                    f"{env_id} is registered only in this process: name the module that registers "
                    f"it, as in 'myenv:{env_id}', or pass mode='serial'"
                ) from None
            else:
                raise
    while on_progress and not status.current(run).has_ended:  # In the detached modes.
        watcher.follow()
        time.sleep(calls.POLL_SECONDS)
    end = status.current(run)
    if end.state == "failed" and settings["mode"] not in ("tmux", "nohup"):  # An earlier launch.
        end.state, end.reason = "finished", "it had already met a limit"
    watcher.show(end)
    if watcher.error:
        raise watcher.error
    return Result(**_outcome(run, end))


def study(
    env_id: str | Callable[..., Any],
    log_dir: Place,
    *,
    seeds: int | Iterable[int] = (1, 2, 3),
    vary: Mapping[str, Iterable[Any]] | None = None,
    cpus: int | None = None,
    quiet: bool = False,
    **settings: Any,
) -> list[StudyResult]:
    """Train each of the `seeds` with every combination in `vary`, or go on with that study.

    `vary` has each setting's values, as in `{"gamma": [0.9, 0.99]}`. A number of `seeds` counts
    from 1. The other `settings` are as for `fit`. A run that fails raises nothing.
    """
    from a3c_trainer.launch import flags
    from a3c_trainer.logdir.studydir import Record
    from a3c_trainer.supervisor import status

    folder, grid = RunDir(os.fspath(log_dir)), dict[str, list[Any]]()
    settings = calls.by_name({"env_id": env_id, **settings})
    for name, values in (vary or {}).items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise UsageError(f"vary[{name!r}] must be a list of values, not {values!r:.80}")
        grid[name] = [calls.by_name({name: plain_value(x)})[name] for x in values]
    filed = flags.read_file(os.fspath(settings["config"])) if "config" in settings else {}
    arguments = calls.arguments(settings, (filed | settings).get("algo", "a3c"), folder)
    for name, values in grid.items():
        texts = (json.dumps(value, default=plain_value) for value in values)
        arguments.append(f"--vary={name}={','.join(texts)}")
    seeds = range(1, seeds + 1) if isinstance(seeds, int) else seeds
    arguments += [f"--seeds={','.join(map(str, seeds))}", *[f"--cpus={cpus}"] * (cpus is not None)]
    with (
        display.stream(quiet) as output,
        calls.shipped(settings | grid | {"mode": "child"}) as paths,
    ):
        calls.run_elsewhere(["_study", *arguments, *paths], output, lambda: None)
    record, results = Record.read(folder), []
    for name in record.latest:
        run, asked = RunDir(folder.path / name), record.runs[name]
        has = (run.read_settings().flat() if run.config.exists() else {}) | asked
        varied = {key: has.get(key) for key in (*record.varied, "seed")}
        results.append(StudyResult(**_outcome(run, status.current(run)), settings=varied))
    return results


def compare(*dirs: Place, y: str | None = None, step: int | None = None) -> "Comparison":
    """Group runs or studies by the settings that differ, and say which their seeds tell apart.

    It has `groups`, `pairs` and the `step`, and prints as the table of `a3c compare`.
    """
    from a3c_trainer.studies import comparison

    return comparison.compare([os.fspath(place) for place in dirs], y, step)


def load(
    log_dir: Place,
    checkpoint: Place | int = "latest",
    *,
    trust: bool = False,
    role: str | None = None,
) -> "Policy":
    """The policy of a live or an ended run. `checkpoint` is latest, best, a step, or a file.

    Another user's run needs `trust` if it names modules, since those are imported. In a game it
    plays every role, unless it is given one.
    """
    tensorflow_setup.be_a_guest()
    run = RunDir(os.fspath(log_dir), is_read_only=True)
    return policy_of(run, str(checkpoint), trust, role=role)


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
    role: str | None = None,
    baseline: str | Callable[[Any], Any] | None = None,
    record: Place | None = None,
) -> "Evaluation":
    """Play whole episodes with a policy, or with the latest one in a log directory.

    A `baseline` plays the same seeds: "random", or a function from an observation to an action.
    `record` is a folder for a Minari dataset of the episodes, which are any baseline's.
    """
    from a3c_trainer.evaluation import screens

    counts = {"episodes": episodes, "seed": seed, "max_episode_steps": max_episode_steps}
    conditions = {"env_id": env_id, "env_kwargs": env_kwargs or {}, "noop_max": noop_max}
    more = {"video": video, "record": record, "baseline": None if callable(baseline) else baseline}
    how = Playing.parse({**counts, **conditions, **more, "greedy": bool(greedy), "role": role})
    if opponent is not None:
        how = msgspec.structs.replace(how, opponent=str(opponent))
    screens.require(how)
    policy = load(policy) if isinstance(policy, str | os.PathLike) else policy
    from a3c_trainer.evaluation import episodes as playing

    if isinstance(opponent, str | os.PathLike):
        opponent = None if opponent == "random" else load(opponent)
    return playing.evaluate(policy, how, opponent=opponent, baseline=baseline)


def connect(
    env_id: str, remote: str | None = None, *, timeout: float = 60, **env_kwargs: Any
) -> "gymnasium.Env[Any, Any]":
    """A Gymnasium environment on a remote, such as "vnc://localhost:5900+15900", or on its own."""
    from a3c_trainer.environments.vnc import env

    remote = remote and passwords.take_from(remote)
    given = {"env_id": env_id, "env_kwargs": env_kwargs, "remotes": remote, "hang_timeout": timeout}
    settings = Environment.parse(
        {**given, "import_paths": list(map(str, calls.own_import_paths()))}
    )
    if not settings.is_remote or "," in (remote or ""):
        raise UsageError("connect takes a gym-core, browser or flashgames id, and one remote")
    return env.for_run(settings, {})


def policy_of(
    run: RunDir,
    checkpoint: str,
    trust: bool,
    working_dir: str | None = None,
    role: str | None = None,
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

    return Policy(settings, saved, role)


def _outcome(run: RunDir, end: "Status") -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(Result)[1:]]
    return {"log_dir": run.path} | {name: getattr(end, name) for name in names}
