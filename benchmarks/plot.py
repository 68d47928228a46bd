"""docs/pong.png, from the recorded results."""

import json

from matplotlib.figure import Figure

from benchmarks.runs import RESULTS, ROOT


def score_against_time(_: list[int]) -> None:
    records = [json.loads(line) for line in RESULTS.read_text().splitlines()]
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for seed, run in {r["seed"]: r for r in records if r["name"] == "pong"}.items():
        seconds, _steps, scores = zip(*run["curve"], strict=True)
        axes.plot(seconds, scores, label=f"seed {seed}")
    axes.axhline(18, color="grey", linestyle=":", label="solved")
    axes.set(xlabel="seconds from launch", ylabel="mean of the last 20 episodes", xlim=0)
    axes.set_title("Pong, two workers on two cores")
    axes.legend(loc="upper left", bbox_to_anchor=(0, 0.9))
    figure.savefig(ROOT / "docs" / "pong.png", dpi=110)
