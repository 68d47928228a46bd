"""Pong over two hosts. It needs root, for their network namespaces."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import hosts
from benchmarks.learning import PONG
from benchmarks.runs import launched, recorded

KILL_AT_STEP = 60_000
REPLACE_AT_STEP = 100_000


def pong_by_join(seeds: list[int]) -> None:
    """One worker on each of two hosts."""
    for seed in seeds:
        with recorded("pong-join", seed=seed) as record, hosts.network(2) as network:
            home, away = network.hosts
            flags = [*PONG, "-w1", "--envs-per-worker=4", f"--listen={home.address}:2222"]
            with launched([*flags, f"--seed={seed}"], prefix=home.prefix) as trial:
                next(now for now in trial.watch(0.2) if now.listen)
                join = [sys.executable, "-m", "a3c_trainer", "join", f"{home.address}:2222", "-w1"]
                with subprocess.Popen([*away.prefix, *join, f"--key-file={trial.run.join_key}"]):
                    trial.process.wait()
                record |= {"flags": flags, **trial.outcome()}


def pong_on_ray(seeds: list[int]) -> None:
    """Two nodes of one CPU each. The second is killed, and later a new one takes its place."""
    for seed in seeds:
        with contextlib.ExitStack() as stack:
            record = stack.enter_context(recorded("pong-ray", seed=seed))
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            head, node = stack.enter_context(hosts.network(2)).hosts
            ray = hosts.Ray(head, home, dict(os.environ))
            ray.start(head, cpus=1)
            ray.start(node, cpus=1)
            flags = [*PONG, "-w2", "--mode=ray", f"--ray-address={ray.address}"]
            trial = stack.enter_context(launched([*flags, f"--seed={seed}"], ray.env, head.prefix))
            record["killed_at"] = next(s.steps for s in trial.watch(1) if s.steps > KILL_AT_STEP)
            node.power_off()
            record["replaced_at"] = next(
                s.steps for s in trial.watch(1) if s.steps > REPLACE_AT_STEP
            )
            ray.start(node, cpus=1)
            trial.process.wait()
            record |= {"flags": flags, **trial.outcome()}
