"""Learning curves: read from log directories, grouped by their settings, and drawn."""

import itertools
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.errors import UsageError
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.logdir.studydir import Record
from a3c_trainer.settings.differences import INCIDENTAL
from a3c_trainer.settings.fields import as_text, flag_of

POINTS = 500
Doubles = NDArray[np.float64]


class Curve(NamedTuple):
    name: str
    experiment: dict[str, Any]  # The settings that matter.
    x: Doubles
    score: Doubles

    def at(self, x: Doubles) -> Doubles:
        is_last = np.append(np.diff(self.x) > 0, True)  # Of the episodes that were logged together.
        return np.asarray(np.interp(x, self.x[is_last], self.score[is_last]))


def read(run: RunDir, name: str, axis: str, window: int, y: str = "return") -> Curve:
    """`axis` is step or seconds. `y` is score, return, evaluation, or a key of `info`."""
    settings = run.read_settings().flat()
    if settings["mode"] == "serial":
        settings["num_workers"] = None  # It has no such setting, so it matches any.
    path, key = (run.evaluations, "mean") if y == "evaluation" else (run.episodes, y)
    data = path.read_bytes() if path.exists() else b""
    points = []
    for number, line in enumerate(data.split(b"\n")[:-1], 1):  # The last may be half written.
        try:
            episode = json.loads(line)
            if y == "score":
                if (score := dict(episode).get("score")) is not None:
                    points.append((float(episode[axis]), float(score)))
            elif y in ("return", "evaluation"):
                points.append((float(episode[axis]), float(episode[key])))
            elif (key := y.removeprefix("info/")) in dict(episode).get("info", {}):
                points.append((float(episode[axis]), float(episode["info"][key])))
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
            raise UsageError(f"line {number} of {path} is not a record") from None
    x, returns = np.reshape(points, (-1, 2)).T
    # These come first, since other settings follow from them.
    varied = Record.read(RunDir(run.path.parent, is_read_only=True)).varied
    keys = ["env_id", *varied, "algo", "preset", *(k for k in settings if k not in INCIDENTAL)]
    keys += ["evaluate_env_id", "evaluate_env_kwargs", "evaluate_greedy"] * (y == "evaluation")
    experiment = {key: settings[key] for key in keys if key in settings}
    return Curve(
        name, experiment, x, trailing_mean(returns, 1 if y in ("score", "evaluation") else window)
    )


def read_all(
    runs: dict[str, RunDir], axis: str, y: str | None, window: int = 20
) -> tuple[str, list[Curve]]:
    """With no `y`, the score: or returns, if a run is too short for a curve of that."""
    every = [read(run, name, axis, window, y or "score") for name, run in runs.items()]
    lacking = (runs[curve.name] for curve in every if len(set(curve.x)) < 2)
    if not y and any(run.episodes.exists() and run.episodes.stat().st_size for run in lacking):
        return read_all(runs, axis, "return", window)
    return y or "score", every


def trailing_mean(values: Doubles, window: int) -> Doubles:
    sums = np.concatenate([[0], values.cumsum()])
    ends = np.arange(1, len(sums))
    starts = np.maximum(ends - window, 0)
    means: Doubles = (sums[ends] - sums[starts]) / (ends - starts)
    return means


def grouped(curves: list[Curve]) -> list[list[Curve]]:
    groups: list[list[Curve]] = []
    for curve in sorted(curves, key=lambda curve: curve.experiment["num_workers"] is None):
        if alike := [g for g in groups if not _differences(g[0].experiment, curve.experiment)]:
            alike[0].append(curve)
        else:
            groups.append([curve])
    return groups


def _differences(ours: dict[str, Any], theirs: dict[str, Any]) -> list[str]:
    """In the settings that both have."""
    keys = [key for key in ours if theirs.get(key, ours[key]) != ours[key]]
    return [key for key in keys if key != "num_workers" or (ours[key] and theirs[key])]


def band(group: list[Curve]) -> tuple[Doubles, Doubles]:
    """Where all of the runs have a score, and each one's there: [POINTS] and [runs, POINTS]."""
    first, last = max(curve.x[0] for curve in group), min(curve.x[-1] for curve in group)
    x = np.linspace(first, last, POINTS if first <= last else 0)
    return x, np.array([curve.at(x) for curve in group])


def differing(groups: list[list[Curve]]) -> list[str]:
    """The settings in which any two of the groups differ."""
    pairs = itertools.permutations([group[0].experiment for group in groups], 2)
    found = {key for pair in pairs for key in _differences(*pair)}
    return [key for key in {k: 0 for x in groups for k in x[0].experiment} if key in found]


def flags_of(group: list[Curve], groups: list[list[Curve]]) -> str:
    """As few as set it apart: for each other group, the first in which they differ."""
    ours = group[0].experiment
    keys = {key for other in groups for key in _differences(ours, other[0].experiment)[:1]}
    words = [f"{flag_of(key)} {as_text(ours[key])}" for key in ours if key in keys - {"env_id"}]
    return " ".join([ours["env_id"]] * ("env_id" in keys or not words) + words)


def label_of(group: list[Curve], groups: list[list[Curve]]) -> str:
    return group[0].name if len(group) == 1 else f"{flags_of(group, groups)} ({len(group)} runs)"


def draw(groups: list[list[Curve]], axis: str, window: int, path: Path, y: str = "return") -> None:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    curves = [curve for group in groups for curve in group]
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
        figure = Figure(figsize=(8, 4.5), layout="constrained")
        axes, lines = figure.subplots(), []
        for number, group in enumerate(groups):
            dashes = ["-", "--", ":"][number // 10 % 3]
            style: dict[str, Any] = {"color": f"C{number}", "linestyle": dashes}
            for curve in group:
                x = curve.x if len(curve.x) <= POINTS else band([curve])[0]
                faint: dict[str, Any] = {"alpha": 0.4, "linewidth": 0.7} if len(group) > 1 else {}
                [line] = axes.plot(x, curve.at(x), marker="." * (len(x) == 1), **style, **faint)
            if len(group) > 1:
                x, scores = band(group)
                axes.fill_between(x, scores.min(0), scores.max(0), fc=f"C{number}", alpha=0.15)
                [line] = axes.plot(x, scores.mean(axis=0), linewidth=2, **style)
            lines.append(line)
        axes.legend(lines, [label_of(group, groups) for group in groups], fontsize="small")
        axes.set_title(", ".join(dict.fromkeys(curve.experiment["env_id"] for curve in curves)))
        label = f"mean {y} of the last {window} episodes" if window > 1 and y != "score" else y
        axes.set_ylabel("mean return in evaluation" if y == "evaluation" else label)
        axes.set_xlabel("steps" if axis == "step" else "seconds")
        if axis == "step":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)
        try:
            figure.savefig(os.fspath(path), dpi=120)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None
