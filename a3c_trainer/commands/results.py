"""Commands that use what a run has learned and logged, whether it is live or has ended."""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from a3c_trainer import api
from a3c_trainer.commands import run_parser
from a3c_trainer.errors import UsageError
from a3c_trainer.launch import command_line
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.logdir.studydir import runs_in
from a3c_trainer.settings.fields import Group, setting
from a3c_trainer.settings.parser import Parser
from a3c_trainer.settings.playing import Playing
from a3c_trainer.system import imports

if TYPE_CHECKING:
    from a3c_trainer.evaluation.arena import Episode
    from a3c_trainer.evaluation.episodes import Evaluation
    from a3c_trainer.evaluation.policy import Policy

PLOT_KINDS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


class Plotting(Group, frozen=True):
    """The curves."""

    x: Annotated[Literal["steps", "seconds"], setting("The horizontal axis", alias="-x")] = "steps"
    y: Annotated[
        str,
        setting(
            "What to draw: score, return, evaluation, or a key of info", alias="-y", metavar="KEY"
        ),
    ] = "score"
    window: Annotated[int, setting("Episodes in each mean of returns or of a key of info", 1)] = 20
    separate: Annotated[bool, setting("Draw a line for each run, and no bands")] = False


def evaluate(arguments: list[str]) -> int:
    parser = _checkpoint_parser("evaluate", "Play a checkpoint, and report its returns.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object")
    parser.add_settings(Playing, "The episodes")
    given = parser.parse_args(command_line.hide_secrets(arguments))
    paths = {name: _path(getattr(given, name)) for name in ("video", "record") if name in given}
    how = Playing.parse(vars(given) | paths)

    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    from a3c_trainer.evaluation import screens

    screens.require(how)
    with open(os.dup(1), "w") as report:
        os.dup2(2, 1)  # What the environment prints is no part of the report.
        is_run = how.opponent and how.opponent != "random"
        others = RunDir(str(how.opponent), is_read_only=True) if is_run else None
        opponent = _load(others, "latest", given.trust) if others else None
        policy = _load(given.run, given.checkpoint, given.trust)
        from a3c_trainer.evaluation import episodes

        console = Console(stderr=True)
        columns = "episodes", BarColumn(), MofNCompleteColumn(), "{task.description}"
        bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        task = bar.add_task("", total=how.episodes)

        def on_step(done: int, episode: "Episode") -> None:
            now = f"step {episode.length:,}, return {episode.score:.5g}"
            bar.update(task, completed=done, description=now)

        with bar:
            result = episodes.evaluate(policy, how, on_step, opponent)
        text = _in_words(result, how.env_id or policy.env_id)
        text += f"\nThe episodes are in {how.record}" * bool(how.record)
        text = json.dumps(result, default=_fields_of) if given.json else text
        with contextlib.suppress(BrokenPipeError):
            print(text, file=report, flush=True)
    return 0


def _fields_of(result: "Evaluation") -> dict[str, object]:
    return {k: v for k, v in vars(result).items() if v is not None or k == "interval"}


def _with_interval(mean: float | None, interval: tuple[float, float] | None) -> str:
    words = ", with a 95% confidence interval of {:.6g} to {:.6g}"
    return f"{mean:.6g}{words.format(*interval) if interval else ''}"


