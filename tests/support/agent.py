"""An algorithm, its environments and a store, stepped in turn in this process."""

import faulty  # noqa: F401  (It registers the environments.)
import numpy as np

from a3c_trainer import envs
from a3c_trainer.algorithms import loops, registry
from a3c_trainer.ps.messages import Changes
from a3c_trainer.ps.store import Store
from a3c_trainer.settings import defaults
from a3c_trainer.settings.groups import Settings


class LocalServer:
    """Stands in for the client and the server: each push is an update of a real store."""

    def __init__(self, settings):
        self.statistics, self.changes, self.task, self.cooling = {}, Changes(), None, 1
        self._settings, self.state, self.pushed, self.epoch = settings, {}, [], "first"

    def join(self, initial, layout, outputs):
        shapes = {"weights": [w.shape for w in initial], "observation": layout.unpacked_shape}
        flat = np.concatenate([w.ravel() for w in initial])
        self.store = Store(shapes, flat, self._settings.optimiser, self._settings.learning)
        self.store.mark_outputs(outputs)
        return self.pull()

    def for_role(self, role):
        return self

    def pull(self):
        return self.store.published

    def push(self, gradient, scalars):
        self.pushed.append((gradient, scalars))
        self.store.add_gradient(gradient, 0)

    def keep(self, state):
        self.state |= state


class Agent:
    def __init__(self, env_id, rows=(), **options):
        """`rows` are those to take of the tables of defaults."""
        algorithm = registry.load(options.get("algo", "a3c"), [])
        values = {
            "env_id": env_id,
            "envs_per_worker": 2,
            "frame_stack": 2 if "Pong" in env_id else 1,
        }
        values |= defaults.chosen(defaults.DEFAULTS, rows) | algorithm.defaults_for(rows)
        self.settings = settings = Settings.parse(values | options)
        rng = np.random.default_rng(0)
        self.envs = envs.Environments(settings.env).fill(settings.run.num_envs, rng)
        self.algorithm = registry.build(settings, self.envs.spaces, rng, worker=0)
        self.network, self.server = self.algorithm.network, LocalServer(settings)
        self.optimiser = loops.Optimiser(self.algorithm, self.server)
        self.runner = loops.runner_for(self.envs)(self.envs, [self.optimiser], rng)
        self.store = self.server.store

    def params(self):
        return self.store.published

    def trajectory(self):
        return self.runner.roll_out().trajectory

    def update(self):
        trajectory = self.algorithm.annotate(self.trajectory(), self.optimiser.pull())
        self.algorithm.learn(trajectory, self.optimiser)
