"""Studies, demonstrations and goals."""

import json
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import a3c_trainer
from benchmarks import emulator
from benchmarks.runs import ROOT, launched, recorded
from tests.support.aimed import pump

RELEASE = "04dbd42"
RATES, STEPS = ("5e-4", "1e-3", "2e-3", "4e-3"), 50_000
CARTPOLE = ["-e", "CartPole-v1", f"--max-steps={STEPS}"]
GOALS = {  # The flags, and the scaled seconds.
    "bits": (["-e", "tests.support.aimed:Bits", "--algo=apex"], 120),
    "fetch-reach": (["-e", "FetchReach-v4", "--algo=sac"], 120),
    "fetch-push": (["-e", "FetchPush-v4", "--algo=sac"], 900),
}


def study(seeds: list[int]) -> None:
    """Beside a shell loop at the last release. Then again, killed at three random moments."""
    with recorded("study", seed=seeds[0]) as record, tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "a3c_trainer", "study", *CARTPOLE]
        command += [f"--vary=learning-rate={','.join(RATES)}", "--seeds", *map(str, seeds)]
        record["seconds"] = _seconds_of([[*command, "-l", f"{folder}/whole"]], ROOT)

        (old := Path(folder, "old")).mkdir()
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        subprocess.run(["tar", "-x"], cwd=old, input=archive, check=True)
        train = [sys.executable, "-m", "a3c_trainer", "train", *CARTPOLE, "-m", "child"]
        loop = [
            [
                *train,
                "--no-tensorboard",
                f"--learning-rate={x}",
                f"--seed={n}",
                f"--log-dir={x}-{n}",
            ]
            for x in RATES
            for n in seeds
        ]
        record["runs"], record["loop_seconds"] = len(loop), _seconds_of(loop, old)

        killed, rng = Path(folder, "killed"), random.Random(seeds[0])
        for _ in range(3):
            with subprocess.Popen([*command, "-l", killed], cwd=ROOT, stdout=sys.stderr) as process:
                time.sleep(rng.uniform(0.2, 0.4) * record["seconds"])
                process.send_signal(signal.SIGKILL)
        _seconds_of([[*command, "-l", str(killed)]], ROOT)
        ends = [json.loads(path.read_text()) for path in killed.glob("*/status.json")]
        record["whole_after_kills"] = sum(
            end["state"] == "finished" and STEPS <= end["steps"] < 1.05 * STEPS for end in ends
        )


def _seconds_of(commands: list[list[str]], tree: Path) -> float:
    began = time.monotonic()
    for command in commands:
        subprocess.run(command, cwd=tree, stdout=sys.stderr, check=True)
    return round(time.monotonic() - began, 1)


def demonstrations(seeds: list[int]) -> None:
    """MountainCar, from 20 episodes of a rule."""
    with tempfile.TemporaryDirectory() as folder:
        a3c_trainer.fit("MountainCar-v0", f"{folder}/run", max_steps=1, quiet=True)
        shown = a3c_trainer.evaluate(f"{folder}/run", 20, baseline=pump, record=f"{folder}/data")
        flags = ["-e", "MountainCar-v0", f"--demonstrations={folder}/data", "--max-steps=20000"]
        for seed in seeds:
            with (
                recorded("demonstrations", seed=seed, rule=shown.baseline.mean) as record,
                launched([*flags, "-w2", f"--seed={seed}", "--no-tensorboard"]) as trial,
            ):
                trial.process.wait()
                returns = [episode["return"] for episode in trial.episodes()]
                means = [statistics.fmean(returns[n : n + 20]) for n in range(len(returns) - 19)]
                record |= trial.outcome() | {"lowest": min(means)}
                record["after"] = a3c_trainer.evaluate(trial.run.path, 100).mean


def goals(name: str, seeds: list[int]) -> None:
    flags, seconds = GOALS[name]
    for seed in seeds:
        with recorded(name, seconds, seed=seed, flags=flags) as record:
            limit = f"--max-seconds={seconds / emulator.speed(record)}"
            with launched([*flags, limit, "-w2", f"--seed={seed}", "--no-tensorboard"]) as trial:
                trial.process.wait()
                record |= trial.outcome()
                last = [x for x in trial.episodes() if x["step"] > 0.9 * record["steps"]]
                record["success"] = statistics.fmean(x["info"]["is_success"] for x in last)
                played = a3c_trainer.evaluate(trial.run.path, 200, greedy=True)
                record["greedy_success"] = played.info["is_success"]
