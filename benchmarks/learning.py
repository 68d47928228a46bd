"""How fast the default settings learn."""

import statistics
from typing import Any

import a3c_trainer
from benchmarks.runs import ROOT, launched, recorded

PONG = ["-e", "PongDeterministic-v3", "--target-score", "18", "--max-steps", "1000000"]
# Each takes one addition away from the defaults, or puts a costlier choice in its place.
ABLATIONS = {
    "no-replay": ["--reuse=1"],
    "no-priority": ["--priority=0"],
    "no-ratio-clip": ["--ratio-clip=0"],
    "no-normaliser": ["--no-normalise"],
    "two-convolutions": ["--convolutions=32:6:3,32:3:2", "--hidden-size=256"],
}
ABLATION_STEPS = 100_000
CONTROL = {  # The id and the target score.
    "cartpole": ("CartPole-v1", 475),
    "acrobot": ("Acrobot-v1", -100),
    "pendulum": ("Pendulum-v1", -200),
    "lunarlander": ("LunarLander-v3", 200),
    "halfcheetah": ("HalfCheetah-v5", 1500),
}
CONTROL_STEPS = 2_000_000  # At most. A small budget would change the defaults.
MEMORY_SECONDS = 30  # Reading the memory of every process takes a while, so do it seldom.


def measure(name: str, seeds: list[int], flags: list[str], confirms: bool = False) -> None:
    """If it `confirms`, it then plays 100 new episodes with the best checkpoint."""
    for seed in seeds:
        with recorded(name, seed=seed, flags=flags) as record:
            with launched([*flags, "--seed", str(seed)]) as trial:
                for _ in trial.watch(MEMORY_SECONDS):
                    trial.memory()
                record |= trial.outcome()
                if (target := trial.run.read_settings().limits.target_score) is not None:
                    record["first_lucky_window"] = first_lucky_window(trial.episodes(), target)
                if confirms:
                    best = a3c_trainer.evaluate(a3c_trainer.load(trial.run.path, "best"), 100)
                    record["best"] = {"mean": best.mean, "interval": best.interval}


def first_lucky_window(episodes: list[dict[str, Any]], target: float) -> dict[str, float] | None:
    """When the last 20 episodes to end first averaged the target, which is where many stop."""
    for end in range(20, len(episodes) + 1):
        if statistics.fmean(episode["return"] for episode in episodes[end - 20 : end]) >= target:
            return {key: episodes[end - 1][key] for key in ("step", "seconds")}
    return None


def pong(seeds: list[int], workers: int = 2) -> None:
    measure("pong" if workers == 2 else f"pong-{workers}", seeds, [*PONG, "-w", str(workers)])


def pong_with(algo: str, seeds: list[int]) -> None:
    measure(f"pong-{algo}", seeds, [*PONG, "-w", "2", f"--algo={algo}"])


def ablation(name: str, seeds: list[int]) -> None:
    measure(name, seeds, [*PONG, "-w", "2", f"--max-steps={ABLATION_STEPS}", *ABLATIONS[name]])


def classic(seeds: list[int]) -> None:
    limits = ["--target-score", "10", "--max-steps", "4000000"]
    measure("classic", seeds, ["--preset", "classic", "-w", "2", *limits])


def control_flags(name: str) -> list[str]:
    env_id, target = CONTROL[name]
    return ["-e", env_id, f"--target-score={target}", f"--max-steps={CONTROL_STEPS}"]


def control(name: str, seeds: list[int], algo: str | None = None) -> None:
    flags = [*control_flags(name), "-w", "2"]
    if algo:
        name, flags = f"{name}-{algo}", [*flags, f"--algo={algo}"]
    measure(name, seeds, flags, confirms=True)


def pendulum_sac_flags() -> list[str]:
    return [*control_flags("pendulum"), "-w", "2", "--algo=sac", "--max-seconds=120"]


def pendulum_sac(seeds: list[int]) -> None:
    measure("pendulum-sac", seeds, pendulum_sac_flags(), confirms=True)


def taxi(seeds: list[int]) -> None:
    flags = ["-e", "Taxi", "--target-score=7", "--max-steps=1000000", "-w", "2"]
    measure("taxi-target", seeds, flags, confirms=True)


def lottery(seeds: list[int]) -> None:
    """Its true score is 0.7, so it must never meet this target."""
    flags = ["-e", "tests.support.scored:Lottery", "--target-score=0.95", "--max-steps=1000000"]
    for seed in seeds:
        with recorded("lottery", seed=seed, flags=flags) as record:
            with launched([*flags, "-w2", f"--seed={seed}", f"--import-path={ROOT}"]) as trial:
                trial.process.wait()
                scores = [e["score"] for e in trial.episodes() if e["score"] is not None]
                record |= trial.outcome() | {"lowest": min(scores), "highest": max(scores)}


def sticky_pong(seeds: list[int]) -> None:
    limits = ["--target-score", "18", "--max-steps", "2000000"]
    measure("sticky", seeds, ["-e", "ALE/Pong-v5", "-w", "2", *limits])
