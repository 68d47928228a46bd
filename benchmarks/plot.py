"""docs/pong.png, from the recorded results."""

import json

from matplotlib.figure import Figure

from benchmarks.runs import RESULTS, ROOT

LINES = {
    "pong": ("a3c-trainer, 2 workers", "tab:blue"),
    "sb3-a2c": ("Stable-Baselines3 A2C", "tab:orange"),
    "sb3-ppo": ("Stable-Baselines3 PPO", "tab:green"),
}


def score_against_time(_: list[int]) -> None:
    records = [json.loads(line) for line in RESULTS.read_text().splitlines()]
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, (label, colour) in LINES.items():
        runs = {record["seed"]: record for record in records if record["name"] == name}
        for i, run in enumerate(runs.values()):
            seconds, _steps, scores = zip(*run["curve"], strict=True)
            legend = None if i else f"{label} ({len(runs)} seed{'s' * (len(runs) > 1)})"
            axes.plot(seconds, scores, color=colour, label=legend)
    axes.axhline(18, color="grey", linestyle=":", label="solved")
    axes.set(xlabel="seconds from launch", ylabel="mean of the last 20 episodes", xlim=0)
    axes.set_title("Pong on two cores")
    axes.legend(loc="upper left", bbox_to_anchor=(0, 0.9))
    figure.savefig(ROOT / "docs" / "pong.png", dpi=110)
