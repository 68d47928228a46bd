"""docs/pong.png, from the recorded results."""

import json

from matplotlib.figure import Figure

from benchmarks.runs import RESULTS, ROOT

TRAINERS = {
    "pong": "a3c-trainer, 2 workers",
    "sb3-a2c": "Stable-Baselines3 A2C",
    "sb3-ppo": "Stable-Baselines3 PPO",
}


def score_against_time(_: list[int]) -> None:
    records = [json.loads(line) for line in RESULTS.read_text().splitlines()]
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for colour, (name, title) in enumerate(TRAINERS.items()):
        latest = {r["seed"]: r["curve"] for r in records if r["name"] == name and r["curve"]}
        label = f"{title} ({len(latest)} seed{'s' * (len(latest) > 1)})"
        for curve in latest.values():
            seconds, _steps, scores = zip(*curve, strict=True)
            axes.plot(seconds, scores, color=f"C{colour}", label=label)
            label = ""
    axes.axhline(18, color="grey", linestyle=":", label="solved")
    axes.set(xlabel="seconds from launch", ylabel="mean of the last 20 episodes", xlim=0)
    axes.set_title("Pong on two cores")
    axes.legend(loc="lower right", fontsize="small")
    figure.savefig(ROOT / "docs" / "pong.png", dpi=110)
