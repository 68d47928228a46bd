"""Importing TensorFlow as one worker among many: quickly, on one thread, sharing any GPU."""

import gc
import importlib
import os
import sys

# Keras imports these whenever they are installed, at a cost of seconds, and we use none of them.
_OPTIONAL = ("scipy", "matplotlib", "pandas", "sklearn", "jax", "torch", "IPython")


def load() -> None:
    """Call this before anything else imports TensorFlow. The user's own variables win."""
    defaults = {
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # Or the first worker would take the whole GPU.
        # Workers are the parallelism. Thread pools on top of them only fight for the cores.
        "TF_NUM_INTRAOP_THREADS": "1",
        "TF_NUM_INTEROP_THREADS": "1",
        "TF_ENABLE_ONEDNN_OPTS": "1",  # It halves the cost of a convolution's gradient.
    }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    os.environ["KERAS_BACKEND"] = "tensorflow"

    hidden = [name for name in _OPTIONAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()  # The import makes a million objects, and no garbage.
    try:
        for module in ("tensorflow", "keras"):
            importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]
