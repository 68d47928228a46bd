"""One role's trained network, with the spaces that it plays in. Most runs have only one."""

import numpy as np

from a3c_trainer import envs
from a3c_trainer.algorithms import registry
from a3c_trainer.algorithms.actor import Actor
from a3c_trainer.errors import UsageError
from a3c_trainer.logdir.checkpoint import Checkpoint
from a3c_trainer.ps.store import MISFIT, Store
from a3c_trainer.rl.trajectory import Arrays, Params
from a3c_trainer.settings.groups import Settings


class Player:
    params: Params

    def __init__(self, settings: Settings, saved: Checkpoint | None) -> None:
        """Both are the role's. Without a checkpoint, it must be given `params` before it acts."""
        self.settings = settings.env
        with envs.make_for_role(settings.env) as self.env:  # Closed: it is kept for its spaces.
            self.encoder = envs.encoder_of(self.env, settings.env)
        self.algorithm = registry.build(settings, self.encoder.spaces, np.random.default_rng())
        self.statistics: Arrays = {}  # Of the environment's wrappers.
        if saved:
            weights, seen = self.algorithm.network.weights, self.encoder.layout.unpacked_shape
            if saved.state["shapes"] != {"weights": weights.shapes, "observation": list(seen)}:
                raise UsageError(MISFIT)
            store = Store.restore(saved, settings.optimiser, settings.learning)
            self.params, self.statistics = store.published, store.statistics
        self.actor = Actor(self.algorithm, self.params if saved else None, has_values=False)
        self.critic = Actor(self.algorithm)
