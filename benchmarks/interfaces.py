"""Every interface as users call it, on a small and a large task, each beside its floor."""

import contextlib
import functools
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

import a3c_trainer
from a3c_trainer import envs
from a3c_trainer.environments.actions import Actions
from a3c_trainer.environments.spaces import rows_of
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.groups import Environment
from a3c_trainer.supervisor import status
from benchmarks.runs import ROOT, launched, recorded

# No default was tuned on these.
SMALL, LARGE, IMAGES = "MountainCar-v0", "Humanoid-v5", "ALE/Seaquest-v5"
TRAINING = {
    "a3c, small": [SMALL],
    "a3c, large": [LARGE],
    "a3c, images": [IMAGES],
    "a3c --lstm, small": [SMALL, "--lstm"],
    "a3c --lstm, large": [LARGE, "--lstm"],
    "a3c, masks": ["Taxi"],
    "impala, small": [SMALL, "--algo=impala"],
    "impala, images": [IMAGES, "--algo=impala"],
    "apex, small": [SMALL, "--algo=apex"],
    "apex, images": [IMAGES, "--algo=apex"],
    "sac, small": ["MountainCarContinuous-v0", "--algo=sac"],
    "sac, large": [LARGE, "--algo=sac"],
    "self-play": ["pettingzoo:classic/connect_four-v3"],
}
SETTLING_SECONDS, TIMED_SECONDS = 1.0, 2.0
A3C = [sys.executable, "-m", "a3c_trainer"]


class Timing(NamedTuple):
    what: str
    cost: float
    unit: str
    floor: float
    floor_is: str


def microseconds(work: Callable[[], object], seconds: float = 0.3) -> float:
    work()
    calls, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        work()
        calls += 1
    return 1e6 * (time.perf_counter() - started) / calls


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        work()
    return time.perf_counter() - started


def command(*words: Any) -> float:
    return seconds_of(lambda: subprocess.run(words, cwd=ROOT, check=True, capture_output=True))


@functools.cache
def importing() -> float:
    """TensorFlow's import, in a fresh process, with the optional packages left out as we do."""
    code = "from a3c_trainer.system import tensorflow_setup as x; x.load(); import os; os._exit(0)"
    return min(command(sys.executable, "-c", code) for _ in range(2))


def bare_step(settings: Environment) -> float:
    """The microseconds of one plain copy's step, with its share of the resets."""
    env, rng = envs.make(settings), np.random.default_rng(0)
    actions, masks = Actions(env.action_space, settings), envs.encoder_of(env, settings).masks
    (observation, info), spent, steps = env.reset(seed=0), 0.0, 0
    while spent < 0.2:
        allowed = masks.row_of(env, observation, info) if masks else None
        [action] = rows_of(env.action_space, actions(actions.random(1, allowed, rng)))
        started = time.perf_counter()
        observation, _, *endings, info = env.step(action)
        if any(endings):
            observation, info = env.reset()
        spent, steps = spent + time.perf_counter() - started, steps + 1
    return 1e6 * spent / steps


def steady(env_id: str, *flags: str) -> dict[str, float]:
    """Steps a second, and the CPU time of all processes for each, once it is under way."""
    with launched(["-e", env_id, "-w2", "--no-tensorboard", *flags]) as trial:
        statuses, samples = trial.watch(0.02), []
        first = next(now for now in statuses if now.state == "running").seconds
        for wait in (SETTLING_SECONDS, TIMED_SECONDS):
            time.sleep(wait)
            before = next(statuses).steps
            now = next(now for now in statuses if now.steps > before)  # A report is fresh then.
            family = psutil.Process(trial.process.pid).children(recursive=True)
            cpu = sum(sum(x.cpu_times()[:2]) for x in [psutil.Process(trial.process.pid), *family])
            samples.append([time.monotonic(), now.steps, cpu])
        settings = trial.run.read_settings().env
    seconds, steps, cpu = np.diff(samples, axis=0)[0]
    return {
        "first_update_seconds": first,
        "steps_per_second": steps / seconds,
        "cpu_us": 1e6 * cpu / steps,
        "bare_us": bare_step(settings),
    }


