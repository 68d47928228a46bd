"""Real-time environments: their pace, their lag, and what is learned from them."""

import contextlib
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import a3c_trainer
from a3c_trainer.environments.vnc.games import RACING_KEYS
from a3c_trainer.environments.vnc.rfb import Region
from a3c_trainer.environments.vnc.vnc_client import VncClient
from benchmarks.runs import launched, recorded

PONG = ["-e", "gym-core.PongDeterministic-v3", "-w", "2"]
RACER = "browser.Racer-v0"
SAMPLE_SECONDS = 5
BASELINE_EPISODES = 6


def pace(seeds: list[int]) -> None:
    _measure("vnc-pace", seeds, [*PONG, "--max-seconds=90"])


def pong(seeds: list[int]) -> None:
    _measure("vnc-pong", seeds, [*PONG, "--target-score=0", "--max-seconds=3600"])


def racer(seeds: list[int]) -> None:
    _measure("racer", seeds, ["-e", RACER, "-w", "2", "--max-seconds=900"])


def _measure(name: str, seeds: list[int], flags: list[str]) -> None:
    for seed in seeds:
        with recorded(name, seed=seed, flags=flags) as record:
            with launched([*flags, "--seed", str(seed)]) as trial:
                rates, reactions, dropped = [], [], 0
                for now in trial.watch(SAMPLE_SECONDS):
                    dropped = sum(process.dropped_steps for process in now.processes)
                    for remote in (process.remote for process in now.processes):
                        if now.state == "running" and remote and remote["reaction_time"]:
                            rates.append(remote["steps_per_second"])
                            reactions.append(1000 * remote["reaction_time"])
                record |= {**trial.outcome(), "dropped_steps": dropped}
                record |= {"worker_rate": _spread(rates), "reaction_ms": _spread(reactions)}


def _spread(samples: list[float]) -> dict[str, float]:
    figures = {"least": min(samples), "mean": statistics.fmean(samples), "most": max(samples)}
    return {name: round(figure, 1) for name, figure in figures.items()}


def racer_baselines(_: list[int]) -> None:
    """Random play, and each action held for whole episodes, on two remotes side by side."""
    rng = np.random.default_rng(0)
    players: dict[str, Callable[[], Any]] = {"random": lambda: rng.integers(len(RACING_KEYS))}
    players |= {keys or "none": (lambda i=i: i) for i, keys in enumerate(RACING_KEYS)}

    def returns_of(name: str) -> list[float]:
        is_moving = name == "random" or "up" in name  # The others never leave the start.
        with a3c_trainer.connect(RACER) as env:
            return [_play(env, players[name]) for _ in range(BASELINE_EPISODES if is_moving else 1)]

    with recorded("racer-baselines", seed=0) as record, ThreadPoolExecutor(2) as pool:
        record["returns"] = dict(zip(players, pool.map(returns_of, players), strict=True))


def _play(env: Any, choose: Callable[[], Any]) -> float:
    env.reset()
    score, endings = 0.0, []
    while not any(endings):
        _, reward, *endings, _ = env.step(choose())
        score += reward
    return round(score, 1)


def clients(_: list[int]) -> None:
    """Milliseconds of CPU for one whole raw frame from TigerVNC, up to an array."""
    from vncdotool import api

    with recorded("vnc-clients") as record:
        for width, height in ((160, 212), (640, 480)):
            with _desktop(width, height) as port:
                ours = VncClient(socket.create_connection(("127.0.0.1", port), 10), "", ())
                theirs = api.connect(f"127.0.0.1::{port}", timeout=10)
                record[f"{width}x{height}"] = {
                    "ours": _cpu_ms(_our_frame, ours),
                    "vncdotool": _cpu_ms(_their_frame, theirs),
                }
                theirs.disconnect()
        api.shutdown()


def _our_frame(client: VncClient) -> None:
    height, width, _ = client.screen.shape
    client.request(Region(0, 0, width, height), whole=True)
    while not client.receive(time.monotonic() + 10):
        pass
    client.screen.copy()


def _their_frame(client: Any) -> None:
    client.refreshScreen()
    np.asarray(client.screen)


def _cpu_ms(get_frame: Callable[[Any], None], client: Any, frames: int = 300) -> float:
    get_frame(client)
    started = time.process_time()
    for _ in range(frames):
        get_frame(client)
    return round(1000 * (time.process_time() - started) / frames, 2)


@contextlib.contextmanager
def _desktop(width: int, height: int) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["Xtigervnc", "-displayfd", "1", "-geometry", f"{width}x{height}", "-depth", "24"]
    command += ["-SecurityTypes", "None", "-localhost", "-rfbport", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        assert server.stdout
        try:
            server.stdout.readline()
            yield port
        finally:
            server.terminate()
