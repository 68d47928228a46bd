"""docs/pong.png, from the recorded results."""

from matplotlib.figure import Figure

from benchmarks.runs import ROOT, latest

TRAINERS = {
    "pong": "a3c-trainer, 2 workers",
    "sb3-a2c": "Stable-Baselines3 A2C",
    "sb3-ppo": "Stable-Baselines3 PPO",
}


def score_against_time(_: list[int]) -> None:
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for colour, (name, title) in enumerate(TRAINERS.items()):
        curves = [record["curve"] for record in latest(name) if record["curve"]]
        label = f"{title} ({len(curves)} seed{'s' * (len(curves) > 1)})"
        for curve in curves:
            seconds, _steps, scores = zip(*curve, strict=True)
            axes.plot(seconds, scores, color=f"C{colour}", label=label)
            label = ""
    axes.axhline(18, color="grey", linestyle=":", label="solved")
    axes.set(xlabel="seconds from launch", ylabel="mean of the last 20 episodes", xlim=0)
    axes.set_title("Pong on two cores")
    axes.legend(loc="lower right", fontsize="small")
    figure.savefig(ROOT / "docs" / "pong.png", dpi=110)
