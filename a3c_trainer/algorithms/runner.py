"""The runner: a worker's thread that acts, and feeds rollouts to the main thread's queue."""

import contextlib
import queue
import threading
from typing import Any

import numpy as np

from a3c_trainer.algorithms.base import Algorithm
from a3c_trainer.algorithms.optimiser import Optimiser
from a3c_trainer.environments.vector import VectorEnv
from a3c_trainer.nn.compiled import Compiled
from a3c_trainer.ps.client import Client
from a3c_trainer.rl.trajectory import Arrays, Params, Rollout, Trajectory
from a3c_trainer.system.tensorflow_setup import Tensor, tf


class Runner(threading.Thread):
    """Acts with the parameters that were pulled last, and takes up new ones between steps."""

    def __init__(
        self, envs: VectorEnv, algorithm: Algorithm, optimiser: Optimiser, rng: np.random.Generator
    ) -> None:
        super().__init__(name="runner", daemon=True)
        self.rollouts = queue.Queue[Rollout](maxsize=1)  # Longer would only make them staler.
        self._asked: threading.Semaphore | None = None
        self._envs, self._algorithm, self._optimiser, self._rng = envs, algorithm, optimiser, rng
        observations = envs.observe()["observations"]
        self._state = np.zeros((len(observations), algorithm.network.state_size), np.float32)
        self._forward = Compiled(self._one_step)
        self._forward(optimiser.params, observations, self._state)  # Traced on this thread.

    def between_rollouts(self, server: Client) -> None:
        """On the worker's main thread, which alone may use `server`."""

    def take_turns(self) -> None:
        """From now on, start a rollout only when the main thread asks for one."""
        self._asked = threading.Semaphore(0)

    def next_rollout(self) -> Rollout:
        """For the main thread."""
        if self._asked:
            self._asked.release()
        return self.rollouts.get()

    def run(self) -> None:
        while True:
            if self._asked:
                self._asked.acquire()
            rollout = self.roll_out()
            if self._envs.is_real_time:  # It will not wait for the learner, so nor do we.
                with contextlib.suppress(queue.Empty):
                    rollout = rollout.in_place_of(self.rollouts.get_nowait())
            self.rollouts.put(rollout)

    def roll_out(self) -> Rollout:
        envs, optimiser = self._envs, self._optimiser
        version, first_state = optimiser.params.version, self._state
        self._algorithm.before_rollout(optimiser.params)
        seen: list[Arrays] = []
        done: list[Arrays] = []
        policies = []
        while True:
            now = envs.observe()
            policy, values, state = self._forward(
                optimiser.params, now["observations"], self._state
            )
            seen.append({**now, "values": values})
            if len(done) == self._algorithm.settings.rollout_length:
                break  # The last observation is only there to bootstrap from.
            actions, log_probs = self._algorithm.distribution.sample(policy, self._rng)
            policies.append(policy)
            outcome = envs.step(actions)
            done.append({"actions": actions, "log_probs": log_probs, **outcome._asdict()})
            self._state = np.where(outcome.valid[:, None], state, 0)  # A reset clears the memory.
        arrays = {
            n: np.stack([step[n] for step in steps]) for steps in (seen, done) for n in steps[0]
        }
        arrays |= {"state": first_state, "after_gap": np.zeros(len(first_state), np.float32)}
        measure = getattr(self._algorithm.distribution, "saturation", lambda _: None)
        return Rollout(
            Trajectory.from_arrays(arrays),
            version,
            envs.take_episodes(),
            saturation=measure(np.concatenate(policies)),
            census=envs.take_census(),
            statistics=envs.statistics(),
        )

    def _one_step(self, params: Params, observations: Tensor, state: Tensor) -> list[Any]:
        outputs = self._algorithm.network(params, tf.expand_dims(observations, 0), state)
        # Squeezing is several times cheaper than an index, which TensorFlow runs as a slice.
        return [tf.squeeze(outputs.policy, 0), tf.squeeze(outputs.values, 0), outputs.state]
