"""Importing TensorFlow as one worker among many: quickly, on one thread, sharing any GPU."""

import atexit
import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from a3c_trainer.errors import UsageError

# Keras imports these whenever they are installed, at a cost of seconds, and we use none of them.
_OPTIONAL = ("scipy", "matplotlib", "pandas", "sklearn", "jax", "torch", "IPython")
is_guest = False


def be_a_guest() -> None:
    """This process is the user's script or notebook, so its threads and imports stay their own."""
    global is_guest
    is_guest = True


def load(quietly: bool = False, threads: int | None = 1, uses_gpu: bool = True) -> None:
    """Call this before anything else imports TensorFlow. The user's own variables win.

    `threads` is for each operation. None leaves it to a later call, before the first graph.
    """
    if is_guest:
        _load_as_guest(quietly)
        return
    defaults = {
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # Or the first worker would take the whole GPU.
        # Workers are the parallelism. Thread pools on top of them only fight for the cores.
        **({"TF_NUM_INTRAOP_THREADS": str(threads)} if threads else {}),
        "TF_NUM_INTEROP_THREADS": "1",
        "TF_ENABLE_ONEDNN_OPTS": "1",  # It halves the cost of a convolution's gradient.
    }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    os.environ["KERAS_BACKEND"] = "tensorflow"

    # Once one is in use, Keras loads more of it, and that may trip over a hidden one.
    hidden = () if sys.modules.keys() & _OPTIONAL else _OPTIONAL
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()  # The import makes a million objects, and no garbage.
    try:
        with _muted() if quietly else contextlib.nullcontext():
            for module in ("tensorflow", "keras"):
                importlib.import_module(module)
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # Or ale-py would report its frozen objects as leaks.
        gc.enable()
        for name in hidden:
            del sys.modules[name]
    if not uses_gpu:  # From TensorFlow alone: an environment may render on one.
        with contextlib.suppress(RuntimeError):  # It has looked for devices already.
            tf.config.set_visible_devices([], "GPU")


def _load_as_guest(quietly: bool) -> None:
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Or it takes all of a GPU's memory.
    is_ours = quietly and "tensorflow" not in sys.modules
    if is_ours:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with _muted() if is_ours else contextlib.nullcontext():
        backend = importlib.import_module("keras").backend.backend()
    if backend != "tensorflow":
        raise UsageError(f"Keras runs on {backend} here: set KERAS_BACKEND=tensorflow")


def device() -> str:
    """Where graphs run: TensorFlow places them on the first GPU, if it finds one."""
    has_gpu = importlib.import_module("tensorflow").config.list_physical_devices("GPU")
    return "a GPU" if has_gpu else "the CPU"


@contextlib.contextmanager
def _muted() -> Iterator[None]:
    """TensorFlow prints some lines before it has read its log level."""
    kept, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    try:
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
        os.close(nowhere)


class _TensorFlow:
    """It is imported at first use, so that a launch reads an algorithm's settings at no cost."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("tensorflow"), name)


if TYPE_CHECKING:
    import tensorflow as tf
    from numpy.typing import NDArray

    Tensor = tf.Tensor
    Array = tf.Tensor | NDArray[Any]  # What a function is given as arrays is tensors in its graph.
else:
    tf, Tensor, Array = _TensorFlow(), Any, Any

__all__ = ["Array", "Tensor", "tf"]


def shape_of(x: Array) -> list[int]:
    """Our graphs know every size."""
    return [int(size or 0) for size in x.shape]
