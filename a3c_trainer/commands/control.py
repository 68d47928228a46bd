"""Commands that look at a run, or act on a live one."""

import json
import os
import time

from rich.console import Console

from a3c_trainer.commands import run_parser
from a3c_trainer.errors import RunError, UsageError
from a3c_trainer.launch import command_line, lifecycle
from a3c_trainer.logdir import passwords
from a3c_trainer.settings.scopes import LIVE
from a3c_trainer.supervisor import link, processes, status, view


def show_status(arguments: list[str]) -> int:
    parser = run_parser("status", "Show a run at a glance, live or ended.", is_read_only=True)
    parser.add_argument("--json", action="store_true", help="Print one JSON object")
    given = parser.parse_args(arguments)
    settings, now = given.run.read_settings(), status.current(given.run)
    if given.json:
        print(json.dumps(now.public(), indent=2))
        return 0
    Console().print(view.render(now, settings))
    has_own_remotes = any(p.remote and p.remote["pid"] for p in now.processes)
    if has_own_remotes and not now.has_ended and os.access(given.run.passwords, os.R_OK):
        print(f"Its remotes have {passwords.told(given.run)}.")
    deaths = [(p.last_death, p.name) for p in now.processes if p.last_death]
    if deaths:
        death, name = max(deaths, key=lambda pair: pair[0]["time"])
        if death["traceback"]:
            print(f"\n{name}, when it died:\n{death['traceback']}")
        print(f"\nEvery death is in {given.run.output('supervisor')}")
    return 0


def stop(arguments: list[str]) -> int:
    run = run_parser("stop", "Save a checkpoint and end every process.").parse_args(arguments).run
    if not run.launch.exists():
        run.read_settings()  # Says that there is no run.
    before = status.current(run)
    lifecycle.cancel(run)
    lifecycle.stop(run)
    after = status.current(run)
    if run.is_locked("run"):
        raise RunError(
            f"the run in {run} is still live: is it in a debugger, or another user's or host's?"
        )
    if after.state == "failed" and not before.has_ended:
        raise RunError(after.reason)
    outcome = f"The run has {after.state} at {after.steps:,} steps"
    print(f"{outcome}, and its processes have ended.{after.brief_warning}")
    return 0


def restart(arguments: list[str]) -> int:
    parser = run_parser("restart", "Restart one process of a live run, or start a stopped one.")
    parser.add_argument(
        "name", metavar="NAME", help="The process: ps, learner, tb, view, gate, w-0, w-1, ..."
    )
    given = parser.parse_args(arguments)
    starts = link.command(given.run, "restart", name=given.name)["starts"]
    deadline = time.monotonic() + processes.SERVER_GRACE + 10
    while time.monotonic() < deadline and not (now := status.current(given.run)).has_ended:
        process = next((p for p in now.processes if p.name == given.name), None)
        if process is None:
            raise RunError(f"{given.name} was removed by `a3c scale` before it could restart")
        if process.restarts >= starts and process.pid:
            print(f"{given.name} has restarted, as pid {process.pid}.")
            return 0
        if process.state == "failed" and (process.restarts >= starts or not process.host):
            raise RunError(f"{given.name} has failed: {process.last_error}")
        time.sleep(0.1)
    raise RunError(f"{given.name} did not start: see `a3c status`")


def scale(arguments: list[str]) -> int:
    parser = run_parser("scale", "Add workers to a live run, or remove the last ones.")
    parser.add_argument("workers", metavar="N", type=int, help="Number of workers to have")
    given = parser.parse_args(arguments)
    link.command(given.run, "scale", workers=given.workers)
    print(f"The run now has {given.workers} workers.")
    return 0


def change(arguments: list[str]) -> int:
    from a3c_trainer.launch import changes

    parser = run_parser("set", "Change settings of a live run. --env-kwargs add to the run's.")
    parser.allow_abbrev = False
    parser.add_fields(
        {name: changes.fields()[name] for name in LIVE}, "Settings", has_defaults=False
    )
    given, rest = parser.parse_known_args(command_line.hide_secrets(arguments))
    for word in rest[:1]:
        name = word.partition("=")[0].lstrip("-").replace("-", "_").removeprefix("no_")
        raise changes.refusal({"w": "num_workers", "e": "env_id"}.get(name, name))
    run, asked = vars(given).pop("run"), vars(given)
    if not asked:
        raise UsageError("name a change, such as --learning-rate 1e-4 (see --help)")
    if (launch := run.own_launch()) and os.path.isdir(launch.working_dir):
        os.chdir(launch.working_dir)  # The environment may open files by relative paths.
    changes.request(run, asked)
    return 0
