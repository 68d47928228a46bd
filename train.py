"""Train an agent: from flags to settings to processes.

python train.py --num-workers 2 --env-id PongDeterministic-v3 --log-dir /tmp/pong
"""

import dataclasses
import shlex
import signal
import sys
import time
from typing import Any

from a3c_trainer.errors import UsageError, exit_with
from a3c_trainer.launch import flags, probe
from a3c_trainer.launch import lifecycle as launch
from a3c_trainer.launch.warm_start import Donor
from a3c_trainer.logdir import checkpoint, passwords
from a3c_trainer.logdir.metrics import Mark
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.multihost import listening
from a3c_trainer.settings import defaults as recipes
from a3c_trainer.settings import groups as config
from a3c_trainer.settings.groups import Settings
from a3c_trainer.supervisor import launchers, processes
from a3c_trainer.supervisor.status import Status
from a3c_trainer.system import machine


def main(arguments: list[str]) -> int:
    passwords.hide(arguments)
    processes.handle_endings(signal.default_int_handler)  # So that we clean up as after Ctrl-C.
    return launch_with(arguments)


def launch_with(arguments: list[str]) -> int:
    started = time.monotonic()
    log_dir, dry_run, typed = flags.parse(arguments)
    if typed.get("remotes"):
        typed.setdefault("num_workers", len(typed["remotes"].split(",")))
    run = RunDir(log_dir)
    stored = run.read_settings() if run.holds_run() else None
    if not dry_run:
        launch.require_idle(run)
    saved, inherited = checkpoint.load_newest(run, on_damaged=lambda *_: None), None
    if saved and not saved.state["steps"]:  # Only what --init-from left, and nothing since.
        saved = None
    is_resume = bool(saved) or run.logged.exists()
    if stored and is_resume:
        settings = resumed_settings(run, stored, typed)
    elif typed.get("init_from"):
        donor = Donor(typed["init_from"])
        settings = fresh_settings(donor.under(typed))
        inherited = donor.first_checkpoint(settings)
        print(f"Starting from the weights in {donor.path}.")
    else:  # A launch that never trained binds nobody.
        settings = fresh_settings(typed)
    settings.require_remotes_fit()
    settings = listening.with_address(settings)

    if dry_run:
        for name in [] if settings.mode == "serial" else processes.process_names(settings):
            print(f"{name}: {shlex.join(processes.command_of(name, run))}")
        return 0
    counts = saved.state if saved else {}
    if saved:
        if limit := settings.limit_met(counts["steps"], counts["scores"]):
            print(f"The run is already done at {counts['steps']:,} steps: {limit}.")
            return 0
        print(f"Resuming {run} from step {counts['steps']:,}.")
    settings = fitted_to_machine(settings)

    with launch.claim(run):
        again = [*arguments, f"--log-dir={run}"]
        this_launch = launch.prepare(run, settings, again, first_status(run, counts), started)
        if not is_resume:
            checkpoint.forget_step_zero(run)
        if inherited:
            checkpoint.save(run, inherited)
        if settings.mode in ("tmux", "nohup"):
            print(f"Starting the parameter server and {settings.num_workers} workers...")
            explain(run, launch.detach(run, this_launch, settings.mode))
            return 0
        lock = run.lock("run")
    if settings.mode != "serial":
        if settings.listen and settings.mode != "ray":
            print(f"On another machine: {listening.join_command(run, settings.listen)}")
        return launch.supervise(run, lock)
    from a3c_trainer import serial  # Only this mode brings TensorFlow into this process.

    serial.train(run, lock)
    return 0


def fresh_settings(typed: dict[str, Any]) -> Settings:
    """The recipe for this kind of environment, under the user's flags."""
    settings, found = examine(Settings(num_workers=machine.default_workers()), typed)
    recipe = recipes.recipe(settings, found.is_atari, found.has_images, found.is_continuous)
    return dataclasses.replace(settings, **{k: v for k, v in recipe.items() if k not in typed})


def resumed_settings(run: RunDir, stored: Settings, typed: dict[str, Any]) -> Settings:
    """The run's own settings, under the user's flags."""
    if typed.get("env_id", stored.env_id) != stored.env_id:
        typed = {"env_kwargs": {}, **typed}  # They were for the stored environment.
    if (donor := typed.get("init_from")) and str(RunDir(donor)) != stored.init_from:
        raise UsageError(
            f"--init-from starts a new run, and {run} has one: choose another --log-dir"
        )
    # The donor has done its part, and old runs on vectors took a --hidden-size but never used it.
    spent = ["init_from", "hidden_size"] if stored.old_scaling and stored.flatten else ["init_from"]
    typed = {name: value for name, value in typed.items() if name not in spent}
    of_one_launch = {name: getattr(Settings, name) for name in config.OF_ONE_LAUNCH}
    settings, _ = examine(stored, {**of_one_launch, **typed})
    changes = []
    for name, field in config.FIELDS.items():
        old, new = getattr(stored, name), getattr(settings, name)
        if old != new and field.metadata["fixed"]:
            raise UsageError(
                f"{run} holds a run with {config.title_of(name)} {old}, which cannot become {new}: "
                "choose another --log-dir"
            )
        if old != new and name in typed and field.metadata["group"] and name not in of_one_launch:
            changes.append(f"{config.flag_of(name)} changes from {old} to {new}.\n")
    print(*changes, sep="", end="")
    return settings


def examine(base: Settings, typed: dict[str, Any]) -> tuple[Settings, probe.Environment]:
    """Try the environment, and note what any process needs in order to find it again."""
    paths = [*launch.import_paths_here(), *typed.get("import_paths", []), *base.import_paths]
    settings = dataclasses.replace(base, **{**typed, "import_paths": list(dict.fromkeys(paths))})
    environment = probe.examine(settings, processes.a3c_command("_probe"))
    print(environment.description)
    settings = dataclasses.replace(settings, env_id=environment.env_id, spaces=environment.spaces)
    return settings, environment


def fitted_to_machine(settings: Settings) -> Settings:
    if settings.visualise:
        try:
            if settings.mode == "serial":
                raise UsageError("--visualise needs a process of its own, so not --mode serial")
            if settings.remotes:
                raise UsageError("--visualise needs a remote to itself: watch with a VNC viewer")
            machine.require_display()
        except UsageError as error:
            print(f"Note: {error}\nTraining goes on without a window.")
            settings = dataclasses.replace(settings, visualise=False)
    if settings.mode in ("serial", "ray"):
        return settings
    if settings.mode == "tmux":
        launchers.require_tmux()
    machine.require_memory(settings.num_workers + settings.traits.has_learner)
    if settings.num_workers > (cpus := machine.usable_cpus()):
        print(
            f"Note: {settings.num_workers} workers share {cpus} CPUs. "
            f"That works, but {cpus} would start sooner and learn faster."
        )
    return settings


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
    for process in status.processes:
        if process.remote and process.remote["viewer"]:
            print(f"  VNC viewer:   {process.remote['viewer']} ({process.name})")
    if status.listen:
        print(f"  join:         {listening.join_command(run, status.listen)}")
    print(f"  watch:        {a3c} status {directory}")
    print(f"  stop:         {a3c} stop {directory}")


if __name__ == "__main__":
    exit_with(lambda: main(sys.argv[1:]))
