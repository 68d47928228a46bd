"""Other trainers on the same cores, each from a virtual environment of its own."""

import contextlib
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from a3c_trainer.system import machine
from benchmarks import emulator, referee
from benchmarks.runs import ROOT, curve, held, latest, recorded

ENVIRONMENTS = ROOT / ".venvs"  # It may be a symbolic link to another checkout's.
GRACE_SECONDS = 10  # For a peer to stop by itself, or to finish an evaluation.


class Peer(NamedTuple):
    title: str
    library: str  # It also names the virtual environment.
    module: str
    packages: str


SB3 = Peer(
    "Stable-Baselines3",
    "stable_baselines3",
    "benchmarks.sb3",
    "torch==2.13.0 stable-baselines3==2.9.* ale-py opencv-python-headless gymnasium[box2d,mujoco]",
)
SBX = Peer("SBX", "sbx", "benchmarks.sb3", "torch==2.13.0 sbx-rl==0.28.0 gymnasium[box2d,mujoco]")
REJAX = Peer(  # A step of gymnax 1.1 returns more values than Rejax expects.
    "Rejax", "rejax", "benchmarks.rejax_gymnax", "rejax==0.1.3 gymnax==0.0.9"
)
RLTOOLS = Peer(
    "rltools", "rltools", "benchmarks.rltools_gymnasium", "rltools[mkl]==2.2.1 gymnasium[mujoco]"
)
SAMPLE_FACTORY = Peer(  # It needs a Gymnasium before 1.0, which a later ale-py does not support.
    "Sample Factory",
    "sample_factory",
    "benchmarks.sample_factory_ppo",
    "torch==2.13.0 sample-factory==2.1.1 ale-py==0.10.1",
)
GAMES = ["BattleZone", "NameThisGame", "Phoenix"]  # Those that weigh most in Atari-5.
GAME_SECONDS = 600  # Scaled.
ALGORITHMS = ["A2C", "PPO"]
PONG_SECONDS = 100  # They would need hours to solve it, so we time them for about as long as ours.


def pong(seeds: list[int]) -> None:
    install(SB3)
    for seed in seeds:
        for algorithm in ALGORITHMS:
            task = {"algorithm": algorithm, "env_id": "PongNoFrameskip-v4", "seed": seed}
            with recorded(f"sb3-{algorithm.lower()}", seed=seed) as record:
                record |= train(SB3, task, PONG_SECONDS, target=18)


def atari(game: str, seeds: list[int]) -> None:
    """One after the other, so that each has every core."""
    peers = {"sb3-ppo": (SB3, {"algorithm": "PPO"}), "sample-factory": (SAMPLE_FACTORY, {})}
    for seed in seeds:
        for name, (peer, own) in peers.items():
            install(peer)  # Installing must not overlap the timing.
            with recorded(f"atari-{game.lower()}-{name}", GAME_SECONDS, seed=seed) as record:
                task = {"env_id": f"ALE/{game}-v5", "seed": seed, **own}
                record |= train(peer, task, GAME_SECONDS / emulator.speed(record))


def sac(seeds: list[int]) -> None:
    """It gets three times as long as our median seed took to a score of 5,000."""
    ours = [
        next((t for t, _, score in record["curve"] if score >= 5000), record["seconds"])
        for record in latest("sac-halfcheetah")
    ]
    install(SB3)
    for seed in seeds:
        task = {"algorithm": "SAC-defaults", "env_id": "HalfCheetah-v5", "seed": seed}
        with recorded("halfcheetah-sb3-sac", seed=seed) as record:
            record |= train(SB3, task, 3 * statistics.median(ours), target=5000)


def install(peer: Peer) -> None:
    """It does nothing if the same packages were installed before."""
    home = ENVIRONMENTS / peer.library
    done = home / "installed.txt"
    if not done.exists() or done.read_text() != peer.packages:
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run(
            [_python(peer), "-m", "pip", "install", "-q", *peer.packages.split()], check=True
        )
        done.write_text(peer.packages)


def train(
    peer: Peer, task: dict[str, Any], seconds: float, target: float = math.inf
) -> dict[str, Any]:
    """On every core. What it compiles or logs goes to a new directory, so no run helps the next."""
    task = {**task, "library": peer.library, "threads": machine.usable_cpus()}
    with tempfile.TemporaryDirectory() as directory:
        report, launched = Path(directory, "report.jsonl"), time.monotonic()
        rules = {"report": str(report), "launched": launched, "target": target, "seconds": seconds}
        process = subprocess.Popen(
            [_python(peer), "-m", peer.module, json.dumps(rules), json.dumps(task)],
            cwd=directory,
            env=os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": directory},
            stdout=sys.stderr,
            start_new_session=True,
        )
        try:
            _wait(process, launched + seconds + GRACE_SECONDS, report)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # With its compiler, if it has one.
                process.wait()
        lines = referee.read(report)
    outcome = referee.outcome(lines, seconds)
    points = [(line["seconds"], line["step"], line.get("score")) for line in lines]
    episodes = [line for line in lines if "return" in line]
    return outcome | {"held": held(episodes, outcome["steps"]), "curve": curve(points)}


def _wait(process: subprocess.Popen[bytes], deadline: float, report: Path) -> None:
    """The deadline moves by as long as the referee has stopped the clock."""
    uncounted = 0.0
    while (left := deadline + uncounted - time.monotonic()) > 0:
        with contextlib.suppress(subprocess.TimeoutExpired):
            if process.wait(left):  # A crash must not pass for a slow run.
                raise subprocess.CalledProcessError(process.returncode, process.args)
            return
        uncounted = max((line["uncounted"] for line in referee.read(report)), default=0.0)


def _python(peer: Peer) -> str:
    return str(ENVIRONMENTS / peer.library / "bin" / "python")
