"""A suite of Atari games with sticky actions, as a share of a human's score.

    python -m benchmarks.atari atari-5 --steps 1000000 --seeds 101 102 --dir /tmp/atari

The same command again goes on where it was stopped. Other flags go to train.py.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.supervisor import status
from benchmarks import emulator
from benchmarks.runs import ROOT, Trial, recorded


class Game(NamedTuple):
    random: float  # These two scores are from Badia et al. (2020).
    human: float
    weight: float  # In the summary, from Aitchison, Sweetser and Hutter (2022).

    def percent(self, score: float) -> float:
        return 100 * (score - self.random) / (self.human - self.random)


SUITES = {
    "atari-5": {  # Only to report.
        "BattleZone": Game(2360, 37188, 0.3820),
        "DoubleDunk": Game(-18.6, -16.4, 0.0679),
        "NameThisGame": Game(2292, 8049, 0.3108),
        "Phoenix": Game(761, 7243, 0.1241),
        "Qbert": Game(164, 13455, 0.0805),
    },
    "tuning": {  # Their Atari-3-Val, and two more that the summary leaves out.
        "Assault": Game(222, 742, 0.3353),
        "MsPacman": Game(307, 6952, 0.4236),
        "YarsRevenge": Game(3093, 54577, 0.1916),
        "Breakout": Game(1.7, 30.5, 0),
        "Pong": Game(-20.7, 14.6, 0),
    },
}


def summary(suite: dict[str, Game], scores: dict[str, float]) -> float:
    """It predicts the median over all 57 games, in percent of a human's score."""
    logs = (g.weight * math.log10(1 + max(0, g.percent(scores[n]))) for n, g in suite.items())
    return 10 ** sum(logs) - 1


def score_of(name: str, seed: int, given: argparse.Namespace, flags: list[str]) -> float:
    run = RunDir(given.dir / f"{name}-{seed}")
    notes = given.dir / f"{name}-{seed}.json"
    wanted = {"steps": given.steps, "scaled_seconds": given.seconds, "flags": flags}
    known = json.loads(notes.read_text()) if notes.exists() else {"wanted": wanted}
    if known["wanted"] != wanted:
        sys.exit(f"{given.dir} holds a suite with {known['wanted']}: choose another --dir")
    if "score" in known:
        return float(known["score"])
    title = f"atari-{name.lower()}{'-timed' if given.seconds else ''}"
    with recorded(title, given.seconds, seed=seed, flags=flags, limit=wanted) as record:
        record["emulator_rate"] = known.setdefault("emulator_rate", record["emulator_rate"])
        notes.write_text(json.dumps(known))
        limit = f"--max-steps={given.steps}"
        if given.seconds:
            seconds = given.seconds / emulator.speed(record)
            limit = f"--max-seconds={max(1, seconds - status.last_written(run).seconds)}"
        command = [sys.executable, str(ROOT / "train.py"), "-m", "child", "-l", str(run), "-w", "2"]
        command += ["-e", f"ALE/{name}-v5", f"--seed={seed}", "--no-tensorboard", limit, *flags]
        with subprocess.Popen(command, stdout=sys.stderr) as process:
            if process.wait():
                sys.exit(process.returncode)
        if status.current(run).state != "finished":
            sys.exit(f"{name} was stopped before its limit: the same command goes on with it")
        record |= Trial(run, process).outcome()
        if record["held"] is None:
            sys.exit(f"no game of {name} ended in the run's last tenth: it is too short")
    notes.write_text(json.dumps(known | {"score": record["held"]}))
    return float(record["held"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--dir", type=Path, required=True, help="where the runs are kept")
    parser.add_argument("--seeds", nargs="+", type=int, default=[101], metavar="SEED")
    parser.add_argument("--games", nargs="+", metavar="GAME", help="only these, of the suite")
    limits = parser.add_mutually_exclusive_group(required=True)
    limits.add_argument("--steps", type=int, help="of each game")
    limits.add_argument("--seconds", type=float, help="of each game, scaled")
    given, flags = parser.parse_known_args()
    suite = SUITES[given.suite]
    games = given.games or list(suite)
    for name in set(games) - set(suite):
        parser.error(f"{given.suite} has no {name!r}: choose from {', '.join(suite)}")
    given.dir.mkdir(parents=True, exist_ok=True)
    runs = [{name: score_of(name, seed, given, flags) for name in games} for seed in given.seeds]
    for name in games:
        each = ", ".join(f"{scores[name]:,.1f}" for scores in runs)
        share = suite[name].percent(statistics.fmean(scores[name] for scores in runs))
        print(f"{name:14}{share:6.0f}% of a human's   {each}")
    if set(games) == set(suite):
        print("summary", ", ".join(f"{summary(suite, scores):.0f}%" for scores in runs))


if __name__ == "__main__":
    main()