def _in_words(result: "Evaluation", env_id: str) -> str:
    lines = [f"{env_id}, with the weights of step {result.steps:,}", "episode     return    steps"]
    episodes = zip(result.returns, result.lengths, result.cut, strict=True)
    for number, (score, length, is_cut) in enumerate(episodes, 1):
        lines.append(f"{number:7} {score:10.6g} {length:8,}{'  cut' * is_cut}")
    lines.append(f"mean {_with_interval(result.mean, result.interval)}")
    if baseline := result.baseline:
        lines.append(f"baseline {_with_interval(baseline.mean, baseline.interval)}")
        lines.append(f"difference {_with_interval(result.difference, result.difference_interval)}")
        low, high = result.difference_interval or (0, 0)
        verdicts = {True: "The policy is better.", False: "The baseline is better."}
        lines.append(
            "These episodes cannot tell them apart." if low <= 0 <= high else verdicts[low > 0]
        )
    if result.wins is not None:
        lines.append(f"{result.wins} wins, {result.draws} draws, {result.losses} losses")
    if len(roles := result.roles or {}) > 1:
        lines += [f"mean as {role} {mean:.6g}" for role, mean in roles.items()]
    lines += [f"mean {key} {mean:.6g}" for key, mean in result.info.items()]
    if any(result.cut):
        lines.append(f"{sum(result.cut)} cut before their end: --max-episode-steps sets the cap")
    return "\n".join(lines)


def export(arguments: list[str]) -> int:
    parser = _checkpoint_parser("export", "Write a policy as ONNX, or as a TensorFlow SavedModel.")
    parser.add_argument(
        "-o",
        "--output",
        type=_path,
        required=True,
        metavar="PATH",
        help="Where to write: FILE.onnx, or a directory",
    )
    parser.add_argument("--role", metavar="NAME", help="The role to export, if a game has several")
    given = parser.parse_args(arguments)
    if given.output.suffix.lower() == ".onnx":
        imports.require_extra("tf2onnx", "ONNX")
    policy = _load(given.run, given.checkpoint, given.trust, given.role)
    takes = policy.export(given.output)
    print(f"The policy of step {policy.steps:,} is in {given.output}\n{takes}")
    return 0


def plot(arguments: list[str]) -> int:
    parser = Parser(
        prog="a3c plot",
        description="Draw learning curves. Runs that differ only in their seed share a band.",
    )
    add = parser.add_argument
    add("runs", metavar="DIR", nargs="+", help="Runs, or studies")
    add("-o", "--output", type=_path, required=True, metavar="FILE", help=" ".join(PLOT_KINDS))
    parser.add_settings(Plotting)
    given = parser.parse_args(arguments)
    how = Plotting.parse(vars(given))
    if given.output.suffix.lower() not in PLOT_KINDS:
        raise UsageError(f"the name of a plot must end in one of {', '.join(PLOT_KINDS)}")
    imports.require_extra("matplotlib", "a plot")
    from a3c_trainer.evaluation import curves

    axis = "step" if how.x == "steps" else "seconds"
    if (how.x, how.y) == ("seconds", "evaluation"):
        raise UsageError("evaluations are recorded by step, so they have no --x seconds")

    asked = how.y if "y" in given else "return" if "window" in given else None
    y, every = curves.read_all(runs_in(given.runs), axis, asked, how.window)
    found = [curve for curve in every if curve.x.size]
    lacks = {"return": "episode has ended", "evaluation": "evaluation is", "score": "score is"}
    for name in (curve.name for curve in every if not curve.x.size):
        what = lacks.get(y, f"episode has {y!r} in its info")
        print(f"warning: no {what} in {name}", file=sys.stderr)
    if not found:
        raise UsageError("there is nothing to plot yet")
    groups = [[curve] for curve in found] if how.separate else curves.grouped(found)
    curves.draw(groups, axis, how.window, given.output, y)
    print(f"The plot is in {given.output}")
    return 0


def _checkpoint_parser(command: str, description: str) -> Parser:
    parser = run_parser(command, description, is_read_only=True)
    about = "The checkpoint: latest (the default), best, a step, or a file"
    parser.add_argument("--checkpoint", default="latest", metavar="NAME", help=about)
    about = "Import the modules that the run names, even if it is another user's"
    parser.add_argument("--trust", action="store_true", help=about)
    return parser


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text)).absolute()


def _load(run: RunDir, name: str, trust: bool, role: str | None = None) -> "Policy":
    # The environment may open files by relative paths.
    launch = run.read_launch() if trust or not run.is_foreign() else None
    return api.policy_of(run, name, trust, launch.working_dir if launch else None, role)
