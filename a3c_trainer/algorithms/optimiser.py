"""An algorithm's steps of the optimiser: pull the parameters, compute a gradient, and push it."""

import collections
import contextlib
import itertools
import re
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, cast

import msgspec
import numpy as np

from a3c_trainer.errors import UsageError
from a3c_trainer.nn.compiled import Compiled
from a3c_trainer.ps.client import Client
from a3c_trainer.ps.messages import MAX_SCALARS, TAG
from a3c_trainer.rl.trajectory import Arrays, Floats, Params
from a3c_trainer.system.tensorflow_setup import Tensor, tf

if TYPE_CHECKING:
    from a3c_trainer.algorithms.base import Algorithm

LATE = 2  # So many gradients go on while we wait for the server.
BEFORE_XLA = 4000  # Started steps. Compiling takes as long as it would have saved in so many.
FEW_WORKERS = 3  # They leave a learner no CPU for more than one gradient at a time.
Then = Callable[[Arrays], None]  # It gets the outputs of the loss.


class Optimiser:
    """An algorithm's side of the parameter server. This is public: see docs/extending.md."""

    def __init__(self, algorithm: "Algorithm", server: Client) -> None:
        self.algorithm, self.server = algorithm, server
        self._gradient, self._has_pulled = Compiled(self._differentiate), False
        self._threaded = self._gradient  # What the threads call.
        self._threads = ThreadPoolExecutor(LATE + 1)  # It starts none until they are needed.
        self._started = collections.deque[tuple[Future[tuple[Floats, Arrays]], Then]]()
        self._counter = itertools.count()  # Of started steps.
        network = algorithm.network
        self._has_convolutions = bool(network.layout.images or network.layout.grids)
        self.params = server.join(network.weights.initial(), network.layout, network.outputs)
        self._epoch = ""  # Of the server whose parameters those gradients are of.
        self._revision = 0
        self.guide: Callable[[Params], tuple[Floats, float] | None] = lambda _: None  # Imitation's.
        self.state: Arrays = server.state  # Whatever has been kept, by this run or before a resume.

    def pull(self) -> Params:
        """The current global parameters. The next step's gradient is taken at these."""
        self.params, self._has_pulled = self.server.pull(), True
        return self.params

    def step(self, *batch: Any) -> Arrays:
        """Push the gradient of the algorithm's loss. Returns the loss's named outputs."""
        return self._push(*self._gradient(self._take_params(), batch))

    def start_step(self, *batch: Any, then: Then = lambda _: None) -> None:
        """Compute a gradient on another thread. A later call pushes it, `LATE` updates late.

        Meanwhile this thread draws batches, and the server applies earlier gradients. In time XLA
        compiles the loss, to fuse its many small operations. Do not change `batch` afterwards.
        """
        params = self._take_params()
        if self.server.epoch != self._epoch:  # A new server has gone back to its checkpoint.
            self._epoch = self.server.epoch
            self._started.clear()
        if next(self._counter) == BEFORE_XLA and not self._has_convolutions:  # XLA's are slow.
            self._fuse(params, batch)
        self._threaded.prepare(params, batch)
        self._started.append((self._threads.submit(self._threaded, params, batch), then))
        if len(self._started) > LATE:
            oldest, then = self._started.popleft()
            then(self._push(*oldest.result()))

    def keep_up(self, *batch: Any, then: Then = lambda _: None) -> None:
        """A learner's step. If many workers would wait for it, it is only started."""
        if self.algorithm.context.num_workers > FEW_WORKERS:
            self.start_step(*batch, then=then)
        else:
            then(self.step(*batch))

    def keep(self, **arrays: Any) -> None:
        """Put arrays in `state`. They go to the server with the next step, for its checkpoints."""
        self.server.keep({name: np.array(array) for name, array in arrays.items()})

    def follow_changes(self) -> bool:
        """For the loops, between trajectories. Returns whether `a3c set` may have made any."""
        changes, algorithm = self.server.changes, self.algorithm
        if changes.revision == self._revision:
            return False
        self._revision, weight = changes.revision, changes.values.get("entropy_weight")
        if getattr(algorithm.settings, "entropy_weight", weight) != weight:
            algorithm.settings = msgspec.structs.replace(algorithm.settings, entropy_weight=weight)
            if not type(algorithm).__module__.startswith("a3c_trainer."):
                # A user's loss may hold the old weight as a constant of its graph.
                self._threaded = self._gradient = Compiled(self._differentiate)
        return True

    def _fuse(self, params: Params, batch: Any) -> None:
        """Started steps go through XLA from now on, unless it lacks one of their operations."""
        fused = Compiled(tf.function(self._differentiate, jit_compile=True, autograph=False))
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            fused(params, batch)
            self._threaded = fused

    def _take_params(self) -> Params:
        if not self._has_pulled:  # As late as can be: a gradient is worth less with each update.
            self.pull()
        self._has_pulled = False
        return self.params

    def _push(self, gradient: Floats, outputs: Arrays) -> Arrays:
        scalars = {_tag(name): float(x) for name, x in outputs.items() if not x.ndim}
        if guided := self.guide(self.params):
            gradient, scalars["model/imitation_loss"] = gradient + guided[0], float(guided[1])
        self.server.push(gradient, scalars)
        return dict(outputs)

    def _differentiate(self, params: Params, batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
        with tf.GradientTape() as tape:
            tape.watch(flat := cast(Tensor, params.flat))
            match self.algorithm.loss(params, *batch):
                case (loss, dict(outputs)) if tf.is_tensor(loss) and not loss.shape.rank:
                    penalty = self.algorithm.network.weights.penalty(flat)
                case _:
                    raise UsageError("`loss` must return one number and a dict: (loss, outputs)")
            if penalty is not None:  # From a user's own Keras layers.
                loss, outputs = loss + penalty, {**outputs, "regularization_loss": penalty}
            loss *= self.algorithm.settings.rollout_length  # The paper sums over one.
        if (gradient := tape.gradient(loss, flat)) is None:
            raise UsageError("the loss does not depend on `params`, so it has no gradient")
        outputs = {name: tf.convert_to_tensor(x) for name, x in outputs.items()}
        tags = [_tag(name) for name, x in outputs.items() if not x.shape.rank]
        if len(tags) > MAX_SCALARS // 2 or not all(re.match(TAG, tag) for tag in tags):
            raise UsageError(f"`loss` may log {MAX_SCALARS // 2} numbers, named in A-Z, 0-9 and _")
        return cast(Tensor, gradient), outputs


def _tag(name: str) -> str:
    return name if "/" in name else f"model/{name}"
