"""Commands that use what a run has learned and logged, whether it is live or has ended."""

import contextlib
import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from a3c_trainer.commands import run_parser
from a3c_trainer.errors import UsageError
from a3c_trainer.logdir import checkpoint, passwords
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.groups import MAX_EPISODE_STEPS, SCORE_EPISODES
from a3c_trainer.settings.parser import Parser, whole_number
from a3c_trainer.system import imports, machine, tensorflow_setup

if TYPE_CHECKING:
    from a3c_trainer.evaluation.episodes import Evaluation
    from a3c_trainer.evaluation.policy import Policy

PLOT_KINDS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def evaluate(arguments: list[str]) -> int:
    parser = _checkpoint_parser("evaluate", "Play a checkpoint, and report its returns.")
    add = parser.add_argument
    add("--episodes", type=whole_number(1), default=10, metavar="N", help="default: 10")
    add("--greedy", action="store_true", help="take the likeliest action, not a sampled one")
    add("--seed", type=whole_number(0), default=0, metavar="N", help="default: 0")
    add(
        "--max-episode-steps",
        type=whole_number(1),
        default=MAX_EPISODE_STEPS,
        metavar="N",
        help="a longer episode is cut, and reported as cut (default: %(default)s)",
    )
    add("--json", action="store_true", help="print one JSON object")
    add("--video", type=_path, metavar="FILE", help="record the episodes, as .mp4 or .gif")
    add("--visualise", action="store_true", help="show the episodes in a window")
    given = parser.parse_args(arguments)

    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    from a3c_trainer.evaluation import screens

    if given.video:
        screens.require_video(given.video)
    if given.visualise:
        machine.require_display()
    with open(os.dup(1), "w") as report:
        os.dup2(2, 1)  # What the environment prints is no part of the report.
        policy = _load(given.run, given.checkpoint)
        from a3c_trainer.evaluation import episodes

        console = Console(stderr=True)
        columns = "episodes", BarColumn(), MofNCompleteColumn(), "{task.description}"
        with Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal
        ) as bar:
            task = bar.add_task("", total=given.episodes)

            def on_step(done: int, episode: episodes.Playing) -> None:
                now = f"step {episode.length:,}, return {episode.score:.5g}"
                bar.update(task, completed=done, description=now)

            result = episodes.evaluate(
                policy,
                given.episodes,
                greedy=given.greedy,
                seed=given.seed,
                max_episode_steps=given.max_episode_steps,
                video=given.video,
                visualise=given.visualise,
                on_step=on_step,
            )
        record = json.dumps(dataclasses.asdict(result))
        with contextlib.suppress(BrokenPipeError):
            print(
                record if given.json else _in_words(result, policy.env_id), file=report, flush=True
            )
    return 0


def _in_words(result: "Evaluation", env_id: str) -> str:
    lines = [f"{env_id}, with the weights of step {result.steps:,}", "episode     return    steps"]
    episodes = zip(result.returns, result.lengths, result.cut, strict=True)
    for number, (score, length, is_cut) in enumerate(episodes, 1):
        lines.append(f"{number:7} {score:10.6g} {length:8,}{'  cut' * is_cut}")
    lines.append(f"mean {result.mean:.6g}")
    if result.interval:
        lines[-1] += ", with a 95% confidence interval of {:.6g} to {:.6g}".format(*result.interval)
    if any(result.cut):
        lines.append(f"{sum(result.cut)} cut before their end: --max-episode-steps sets the cap")
    return "\n".join(lines)


def export(arguments: list[str]) -> int:
    parser = _checkpoint_parser("export", "Write a SavedModel that needs only TensorFlow.")
    parser.add_argument(
        "-o", "--output", type=_path, required=True, metavar="DIR", help="new, or an older export"
    )
    given = parser.parse_args(arguments)
    policy = _load(given.run, given.checkpoint)
    policy.export(given.output)
    print(f"The policy of step {policy.steps:,} is in {given.output}")
    return 0


def plot(arguments: list[str]) -> int:
    parser = Parser(
        prog="a3c plot",
        description="Draw learning curves. Runs that differ only in their seed share a band.",
    )
    add = parser.add_argument
    add("runs", metavar="DIR", nargs="+", help="log directories")
    add("-o", "--output", type=_path, required=True, metavar="FILE", help=" ".join(PLOT_KINDS))
    add("-x", "--x", choices=["steps", "seconds"], default="steps", help="default: steps")
    add(
        "--window",
        type=whole_number(1),
        default=SCORE_EPISODES,
        metavar="N",
        help="episodes in each mean (default: %(default)s)",
    )
    add("--separate", action="store_true", help="a line for each run, and no bands")
    given = parser.parse_args(arguments)
    if given.output.suffix.lower() not in PLOT_KINDS:
        raise UsageError(f"the name of a plot must end in one of {', '.join(PLOT_KINDS)}")
    imports.require_extra("matplotlib", "a plot")
    from a3c_trainer.evaluation import curves

    axis, found = "step" if given.x == "steps" else "seconds", []
    for name in dict.fromkeys(given.runs):
        curve = curves.read(RunDir(name), name, axis, given.window)
        if curve.x.size:
            found.append(curve)
        else:
            print(f"warning: no episode has ended in {name}", file=sys.stderr)
    if not found:
        raise UsageError("there is nothing to plot yet")
    groups = [[curve] for curve in found] if given.separate else curves.grouped(found)
    curves.draw(groups, axis, given.window, given.output)
    print(f"The plot is in {given.output}")
    return 0


def _checkpoint_parser(command: str, description: str) -> Parser:
    parser = run_parser(command, description)
    parser.add_argument(
        "--checkpoint",
        default="latest",
        metavar="NAME",
        help="latest (the default), best, a step, or a file",
    )
    return parser


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text)).absolute()


def _load(run: RunDir, name: str) -> "Policy":
    settings = run.read_settings()
    saved = checkpoint.load_named(run, name)  # First, so that a refusal is quick.
    settings = settings.replace(import_paths=[*settings.env.import_paths, os.getcwd()])
    passwords.recall(run)
    if launch := run.read_launch():  # The environment may open files by relative paths.
        with contextlib.suppress(OSError):
            os.chdir(launch.working_dir)
    tensorflow_setup.load(quietly=True)
    from a3c_trainer.evaluation.policy import Policy

    return Policy(settings, saved)
