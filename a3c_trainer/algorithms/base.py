"""What an algorithm declares, and what it is given. This is public: see docs/extending.md."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from a3c_trainer.environments.spaces import Space
from a3c_trainer.nn.distributions import distribution_for
from a3c_trainer.rl.hindsight import Goals
from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.trajectory import Params, Trajectory
from a3c_trainer.settings.defaults import Defaults, chosen
from a3c_trainer.settings.groups import Learning
from a3c_trainer.system.tensorflow_setup import Tensor

if TYPE_CHECKING:
    from a3c_trainer.algorithms.optimiser import Optimiser
    from a3c_trainer.model import Network

Loss = tuple[Tensor, dict[str, Tensor]]


class Context(NamedTuple):
    """What an algorithm may know of its run, and of the process that it is in."""

    action_space: Space
    layout: Layout
    is_recurrent: bool
    num_workers: int
    num_envs: int  # Of each worker.
    worker: int | None  # Its number. None in the learner, and in evaluation.
    decay: Callable[[float], float]  # The share of the learning rate that is left at an `age`.
    rng: np.random.Generator
    log_stretch: float = 0.0  # What --fine-actions adds to the entropy of an action near 0.
    goals: Goals | None = None  # In the learner, with --hindsight.

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def observation_bytes(self) -> int:
        return self.layout.nbytes

    @property
    def frame_stack(self) -> int:
        return self.layout.depth


class Algorithm:
    """Each process makes its own. Only `loss` must be written."""

    class Settings(Learning, frozen=True):
        """Each field that a subclass adds becomes a flag."""

    defaults: ClassVar[Defaults] = {}  # Of any setting, by kind of environment.
    has_learner: ClassVar[bool] = False  # If so, workers only act, and one process calls `learn`.
    acts_ahead: ClassVar[bool] = True  # A worker may fill its next rollouts while it waits.
    relabels_goals: ClassVar[bool] = False  # Whether it makes use of `context.goals`.
    extras: ClassVar[dict[str, Any]] = {}  # Entries of `info` to keep, with their defaults.
    network: "Network"  # It is there once `heads` has been called.

    def __init__(self, settings: Any, context: Context) -> None:
        """Raise UsageError for a run that does not suit the algorithm."""
        self.settings, self.context = settings, context
        self.distribution: Any = distribution_for(context.action_space)  # It picks the actions.
        self.scored = np.ones(context.num_envs, bool)  # The environments that make the score.
        self.wants_openings = False  # Only the first steps of long episodes, for now.
        self.replay_bytes = 0  # What `learn` will come to hold. A launch checks that it fits.
        self.saved_steps = 0  # With a learner: how many of the latest steps to keep on disk.

    @classmethod
    def defaults_for(cls, rows: list[str], num_workers: int = 1) -> dict[str, Any]:
        """A subclass's `defaults` go on top of those of its bases."""
        tables = (vars(base).get("defaults", {}) for base in reversed(cls.__mro__))
        values = {name: value for table in tables for name, value in chosen(table, rows).items()}
        return {name: x(num_workers) if callable(x) else x for name, x in values.items()}

    @classmethod
    def advice(cls, rows: list[str]) -> list[str]:
        """Sentences for the user who starts a run to which these rows of `defaults` apply."""
        return []

    def unused_settings(self) -> dict[str, str]:
        """Those of its own that have no effect on this run, and why."""
        return {}

    def heads(self) -> dict[str, Any]:
        """Each is a count of linear outputs, or a Keras layer. There must be a "policy"."""
        return {"policy": self.distribution.size, "value": 1}

    def before_rollout(self, params: Params) -> None:
        """In a worker: the place to change how it acts as training goes on."""

    def annotate(self, trajectory: Trajectory, params: Params) -> Trajectory:
        """With a learner: what a worker adds to a trajectory's extras, before it sends it."""
        return trajectory

    def learn(self, trajectory: Trajectory, optimiser: "Optimiser") -> None:
        """Keep what is worth keeping, and call `optimiser.step` once for each gradient."""
        optimiser.step(trajectory)

    def remember(self, trajectory: Trajectory) -> None:
        """When a learner starts, this gets the `saved_steps` back, to put them in its replay."""

    def imitation_loss(self, policy: Tensor, actions: Any) -> Tensor:
        """For `--demonstrations`: of each step, given the outputs of the policy's head."""
        loss: Tensor = -self.distribution.log_prob(policy, actions)
        return loss

    def loss(self, params: Params, *batch: Any) -> Loss:
        """The loss of an average step, and named outputs. `batch` is what `step` was given.

        `step` returns the outputs, and those that are single numbers also go to TensorBoard.
        """
        raise NotImplementedError(f"{type(self).__name__} has no loss")
