"""Commands for many runs at once."""

import dataclasses
import json
import shlex
import signal
from typing import Annotated

from a3c_trainer.errors import INTERRUPTED, RunError, UsageError
from a3c_trainer.launch import command_line
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.fields import Group, setting
from a3c_trainer.settings.groups import FIELDS
from a3c_trainer.settings.parser import Parser
from a3c_trainer.supervisor import processes
from a3c_trainer.system import machine


class Queueing(Group, frozen=True):
    cpus: Annotated[int, setting("Number of CPUs to fill. A run takes one for each worker", 1)] = 1


class Comparing(Group, frozen=True):
    y: (
        Annotated[
            str,
            setting(
                "What to compare: score, return, evaluation, or a key of info",
                alias="-y",
                metavar="KEY",
            ),
        ]
        | None
    ) = None
    step: Annotated[int, setting("The step at which to compare", 1)] | None = None


def study(arguments: list[str], forgives_failures: bool = False) -> int:
    parser = Parser(
        prog="a3c study",
        description="Train every seed with every combination of some settings. Any other flags "
        "are those of `a3c train`. The same command again goes on.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    about = "The study's directory, which gets a folder for each run"
    add("-l", "--log-dir", type=RunDir, required=True, metavar="DIR", help=about)
    add("--seeds", nargs="+", default=[1, 2, 3], metavar="N", help="The seeds (default: 1 2 3)")
    about = "A setting and its values, each of which may be JSON. Repeat the flag for a grid"
    add("--vary", action="append", default=[], metavar="NAME=A,B", help=about)
    parser.add_settings(Queueing, "The machine", shown={"cpus": "the usable CPUs"})
    given, rest = parser.parse_known_args(command_line.hide_secrets(arguments))
    words = [word for text in given.seeds for word in str(text).replace(",", " ").split()]
    seeds = list(dict.fromkeys(FIELDS["seed"].parse(word, "each of --seeds") for word in words))
    if not seeds:
        raise UsageError("--seeds names no seed")

    machine.limit_blas_threads()  # Before NumPy loads.
    from a3c_trainer.studies import grid, study

    setups = grid.setups_of(grid.parse_vary(given.vary), rest, len(seeds), given.log_dir)
    if setups[0].command.dry_run:
        print(*(f"{x.label} --seed {seed}".strip() for seed in seeds for x in setups), sep="\n")
        return 0
    processes.handle_endings(signal.default_int_handler)
    cpus = given.cpus if "cpus" in given else machine.default_workers()
    try:
        failures = study.carry_out(given.log_dir, setups, seeds, cpus)
    except KeyboardInterrupt:
        print("The study has stopped. The same command again goes on.")
        return INTERRUPTED
    a3c, directory = shlex.join(processes.a3c_for_user()), shlex.quote(str(given.log_dir))
    print(f"  compare:      {a3c} compare {directory}")
    print(f"  TensorBoard:  tensorboard --logdir {directory}")
    if failures and not forgives_failures:
        raise RunError(
            f"{len(failures)} of the runs failed: {' '.join(failures)}\n"
            "Each has its output in a3c.study.out, and the same command tries them again"
        )
    return 0


def for_python(arguments: list[str]) -> int:
    processes.signal_when_parent_dies(signal.SIGTERM)
    return study(arguments, forgives_failures=True)


def compare(arguments: list[str]) -> int:
    parser = Parser(
        prog="a3c compare",
        description="Compare runs, in groups that differ in more than their seeds.",
    )
    parser.add_argument("runs", metavar="DIR", nargs="+", help="Runs, or studies")
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="Print one JSON object")
    forms.add_argument("--csv", action="store_true", help="Print a row of CSV for each group")
    shown = {"y": "score", "step": "the last that all runs reached"}
    parser.add_settings(Comparing, "The scores", shown)
    given = parser.parse_args(arguments)
    how = Comparing.parse(vars(given))
    from a3c_trainer.studies import comparison

    found = comparison.compare(given.runs, how.y, how.step)
    if given.csv:
        print(found.as_csv(), end="")
    else:
        print(json.dumps(dataclasses.asdict(found), indent=2) if given.json else found)
    return 0
