"""The yardstick: how fast all usable cores step the bare Pong emulator, with no learning."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import ale_py
import numpy as np

from a3c_trainer.system import machine

REFERENCE_RATE = 6000.0  # Times in the docs are also given scaled to a machine this fast.
SAMPLE_SECONDS = 3.0


def _one_core(seconds: float) -> float:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    emulator = ale_py.ALEInterface()
    emulator.setInt("frame_skip", 4)
    emulator.setFloat("repeat_action_probability", 0.0)
    emulator.loadROM(str(ale_py.roms.get_rom_path("pong")))
    actions, rng = emulator.getMinimalActionSet(), np.random.default_rng(0)
    steps, started = 0, time.monotonic()
    while time.monotonic() - started < seconds:
        for choice in rng.integers(len(actions), size=100):
            emulator.act(actions[choice])
            if emulator.game_over():
                emulator.reset_game()
        steps += 100
    return steps / (time.monotonic() - started)


def steps_per_second(seconds: float = SAMPLE_SECONDS) -> float:
    cores = machine.usable_cpus()
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
        return sum(pool.map(_one_core, [seconds] * cores))


def speed(record: dict[str, Any]) -> float:
    """Scaled seconds for each real one, on the machine that made a record."""
    return float(record["emulator_rate"] / REFERENCE_RATE)


if __name__ == "__main__":
    print(f"{steps_per_second():,.0f} steps a second")
