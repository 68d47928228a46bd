"""Many workers for real: a simulator that sleeps in each step needs no core of its own."""

import time
from typing import Any

import gymnasium as gym

from benchmarks import learning

SECONDS = 0.005


class Sleeping(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Any:
        time.sleep(SECONDS)
        return super().step(action)


def measure(workers: int, seeds: list[int]) -> None:
    flags = [*learning.control_flags("lunarlander"), f"-w{workers}"]
    flags += ["--wrapper=benchmarks.sleeping:Sleeping"]
    learning.measure(f"sleeping-{workers}", seeds, flags)
