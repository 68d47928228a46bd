"""Which group of runs is better, and whether their seeds can tell (Agarwal et al., 2021)."""

import csv
import dataclasses
import io
import itertools
import statistics
import warnings
from typing import Any

import numpy as np
from scipy import stats

from a3c_trainer.errors import UsageError
from a3c_trainer.evaluation import curves
from a3c_trainer.evaluation.curves import Curve
from a3c_trainer.logdir.rundir import Mark, RunDir
from a3c_trainer.logdir.studydir import runs_in
from a3c_trainer.rl.score import interval_of
from a3c_trainer.settings.fields import as_text

LEVEL = 0.05
FEWEST_RUNS = 3  # Two runs of a group may agree by chance, and so hide all of its spread.


@dataclasses.dataclass(frozen=True)
class Group:
    label: str
    settings: dict[str, Any]  # Those that differ between groups.
    runs: int
    mean: float
    interquartile_mean: float
    interval: tuple[float, float] | None  # Of the mean, at 95%. One run gives none.
    scores: dict[str, float]  # Of each run.


@dataclasses.dataclass(frozen=True)
class Pair:
    first: int  # An index into the groups: the one with the higher mean.
    second: int
    probability: float  # That a run of the first beats a run of the second. A tie counts half.
    p_value: float | None  # Adjusted for the number of pairs. Too few runs give none.
    differ: bool


@dataclasses.dataclass(frozen=True)
class Comparison:
    y: str
    step: int
    groups: list[Group]  # The best first.
    pairs: list[Pair]  # Of groups that have the same environment.
    notes: list[str]

    def __str__(self) -> str:
        rows = [["", "settings", "runs", "mean", "IQM", "95% interval"]]
        for number, x in enumerate(self.groups, 1):
            interval = "{:.4g} to {:.4g}".format(*x.interval) if x.interval else "-"
            numbers = f"{x.runs}", f"{x.mean:.4g}", f"{x.interquartile_mean:.4g}", interval
            rows.append([f"{number}", x.label, *numbers])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        # Of many groups, it is the best that each must be measured against.
        pairs = [x for x in self.pairs if len(self.pairs) <= 10 or not x.first]
        parts = [f"The {self.y} at step {self.step:,}"], table, map(_verdict, pairs), self.notes
        return "\n\n".join(filter(None, map("\n".join, parts)))

    def as_csv(self) -> str:
        names = list(dict.fromkeys(name for group in self.groups for name in group.settings))
        head = ["group", *names, "step", "runs", "mean", "interquartile_mean", "low", "high"]
        rows: list[list[Any]] = [head]
        for number, x in enumerate(self.groups, 1):
            numbers = self.step, x.runs, x.mean, x.interquartile_mean, *(x.interval or ("", ""))
            rows.append([number, *(x.settings.get(name, "") for name in names), *numbers])
        csv.writer(text := io.StringIO()).writerows(map(_cell, row) for row in rows)
        return text.getvalue()


def _cell(value: Any) -> Any:
    """A spreadsheet would take some texts for formulas."""
    if isinstance(value, int | float):
        return value
    text = as_text(value)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text


def _verdict(pair: Pair) -> str:
    first, second = pair.first + 1, pair.second + 1
    chance = f"a run of {first} beats a run of {second} with probability {pair.probability:.2f}"
    if pair.differ:
        return f"{first} is better than {second}: {chance}."
    if pair.p_value is None:
        chance += f", and a test needs {FEWEST_RUNS} runs of each"
    return f"These seeds cannot tell {first} and {second} apart: {chance}."


