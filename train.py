"""Train an agent: from flags to settings to processes.

python train.py --num-workers 2 --env-id PongDeterministic-v3 --log-dir /tmp/pong
"""

import dataclasses
import os
import shlex
import signal
import sys
import time
from typing import Any

from a3c_trainer import checkpoint, config, flags, machine, probe
from a3c_trainer.cluster import launch, launchers, processes
from a3c_trainer.cluster.status import Status
from a3c_trainer.config import Settings
from a3c_trainer.errors import UsageError, exit_with
from a3c_trainer.metrics import Mark
from a3c_trainer.rundir import RunDir


def main(arguments: list[str]) -> int:
    started = time.monotonic()
    processes.handle_endings(signal.default_int_handler)  # So that we clean up as after Ctrl-C.
    log_dir, dry_run, typed = flags.parse(arguments)
    run = RunDir(log_dir)
    stored = run.read_settings() if run.holds_run() else None
    if not dry_run:
        launch.require_idle(run)
    saved = checkpoint.load_newest(run, on_damaged=lambda *_: None)
    if stored and (saved or run.logged.exists()):
        settings = resumed_settings(run, stored, typed)
    else:  # A launch that never trained binds nobody.
        settings = fresh_settings(typed)

    if dry_run:
        for name in processes.process_names(settings.num_workers, settings.tensorboard):
            print(f"{name}: {shlex.join(processes.command_of(name, run))}")
        return 0
    counts = saved.state if saved else {}
    if saved:
        if limit := settings.limit_met(counts["steps"], counts["scores"]):
            print(f"The run is already done at {counts['steps']:,} steps: {limit}.")
            return 0
        print(f"Resuming {run} from step {counts['steps']:,}.")
    check_machine(settings)

    with launch.claim(run):
        again = [*arguments, f"--log-dir={run}"]
        this_launch = launch.prepare(run, settings, again, first_status(run, counts), started)
        if settings.mode != "child":
            print(f"Starting the parameter server and {settings.num_workers} workers...")
            explain(run, launch.detach(run, this_launch, settings.mode))
            return 0
        lock = run.lock("run")
    return launch.supervise(run, lock)


def fresh_settings(typed: dict[str, Any]) -> Settings:
    """The recipe for this kind of environment, under the user's flags."""
    settings, environment = examine(Settings(num_workers=machine.default_workers()), typed)
    recipe = config.recipe(settings.preset, environment.is_atari, environment.has_images)
    return dataclasses.replace(settings, **{k: v for k, v in recipe.items() if k not in typed})


def resumed_settings(run: RunDir, stored: Settings, typed: dict[str, Any]) -> Settings:
    """The run's own settings, under the user's flags. The mode belongs to one launch."""
    if typed.get("env_id", stored.env_id) != stored.env_id:
        typed = {"env_kwargs": {}, **typed}  # They were for the stored environment.
    settings, _ = examine(stored, {"mode": Settings.mode, **typed})
    changes = []
    for name, field in config.FIELDS.items():
        old, new = getattr(stored, name), getattr(settings, name)
        if old != new and field.metadata["fixed"]:
            what = config.flag_of(name) if field.metadata["group"] else name
            raise UsageError(
                f"{run} holds a run with {what} {old}, which cannot become {new}: "
                "choose another --log-dir"
            )
        if old != new and name in typed and name != "mode":
            changes.append(f"{config.flag_of(name)} changes from {old} to {new}.\n")
    print(*changes, sep="", end="")
    return settings


def examine(base: Settings, typed: dict[str, Any]) -> tuple[Settings, probe.Environment]:
    """Try the environment, and note what any process needs in order to find it again."""
    here = [os.getcwd(), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    paths = list(dict.fromkeys([*map(os.path.abspath, here), *base.import_paths]))
    settings = dataclasses.replace(base, **typed, import_paths=paths)
    environment = probe.examine(settings, processes.a3c_command("_probe"))
    print(environment.description)
    settings = dataclasses.replace(settings, env_id=environment.env_id, spaces=environment.spaces)
    return settings, environment


def check_machine(settings: Settings) -> None:
    if settings.mode == "tmux":
        launchers.require_tmux()
    machine.require_memory(settings.num_workers)
    if settings.num_workers > (cpus := machine.usable_cpus()):
        print(
            f"Note: {settings.num_workers} workers share {cpus} CPUs. "
            f"That works, but {cpus} would start sooner and learn faster."
        )


def first_status(run: RunDir, counts: dict[str, Any]) -> Status:
    """What `a3c status` shows until the server reports."""
    logged = Mark.read(run)
    return Status(
        steps=max(counts.get("steps", 0), logged.steps),
        updates=counts.get("updates", 0),
        episodes=max(counts.get("episodes", 0), logged.episodes),
        score=counts.get("score"),
        seconds=max(counts.get("seconds", 0.0), logged.seconds),
    )


def explain(run: RunDir, status: Status) -> None:
    if status.has_ended:
        print(f"Finished at {status.steps:,} steps: {status.reason}.")
    else:
        print("Training is under way.")
    a3c, directory = shlex.join(processes.a3c_for_user()), shlex.quote(str(run))
    if status.tmux_session:
        print(f"  attach:       tmux attach -t {shlex.quote(status.tmux_session)}")
    print(f"  TensorBoard:  {status.tensorboard or f'tensorboard --logdir {directory}'}")
    print(f"  watch:        {a3c} status {directory}")
    print(f"  stop:         {a3c} stop {directory}")


if __name__ == "__main__":
    exit_with(lambda: main(sys.argv[1:]))
