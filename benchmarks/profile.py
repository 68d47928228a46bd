"""Where the microseconds of one Pong step go, with two workers, timed piece by piece."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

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

    from a3c_trainer import a3c, envs
    from a3c_trainer.environments.vector import Batch
    from a3c_trainer.model import Network
    from a3c_trainer.ps.store import Store
    from a3c_trainer.rl.recent import Replay

    rng = np.random.default_rng(0)
    batch = Batch(settings, rng)
    network = Network(batch.layout, batch.action_space, settings)
    learner, replay = a3c.Learner(network, settings), Replay(settings, rng)
    flat = np.concatenate([array.ravel() for array in network.initial])
    store = Store({"observation": batch.observations[0].shape}, flat, settings)
    held = store.published
    runner = a3c.Runner(batch, network, held, settings, rng)
    fresh = runner.roll_out().sequences
    minibatch = replay.minibatch(replay.add(fresh)[0])
    gradient, _, _ = learner.gradient(held, minibatch)
    ready = time.monotonic()

    steps = settings.num_envs * settings.rollout_length
    pushes = settings.gradient_plan()[0] / steps
    emulator = envs.make_raw(settings).unwrapped.ale  # type: ignore[attr-defined]

    def emulate() -> None:
        for _ in range(4):
            emulator.act(0)
        if emulator.game_over():
            emulator.reset_game()

    emulating = _microseconds(emulate)
    stepping = _microseconds(lambda: batch.step(np.zeros(settings.num_envs))) / settings.num_envs
    return {
        "import_seconds": imported - started,
        "build_seconds": ready - imported,
        "emulator": emulating,
        "preprocessing": stepping - emulating,
        "acting": _microseconds(runner.roll_out) / steps - stepping,
        "replay": _microseconds(lambda: [*map(replay.minibatch, replay.add(fresh))]) / steps,
        "gradient": _microseconds(lambda: learner.gradient(held, minibatch)) * pushes,
        "optimiser": _microseconds(lambda: store.add_gradient(gradient, 0)) * pushes,
    }


def where_time_goes(_: list[int]) -> None:
    machine.limit_blas_threads()
    cores = machine.usable_cpus()  # All are kept busy, as in a run.
    with (
        recorded("profile") as record,
        ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool,
    ):
        first, *_others = pool.map(_one_core, [Settings(num_workers=2)] * cores)
        record |= {part: round(cost, 1) for part, cost in first.items()}
