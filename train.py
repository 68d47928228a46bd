"""Train an agent: from flags to settings to processes.

python train.py --num-workers 2 --env-id PongDeterministic-v3 --log-dir /tmp/pong
"""

import contextlib
import shlex
import signal
import sys
import time
from collections.abc import Callable
from functools import partial

from a3c_trainer.errors import UsageError, exit_with
from a3c_trainer.launch import command_line, flags, lifecycle, probe
from a3c_trainer.launch.warm_start import WarmStart
from a3c_trainer.launch.watcher import Watcher
from a3c_trainer.logdir import checkpoint, passwords, tasks
from a3c_trainer.logdir.rundir import IMPORTED_AT, RunDir
from a3c_trainer.multihost import listening
from a3c_trainer.settings.differences import require_same
from a3c_trainer.settings.fields import as_text, flag_of
from a3c_trainer.settings.groups import FIELDS, Settings
from a3c_trainer.settings.memory import require_memory
from a3c_trainer.settings.scopes import OF_ONE_LAUNCH
from a3c_trainer.supervisor import launchers, processes
from a3c_trainer.supervisor.status import Status
from a3c_trainer.system import imports, machine


def main(arguments: list[str]) -> int:
    arguments = command_line.hide_secrets(arguments)
    processes.handle_endings(signal.default_int_handler)  # So that we clean up as after Ctrl-C.
    return launch_with(arguments, since=IMPORTED_AT)


def for_fit(arguments: list[str]) -> int:
    processes.signal_when_parent_dies(signal.SIGTERM)  # A notebook's kernel may be restarted.
    return main(arguments)


def launch_with(
    arguments: list[str],
    since: float,
    watcher: Watcher | None = None,
    command: flags.Command | None = None,
) -> int:
    """An `a3c stop` from the time `since` on ends this launch, however far it has got."""
    started, command = time.monotonic(), command or flags.parse(arguments)
    if remotes := command.given.get("remotes"):
        command.given.setdefault("num_workers", len(remotes.split(",")))
    with contextlib.ExitStack() as closing:
        fork_server = None
        if command.given.get("mode") == "child" and not command.dry_run:
            fork_server = launchers.ForkServer(RunDir(command.log_dir))  # It imports meanwhile.
            closing.callback(fork_server.close)
        while True:
            try:
                return attempt(command, arguments, started, since, watcher, fork_server)
            except lifecycle.Overtaken:
                print("Another launch has used the log directory meanwhile, so it is read again.")


def attempt(
    command: flags.Command,
    arguments: list[str],
    started: float,
    since: float,
    watcher: Watcher | None,
    fork_server: launchers.ForkServer | None,
) -> int:
    run = RunDir(command.log_dir)
    run.require_own()
    fingerprint, on_wait = run.fingerprint(), partial(lifecycle.require_wanted, run, since)
    stored = run.read_settings() if run.holds_run() else None
    if not command.dry_run:
        lifecycle.require_idle(run)
    saved, inherited = checkpoint.load_newest(run, on_damaged=lambda *_: None), None
    if saved and not saved.state["steps"]:  # Only what --init-from left, and nothing since.
        saved = None
    is_resume = bool(saved) or run.logged.exists()
    if stored and is_resume:
        settings = resumed_settings(run, stored, command, on_wait)
    else:  # A launch that never trained binds nobody.
        settings, inherited = new_settings(command, on_wait)
    settings.require_remotes_fit()
    settings = settings.replace(listen=listening.address_for(settings.run))
    mode = settings.run.mode

    if command.dry_run:
        for name in [] if mode == "serial" else processes.process_names(settings.run):
            print(f"{name}: {shlex.join(processes.command_of(name, run))}")
        return 0
    counts = tasks.to_go_on_from(run, saved, settings).state if saved else {}
    if saved:
        if limit := settings.limits.met(counts["steps"], counts.get("score_at_least")):
            print(f"The run is already done at {counts['steps']:,} steps: {limit}.")
            return 0
        print(f"Resuming {run} from step {counts['steps']:,}.")
    settings = fitted_to_machine(settings)

    with lifecycle.claim(run, fingerprint):
        lifecycle.require_wanted(run, since)
        launch = lifecycle.prepare(run, settings, arguments, counts, started)
        if not is_resume:
            checkpoint.forget_step_zero(run)
        if inherited:
            checkpoint.save(run, inherited)
        if settings.env.is_remote and not settings.env.remotes:
            print(f"Its remotes have {passwords.told(run)}.")
        if mode in ("tmux", "nohup"):
            workers = settings.run.num_workers
            print(f"Starting the parameter server and {workers} worker{'s' * (workers > 1)}...")
            explain(run, lifecycle.detach(run, launch, mode, since))
            return 0
        lock = run.lock("run")
    if mode != "serial":
        if settings.run.listen and mode != "ray":
            print(f"On another machine: {listening.join_command(run, settings.run.listen)}")
        return lifecycle.supervise(run, lock, fork_server)
    from a3c_trainer.launch import serial  # Only this mode brings TensorFlow into this process.

    serial.train(run, lock, watcher or Watcher(run, None))
    return 0


