"""The plots in docs/, from the recorded results."""

import statistics

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.atari import SUITES
from benchmarks.runs import ROOT, latest

TRAINERS = {
    "pong": "a3c-trainer, 2 workers",
    "sb3-a2c": "Stable-Baselines3 A2C",
    "sb3-ppo": "Stable-Baselines3 PPO",
}
ALGORITHMS = {"pong": "A3C", "pong-impala": "IMPALA", "pong-apex": "Ape-X"}
SECONDS, STEPS = 0, 1  # The columns of a curve.


def draw_all(_: list[int]) -> None:
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    _draw(figure.subplots(), "Pong on two cores", TRAINERS, SECONDS, {"solved": 18})
    figure.savefig(ROOT / "docs" / "pong.png", dpi=110)

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, column in zip(figure.subplots(1, 2), (STEPS, SECONDS), strict=True):
        _draw(axes, "Pong, two workers", ALGORITHMS, column, {"solved": 18})
    figure.savefig(ROOT / "docs" / "algorithms.png", dpi=100)

    figure = Figure(figsize=(12, 3.4), layout="constrained")
    for axes, (name, game) in zip(figure.subplots(1, 5), SUITES["atari-5"].items(), strict=True):
        levels = {"random": game.random, "human": game.human}
        _draw(axes, name, {f"atari-{name.lower()}": "A3C"}, STEPS, levels)
        axes.legend().remove()  # It would hide the curve, so they share one.
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(ROOT / "docs" / "atari-5.png", dpi=90)

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    _draw(left, "Pong over VNC", {"vnc-pong": "2 workers"}, SECONDS, {"even": 0})
    means = {k: statistics.fmean(v) for k, v in latest("racer-baselines")[0]["returns"].items()}
    levels = {"random play": means.pop("random"), "best fixed keys": max(means.values())}
    _draw(right, "The racer in Chromium", {"racer": "2 workers"}, SECONDS, levels)
    figure.savefig(ROOT / "docs" / "remotes.png", dpi=100)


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
    axes.set(title=title, xlabel=unit, ylabel="mean of the last 20 episodes", xlim=0)
    axes.legend(fontsize="small")
