"""The loops that drive any algorithm.

In a worker, a runner acts, perhaps on a thread of its own. The main thread hands each rollout to
the algorithm, which takes steps of the optimiser: pull the global parameters, compute a gradient,
and push it to the parameter server, which applies it.

If the algorithm has a learner, workers send their trajectories there instead, through the server.
That holds them back while the learner is busy, so every step is learned from equally often.
"""

import collections
import contextlib
import queue
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NoReturn

import numpy as np

from a3c_trainer.algorithms.base import Algorithm
from a3c_trainer.environments.table import Table
from a3c_trainer.environments.vector import VectorEnv
from a3c_trainer.errors import UsageError
from a3c_trainer.logdir.archive import Archive
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.nn.compiled import Compiled
from a3c_trainer.ps.client import Client
from a3c_trainer.ps.messages import MAX_SCALARS, TAG
from a3c_trainer.rl.trajectory import Arrays, Floats, Params, Rollout, Trajectory
from a3c_trainer.settings.groups import Run
from a3c_trainer.system.tensorflow_setup import Tensor, tf

LATE = 2  # So many gradients go on while we wait for the server.


class Optimiser:
    """An algorithm's side of the parameter server. This is public: see docs/extending.md."""

    def __init__(self, algorithm: Algorithm, server: Client) -> None:
        self._algorithm, self._server = algorithm, server
        self._gradient, self._has_pulled = Compiled(self._differentiate), False
        self._fused = Compiled(tf.function(self._differentiate, jit_compile=True, autograph=False))
        self._threads = ThreadPoolExecutor(LATE + 1)  # It starts none until they are needed.
        self._started = collections.deque[Future[tuple[Floats, Arrays]]]()
        network = algorithm.network
        self.params = server.join(network.weights.initial(), network.layout.shape, network.outputs)
        self._epoch = ""  # Of the server whose parameters those gradients are of.
        self.state: Arrays = server.state  # Whatever has been kept, by this run or before a resume.

    def pull(self) -> Params:
        """The current global parameters. The next step's gradient is taken at these."""
        self.params, self._has_pulled = self._server.pull(), True
        return self.params

    def step(self, *batch: Any) -> Arrays:
        """Push the gradient of the algorithm's loss. Returns the loss's named outputs."""
        return self._push(*self._gradient(self._take_params(), batch))

    def start_step(self, *batch: Any) -> None:
        """Compute a gradient on another thread. A later call pushes it, `LATE` updates late.

        Meanwhile this thread draws batches, and the server applies earlier gradients. XLA compiles
        the loss, to fuse its many small operations. Do not change `batch` afterwards.
        """
        params = self._take_params()
        if self._server.epoch != self._epoch:  # A new server has gone back to its checkpoint.
            self._epoch = self._server.epoch
            self._started.clear()
        self._fused.prepare(params, batch)
        self._started.append(self._threads.submit(self._fused, params, batch))
        if len(self._started) > LATE:
            self._push(*self._started.popleft().result())

    def keep(self, **arrays: Any) -> None:
        """Put arrays in `state`. They go to the server with the next step, for its checkpoints."""
        self._server.keep({name: np.array(array) for name, array in arrays.items()})

    def _take_params(self) -> Params:
        if not self._has_pulled:  # As late as can be: a gradient is worth less with each update.
            self.pull()
        self._has_pulled = False
        return self.params

    def _push(self, gradient: Floats, outputs: Arrays) -> Arrays:
        self._server.push(gradient, {_tag(n): float(x) for n, x in outputs.items() if not x.ndim})
        return dict(outputs)

    def _differentiate(self, params: Params, batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
        with tf.GradientTape() as tape:
            tape.watch(params.flat)
            match self._algorithm.loss(params, *batch):
                case (loss, dict(outputs)) if tf.is_tensor(loss) and not loss.shape.rank:
                    penalty = self._algorithm.network.weights.penalty(params.flat)
                case _:
                    raise UsageError("`loss` must return one number and a dict: (loss, outputs)")
            if penalty is not None:  # From a user's own Keras layers.
                loss, outputs = loss + penalty, {**outputs, "regularization_loss": penalty}
            loss *= self._algorithm.settings.rollout_length  # The paper sums over one.
        if (gradient := tape.gradient(loss, params.flat)) is None:
            raise UsageError("the loss does not depend on `params`, so it has no gradient")
        outputs = {name: tf.convert_to_tensor(x) for name, x in outputs.items()}
        tags = [_tag(name) for name, x in outputs.items() if not x.shape.rank]
        if len(tags) > MAX_SCALARS // 2 or not all(re.match(TAG, tag) for tag in tags):
            raise UsageError(f"`loss` may log {MAX_SCALARS // 2} numbers, named in A-Z, 0-9 and _")
        return gradient, outputs


def _tag(name: str) -> str:
    return name if "/" in name else f"model/{name}"


class Runner(threading.Thread):
    """Acts with the parameters that were pulled last, and takes up new ones between steps."""

    def __init__(
        self, envs: VectorEnv, algorithm: Algorithm, optimiser: Optimiser, rng: np.random.Generator
    ) -> None:
        super().__init__(name="runner", daemon=True)
        self.rollouts = queue.Queue[Rollout](maxsize=1)  # Longer would only make them staler.
        self._envs, self._algorithm, self._optimiser, self._rng = envs, algorithm, optimiser, rng
        observations = envs.observe()["observations"]
        self._state = np.zeros((len(observations), algorithm.network.state_size), np.float32)
        self._forward = Compiled(self._one_step)
        self._forward(optimiser.params, observations, self._state)  # Traced on this thread.

    def between_rollouts(self, server: Client) -> None:
        """On the worker's main thread, which alone may use `server`."""

    def run(self) -> None:
        while True:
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


def runner_for(envs: VectorEnv) -> type[Runner]:
    from a3c_trainer.algorithms.selfplay import SelfPlay  # It builds on this module.

    return SelfPlay if isinstance(envs.unwrapped[0], Table) else Runner


def train(
    algorithm: Algorithm,
    envs: VectorEnv,
    server: Client,
    rng: np.random.Generator,
    in_turn: Callable[[], None] | None = None,
) -> NoReturn:
    """A worker's loop. Given `in_turn`, it acts on this thread, and calls that between rollouts."""
    envs.scored, envs.extras = algorithm.scored, algorithm.extras
    optimiser = Optimiser(algorithm, server)  # The global parameters come first,
    envs.restore_statistics(server.statistics)
    runner = runner_for(envs)(envs, algorithm, optimiser, rng)  # and only then can it act.
    if not in_turn:
        runner.start()
    while True:
        with envs.awaited():
            rollout = runner.roll_out() if in_turn else runner.rollouts.get()
        server.count(rollout)
        runner.between_rollouts(server)
        if algorithm.has_learner:
            server.send(algorithm.annotate(rollout.trajectory, optimiser.pull()).arrays())
        else:
            algorithm.learn(rollout.trajectory, optimiser)
            if server.has_unsent_counts:  # It took no step, but the run must hear of the rollout.
                optimiser.params = server.pull()
                server.send({})
        if in_turn:
            in_turn()


class Learner:
    """The one process that computes gradients, if the algorithm has a learner."""

    def __init__(self, algorithm: Algorithm, server: Client, run: RunDir, settings: Run) -> None:
        self._algorithm, self._server, self._archive = algorithm, server, None
        if steps := algorithm.saved_steps * settings.save_replay:
            self._archive = Archive(run.replay, steps, settings.checkpoint_every, server.warn)
            for trajectory in self._archive.read(algorithm.settings.rollout_length):
                algorithm.remember(trajectory)
                server.on_progress()
        self._optimiser = Optimiser(algorithm, server)

    def take_trajectory(self) -> None:
        trajectory = Trajectory.from_arrays(self._server.fetch())
        if self._archive:
            self._archive.add(trajectory)
        self._algorithm.learn(trajectory, self._optimiser)

    def close(self) -> None:
        if self._archive:
            self._archive.close()
