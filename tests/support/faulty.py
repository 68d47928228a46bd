"""Environments for the tests. `faulty:Faulty-v0` misbehaves when a file tells it to.

In its control directory, `w-1.step.once` makes worker 1's next `step` do what the file says.
The first part may be `all`, the second `init`, `reset` or `close`, and the last `always`.
"""

import ctypes
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

NAME = f"w-{sys.argv[sys.argv.index('--task') + 1]}" if "--task" in sys.argv else "probe"


class Faulty(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, control=None, size=4, pause=0.001):
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        self._control = Path(control) if control else None
        self._pause, self._steps = pause, 0
        self._misbehave("init")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self._record("seeded", seed=seed, cwd=os.getcwd(), mark=os.environ.get("TEST_MARK"))
        self._misbehave("reset")
        self._left = self.np_random.integers(5, 40)
        return self._observe(), {}

    def step(self, action):
        if self._steps == 0:
            self._record("acted", draws=[random.random(), np.random.random()])
        self._steps += 1
        self._left -= 1
        time.sleep(self._pause)
        info = {"text": "hello", "nothing": None, "array": np.zeros(3)}
        return self._misbehave("step") or (self._observe(), action, self._left == 0, False, info)

    def close(self):
        self._record("closed")
        self._misbehave("close")

    def _observe(self):
        return self.np_random.normal(size=self.observation_space.shape).astype(np.float32)

    def _record(self, event, **details):
        if self._control and NAME != "probe":
            line = {"event": event, "name": NAME, "time": time.monotonic(), **details}
            with (self._control / "record").open("a") as file:
                file.write(json.dumps(line) + "\n")

    def _misbehave(self, place):
        if not self._control or NAME == "probe":
            return None
        for order in self._control.glob(f"*.{place}.*"):
            who, _, when = order.name.split(".")
            if who in (NAME, "all"):
                try:
                    fault = order.read_text()
                    if when == "once":
                        order.unlink()
                except FileNotFoundError:
                    continue
                return self._commit(fault)
        return None

    def _commit(self, fault):
        fine = self._observe()
        match fault:
            case "raise":
                raise RuntimeError("the environment broke")
            case "system_exit":
                raise SystemExit(0)
            case "exit":
                os._exit(0)
            case "segfault":
                ctypes.string_at(0)
            case "abort":
                os.abort()
            case "sleep":
                time.sleep(10_000)
            case "hold_gil":
                while True:
                    ctypes.PyDLL(None).sleep(10_000)
            case "slow":
                time.sleep(0.05)
            case "slow_start":
                time.sleep(4)
            case "subprocesses":
                pids = [subprocess.Popen(["sleep", "1000"], start_new_session=True).pid]
                subprocess.run(["true"], check=True)
                if (pid := os.fork()) == 0:
                    os.execvp("sleep", ["sleep", "1000"])
                self._record("spawned", pids=[*pids, pid])
            case "leak_memory":
                hoard = []
                while True:
                    hoard.append(bytearray(2**26))
            case "leak_descriptors":
                while True:
                    os.open(os.devnull, os.O_RDONLY)
            case "every_300_steps" if self._steps >= 300:
                raise RuntimeError("the environment wore out")
            case "nan_observation":
                return fine * np.nan, 0.0, False, False, {}
            case "nan_reward" | "inf_reward" | "1e38_reward":
                return fine, float(fault.removesuffix("_reward")), False, False, {}
            case "none_reward":
                return fine, None, False, False, {}
            case "other_shape":
                return fine[:-1], 0.0, False, False, {}
            case "three_values":
                return fine, 0.0, False
        return None


class Counter(gym.Env):
    """Observes its step within the episode, and pays `reward` for each."""

    observation_space = gym.spaces.Box(0, 1000, (1,), np.float32)

    def __init__(self, length=3, reward=1.0, cut=False, constant=False, start=0):
        self.action_space = gym.spaces.Discrete(3, start=start)
        self._length, self._reward, self._cut, self._constant = length, reward, cut, constant

    def reset(self, *, seed=None, options=None):
        self._step = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action) and self._step < self._length
        self._step += 1
        over = self._step == self._length
        seen = np.full(1, 0 if self._constant else self._step, np.float32)
        return seen, self._reward, over and not self._cut, over and self._cut, {}


class ThreeLives(Counter):
    """Pays 10 on each of 6 steps, and loses a life on every second one."""

    def __init__(self):
        super().__init__(length=6, reward=10.0)
        self.ale = self

    def lives(self):
        return 3 - self._step // 2


for env in (Faulty, Counter, ThreeLives):
    gym.register(f"{env.__name__}-v0", entry_point=env)