def resolved(
    request: probe.Request, command: flags.Command, on_wait: Callable[[], None]
) -> tuple[Settings, probe.Resolution]:
    """Try the environment, and note what any process needs in order to find it again."""
    here = [*machine.import_paths_here(), *command.import_paths]
    owners = sorted({*imports.owners_of(here), *request.values.get("import_owners", [])})
    paths = [*command.given.get("import_paths", []), *request.values.get("import_paths", [])]
    paths = list(dict.fromkeys([*here, *imports.still_trusted(paths, owners)]))
    request.values = {"num_workers": machine.default_workers(), **request.values}
    request.values |= {"import_paths": paths, "import_owners": owners}
    request.own_flags = command.own_flags
    found = probe.ask(request, on_wait)
    print(found.description, *found.remarks, sep="\n")
    # A config.json has every setting, so only those that were changed in it were asked for.
    asked_for = {*command.named, *found.own_flags, *(command.given.keys() - found.usual)}
    for name in sorted(asked_for & found.unused.keys()):
        print(f"Note: {flag_of(name)} has no effect on this run: {found.unused[name]}.")
    return Settings.parse(found.values), found


def new_settings(
    command: flags.Command, on_wait: Callable[[], None]
) -> tuple[Settings, checkpoint.Checkpoint | None]:
    """And the first checkpoint, if it starts from another run's weights."""
    if not (given := command.given).get("init_from"):
        return resolved(probe.Request(given, is_new=True), command, on_wait)[0], None
    warm_start = WarmStart(given["init_from"])
    request = probe.Request(warm_start.under(given), is_new=True, donor=warm_start.values)
    settings, found = resolved(request, command, on_wait)
    inherited = warm_start.first_checkpoint(settings, found)
    print(f"Starting from the weights in {warm_start.path}.")
    return settings, inherited


def resumed_settings(
    run: RunDir, stored: Settings, command: flags.Command, on_wait: Callable[[], None]
) -> Settings:
    """The run's own settings, under the user's flags."""
    if (donor := command.given.get("init_from")) and str(RunDir(donor)) != stored.run.init_from:
        raise UsageError(
            f"--init-from starts a new run, and {run} has one: choose another --log-dir"
        )
    spent = "init_from", "import_paths", "layout", "roles"
    given = {name: value for name, value in command.given.items() if name not in spent}
    # The command that began the run must not undo what `a3c set` has done since.
    overruled = {n: x for n, x in stored.run.overruled.items() if given.get(n, x) == x}
    for name in overruled.keys() & given.keys():
        if given.pop(name) != (kept := stored.flat()[name]):
            print(f"{flag_of(name)} stays at {as_text(kept)}, as `a3c set` left it.")
    if given.get("demonstrations") and not stored.imitation.demonstrations:
        raise UsageError(
            f"--demonstrations starts a new run, and {run} has one: choose another --log-dir, and "
            "--init-from this"
        )
    of_one_launch = {name: FIELDS[name].default for name in OF_ONE_LAUNCH}
    old = stored.flat()
    values = flags.overridden(old | of_one_launch, given) | {"overruled": overruled}
    request = probe.Request(values, is_new=False)
    lacks_baseline = stored.began_trained and not stored.run.random_returns
    request.wants_baseline = lacks_baseline or tasks.differ(stored, Settings.parse(values))
    settings, found = resolved(request, command, on_wait)
    new = settings.flat()
    advice = ": choose another --log-dir"
    require_same(stored, settings, found.fixed, f"{run} holds a run with", advice)
    for name in [*given, *found.own_flags]:
        if old.get(name, new[name]) != new[name] and name not in OF_ONE_LAUNCH:
            print(f"{flag_of(name)} changes from {old[name]} to {new[name]}.")
    if tasks.differ(stored, settings):
        print("That is another task, so it is scored afresh.")
    return tasks.after(stored, settings)


def fitted_to_machine(settings: Settings) -> Settings:
    run = settings.run
    if run.visualise:
        try:
            if run.mode == "serial":
                raise UsageError("--visualise needs a process of its own, so not --mode serial")
            if settings.env.remotes:
                raise UsageError("--visualise needs a remote to itself: watch with a VNC viewer")
            machine.require_display()
        except UsageError as error:
            print(f"Note: {error}\nTraining goes on without a window.")
            settings = settings.replace(visualise=False)
    if run.mode == "tmux":
        launchers.require_tmux()
    require_memory(run)
    if run.mode not in ("serial", "ray") and run.num_workers > (cpus := machine.usable_cpus()):
        print(
            f"Note: {run.num_workers} workers share {cpus} CPUs. "
            f"That works, but {cpus} would start sooner and learn faster."
        )
    return settings


def explain(run: RunDir, status: Status) -> None:
    if status.has_ended:
        print(f"Finished at {status.steps:,} steps: {status.reason}.{status.brief_warning}")
    else:
        print("Training is under way.")
    a3c, directory = shlex.join(processes.a3c_for_user()), shlex.quote(str(run))
    if status.tmux_session:
        print(f"  attach:       {launchers.attach_command(status.tmux_session)}")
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
