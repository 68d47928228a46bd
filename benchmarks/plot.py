"""The plots in docs/, from the recorded results."""

import statistics

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks import cells, emulator
from benchmarks.atari import SUITES
from benchmarks.runs import ROOT, latest

ALGORITHMS = {"pong": "A3C", "pong-impala": "IMPALA", "pong-apex": "Ape-X"}
ATARI_TRAINERS = {
    "": "a3c-trainer",
    "-timed": "a3c-trainer --preset long",
    "-sb3-ppo": "Stable-Baselines3 PPO",
    "-sample-factory": "Sample Factory",
}
SECONDS, STEPS = 0, 1  # The columns of a curve.


def draw_all(_: list[int]) -> None:
    _pong().savefig(ROOT / "docs" / "pong.png", dpi=110)

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, column in zip(figure.subplots(1, 2), (STEPS, SECONDS), strict=True):
        _draw(axes, "Pong, two workers", ALGORITHMS, column, {"solved": 18})
    figure.savefig(ROOT / "docs" / "algorithms.png", dpi=100)

    _atari_5().savefig(ROOT / "docs" / "atari-5.png", dpi=110)

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    _draw(left, "Pong over VNC", {"vnc-pong": "2 workers"}, SECONDS, {"even": 0})
    means = {k: statistics.fmean(v) for k, v in latest("racer-baselines")[0]["returns"].items()}
    levels = {"random play": means.pop("random"), "best fixed keys": max(means.values())}
    _draw(right, "The racer in Chromium", {"racer": "2 workers"}, SECONDS, levels)
    figure.savefig(ROOT / "docs" / "remotes.png", dpi=100)


def _pong() -> Figure:
    """Every seed, with a dot where it met the target."""
    records = latest("pong")
    figure = Figure(figsize=(7, 2.7), layout="constrained")
    axes = figure.subplots()
    for record in records:
        seconds, _, scores = np.transpose(record["curve"])
        [line] = axes.plot(seconds, scores, linewidth=1.3, label=f"seed {record['seed']}")
        if not cells.missed(record):
            axes.plot(record["seconds"], record["score"], "o", color=line.get_color(), zorder=3)
    axes.axhline(18, color="grey", linestyle=":")
    axes.annotate("solved", (0, 18), (4, 3), textcoords="offset points", color="dimgrey")
    median = cells.median_to_target("seconds")(records)
    axes.set_title(f"Pong on two CPU cores. Median seconds to solve it: {median}", loc="left")
    axes.set(xlabel="seconds from launch", ylabel="score", xlim=0, ylim=(-22, 23))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", fontsize="small", frameon=False)
    return figure


def _atari_5() -> Figure:
    """Against scaled time, for the seeds that the peers ran too."""
    seeds = {record["seed"] for record in latest("atari-battlezone-sb3-ppo")}
    figure = Figure(figsize=(10.5, 2.9), layout="constrained")
    panels = figure.subplots(1, 5, sharex=True)
    for axes, (name, game) in zip(panels, SUITES["atari-5"].items(), strict=True):
        for colour, (suffix, label) in enumerate(ATARI_TRAINERS.items()):
            for record in latest(f"atari-{name.lower()}{suffix}"):
                if record["seed"] in seeds and record["curve"]:
                    seconds, _, scores = np.transpose(record["curve"])
                    minutes = seconds * emulator.speed(record) / 60
                    axes.plot(minutes, scores, color=f"C{colour}", label=label)
        axes.axhline(game.random, color="grey", linestyle=":", label="random play")
        axes.axhline(game.human, color="grey", linestyle="--", label="a human")
        axes.set(title=name, xlabel="scaled minutes")
    panels[0].set(ylabel="score", xlim=0)
    lines = {line.get_label(): line for line in panels[0].lines}  # Seeds share an entry.
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines))
    return figure


def _draw(
    axes: Axes, title: str, names: dict[str, str], column: int, levels: dict[str, float]
) -> None:
    for colour, (name, label) in enumerate(names.items()):
        curves = [record["curve"] for record in latest(name) if record["curve"]]
        label += f" ({len(curves)} seed{'s' * (len(curves) > 1)})"
        for curve in curves:
            along = [point[column] / (1000 if column == STEPS else 1) for point in curve]
            axes.plot(along, [point[2] for point in curve], color=f"C{colour}", label=label)
            label = ""
    for (label, level), style in zip(levels.items(), (":", "--"), strict=False):
        axes.axhline(level, color="grey", linestyle=style, label=label)
    unit = "thousands of steps" if column == STEPS else "seconds from launch"
    axes.set(title=title, xlabel=unit, ylabel="score", xlim=0)
    axes.legend(fontsize="small")
