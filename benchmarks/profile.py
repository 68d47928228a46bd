"""Where the microseconds of one Pong step go, with two workers, timed piece by piece."""

import collections
import multiprocessing
import time
import types
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from a3c_trainer.launch import probe
from a3c_trainer.settings.groups import Settings
from a3c_trainer.system import machine, tensorflow_setup
from benchmarks.runs import recorded


def _microseconds(work: Callable[[], object]) -> float:
    work()
    calls, started = 0, time.process_time()
    while time.process_time() - started < 1.5:
        work()
        calls += 1
    return 1e6 * (time.process_time() - started) / calls


def _one_core(settings: Settings) -> dict[str, float]:
    started = time.monotonic()
    tensorflow_setup.load()
    imported = time.monotonic()

    import numpy as np

    from a3c_trainer import envs
    from a3c_trainer.algorithms import loops, registry
    from a3c_trainer.ps.client import aligned
    from a3c_trainer.ps.store import Store

    rng, count = np.random.default_rng(0), settings.run.num_envs
    vector = envs.Environments(settings.env).fill(count, rng)
    a3c: Any = registry.build(settings, vector.spaces, rng, worker=0)
    flat = np.concatenate([array.ravel() for array in a3c.network.weights.initial()])
    store = Store(
        {"observation": vector.spaces.layout.shape}, flat, settings.optimiser, settings.learning
    )
    held = store.published._replace(flat=aligned(store.published.flat))  # As a worker holds them.
    pushed = collections.deque[Any](maxlen=1)
    server: Any = types.SimpleNamespace(  # It takes no time.
        join=lambda *_: held, pull=lambda: held, push=lambda *push: pushed.append(push), state={}
    )
    optimiser, replay = loops.Optimiser(a3c, server), a3c.replay
    runner = loops.Runner(vector, [optimiser], rng)
    fresh = runner.roll_out().trajectory
    batch = replay.minibatch(replay.add(fresh)[0]), a3c.scheduled(0)
    optimiser.step(*batch)
    gradient, ready = pushed[0][0], time.monotonic()

    steps = count * settings.learning.rollout_length
    pushes = replay.gradients / steps
    emulator = envs.make(settings.env).unwrapped.ale  # type: ignore[attr-defined]

    def emulate() -> None:
        for _ in range(4):
            emulator.act(0)
        if emulator.game_over():
            emulator.reset_game()

    emulating = _microseconds(emulate)
    stepping = _microseconds(lambda: vector.monitor.step(np.zeros(count, int))) / count
    return {
        "import_seconds": imported - started,
        "build_seconds": ready - imported,
        "emulator": emulating,
        "preprocessing": stepping - emulating,
        "acting": _microseconds(runner.roll_out) / steps - stepping,
        "replay": _microseconds(lambda: [*map(replay.minibatch, replay.add(fresh))]) / steps,
        "gradient": _microseconds(lambda: optimiser.step(*batch)) * pushes,
        "optimiser": _microseconds(lambda: store.add_gradient(gradient, 0)) * pushes,
    }


def where_time_goes(_: list[int]) -> None:
    machine.limit_blas_threads()
    settings = Settings.parse(probe.ask(probe.Request({"num_workers": 2}, is_new=True)).values)
    cores = machine.usable_cpus()  # All are kept busy, as in a run.
    with (
        recorded("profile") as record,
        ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool,
    ):
        first, *_others = pool.map(_one_core, [settings] * cores)
        record |= {part: round(cost, 1) for part, cost in first.items()}