def compare(places: list[str], y: str | None = None, step: int | None = None) -> Comparison:
    runs = runs_in(places)
    y, every = curves.read_all(runs, "step", y)
    notes = [f"{x.name} has no {y} yet, and is left out." for x in every if not x.x.size]
    if not (found := [curve for curve in every if curve.x.size]):
        raise UsageError(f"no run has a {y} yet")
    if y == "evaluation":
        found = [_as_scheduled(curve, runs[curve.name]) for curve in found]
    ends = {curve.name: _end_of(curve, runs[curve.name], y) for curve in found}
    shortest = min(ends, key=ends.__getitem__)
    if step is None and ends[shortest] < 0.9 * max(ends.values()):
        notes.append(f"{shortest} goes no further. --step compares the runs that do.")
    step, scores = ends[shortest] if step is None else step, {}
    for curve in found:
        if curve.x[0] <= step <= ends[curve.name]:
            scores[curve.name] = float(curve.score[np.searchsorted(curve.x, step, "right") - 1])
        else:
            notes.append(f"{curve.name} has no {y} at that step, and is left out.")
    if not scores:
        raise UsageError(f"no run has a {y} at step {step:,}")
    alike = curves.grouped([curve for curve in found if curve.name in scores])
    alike.sort(key=lambda group: -statistics.fmean(scores[curve.name] for curve in group))
    for number, group in enumerate(alike, 1):
        budgets = {runs[curve.name].read_settings().limits.max_steps for curve in group}
        if len(budgets) > 1 and group[0].experiment["cooldown"] and min(budgets) < 2 * step:
            notes.append(f"The runs of {number} differ in --max-steps, so some had cooled further.")
    groups = [_group_of(group, alike, scores) for group in alike]
    samples = [list(group.scores.values()) for group in groups]
    tasks = [group[0].experiment["env_id"] for group in alike]
    return Comparison(y, step, groups, pairs_of(samples, tasks), notes)


def _as_scheduled(curve: Curve, run: RunDir) -> Curve:
    """Each run passes the step of an evaluation by another few, which must not make it later."""
    settings = run.read_settings()
    every, last = settings.run.evaluate_every or 1, settings.limits.max_steps
    due = np.maximum(curve.x // every * every, last * (curve.x >= last))
    return curve._replace(x=np.where(np.diff(due, prepend=0) > 0, due, curve.x))


def _end_of(curve: Curve, run: RunDir, y: str) -> int:
    """A score holds until the next episode ends, but an evaluation is of one step."""
    return int(curve.x[-1] if y == "evaluation" else max(curve.x[-1], Mark.read(run).steps))


def _group_of(group: list[Curve], groups: list[list[Curve]], every: dict[str, float]) -> Group:
    scores = {curve.name: every[curve.name] for curve in group}
    values = list(scores.values())
    return Group(
        label=curves.flags_of(group, groups),
        settings={name: group[0].experiment.get(name) for name in curves.differing(groups)},
        runs=len(values),
        mean=statistics.fmean(values),
        interquartile_mean=float(stats.trim_mean(values, 0.25)),
        interval=interval_of(values),
        scores=scores,
    )


def pairs_of(samples: list[list[float]], tasks: list[str]) -> list[Pair]:
    """By Welch's test. A bootstrap of five seeds would find far too many differences."""
    pairs = [
        (first, second)
        for first, second in itertools.combinations(range(len(samples)), 2)
        if tasks[first] == tasks[second]
    ]
    tested = [pair for pair in pairs if min(len(samples[n]) for n in pair) >= FEWEST_RUNS]
    with warnings.catch_warnings(action="ignore"):  # Of equal scores.
        raw = [stats.ttest_ind(samples[a], samples[b], equal_var=False).pvalue for a, b in tested]
    adjusted = stats.false_discovery_control(np.nan_to_num(raw, nan=1.0)).tolist()
    p_values, found = dict(zip(tested, adjusted, strict=True)), []
    for a, b in pairs:
        probability = float(np.mean(np.sign(np.subtract.outer(samples[a], samples[b]))) + 1) / 2
        found.append(Pair(a, b, probability, p_values.get((a, b)), p_values.get((a, b), 1) < LEVEL))
    return found