def training() -> Iterator[Timing]:
    for name, (env_id, *flags) in TRAINING.items():
        found = steady(env_id, *flags)
        yield Timing(f"train: {name}", found["cpu_us"], "CPU µs", found["bare_us"], "a bare step")
        if name in ("a3c, small", "a3c, images"):
            first = found["first_update_seconds"]
            yield Timing(f"first update: {name[5:]}", first, "s", importing(), "the import")


def of_a_run(size: str, env_id: str, log_dir: Path) -> Iterator[Timing]:
    def launch(what: str, seconds: float) -> Timing:
        return Timing(f"{what}: {size}", seconds, "s", importing(), "the import")

    fit = functools.partial(a3c_trainer.fit, env_id, log_dir, num_workers=2)
    yield launch("fit, to its first steps", seconds_of(lambda: fit(max_steps=1)))
    yield launch("a resume", seconds_of(lambda: fit(max_steps=steps_in(log_dir) + 1)))
    serial = "train", "-l", log_dir, "-m", "serial", f"--max-steps={steps_in(log_dir) + 1}"
    yield launch("a serial resume", command(*A3C, *serial))
    loading = f"import a3c_trainer, os; a3c_trainer.load({str(log_dir)!r}); os._exit(0)"
    yield launch("load", command(sys.executable, "-c", loading))
    yield launch("export", command(*A3C, "export", log_dir, "-o", log_dir.with_suffix(".onnx")))
    python = command(sys.executable, "-c", "pass")
    yield Timing(f"status: {size}", command(*A3C, "status", log_dir), "s", python, "Python's start")

    policy = a3c_trainer.load(log_dir)
    evaluate = functools.partial(a3c_trainer.evaluate, policy, 32, max_episode_steps=500)
    steps, bare = sum(evaluate().lengths), bare_step(RunDir(log_dir).read_settings().env)
    yield Timing(f"evaluate: {size}", 1e6 * seconds_of(evaluate) / steps, "µs", bare, "a bare step")

    observation, shapes = (
        policy.make_env().reset()[0],
        policy._players[0].algorithm.network.weights.shapes,
    )
    for what, rows in (("act", 1), ("act_batch of 1,024", 1024)):
        batch = np.stack([observation] * rows)
        act = functools.partial(
            *((policy.act_batch, batch) if rows > 1 else (policy.act, observation))
        )
        floor = arithmetic([shape for shape in shapes if len(shape) == 2], rows)
        yield Timing(f"{what}: {size}", microseconds(act) / rows, "µs", floor, "its dense layers")


def steps_in(log_dir: Path) -> int:
    return status.current(RunDir(log_dir)).steps


def arithmetic(shapes: list[list[int]], rows: int) -> float:
    """The microseconds of NumPy's products with these matrices, for each row."""
    pairs = [(np.ones((rows, shape[0]), "f"), np.ones(shape, "f")) for shape in shapes]
    return microseconds(lambda: [x @ matrix for x, matrix in pairs]) / rows


def measure(_: list[int]) -> None:
    with recorded("interfaces") as record, tempfile.TemporaryDirectory() as scratch:
        timings = list(training())
        for size, env_id in {"small": SMALL, "large": LARGE, "images": IMAGES}.items():
            timings += of_a_run(size, env_id, Path(scratch, size))
        timings.sort(key=lambda timing: -timing.cost / timing.floor)
        record["timings"] = [
            x._replace(cost=float(f"{x.cost:.3g}"), floor=float(f"{x.floor:.3g}")) for x in timings
        ]
    for x in timings:
        print(f"{x.what:36}{x.cost:9.3g} {x.unit:7}{x.cost / x.floor:7.1f} x {x.floor_is}")


def overhead(seeds: list[int]) -> None:
    """With the defaults, on a native vector environment and on a plain one."""
    for name, env_id in {"cartpole": "CartPole-v1", "halfcheetah": "HalfCheetah-v5"}.items():
        for seed in seeds:
            with recorded(f"overhead-{name}", seed=seed) as record:
                found = steady(env_id, f"--seed={seed}") | {"import_seconds": importing()}
                record |= {key: round(value, 2) for key, value in found.items()}
