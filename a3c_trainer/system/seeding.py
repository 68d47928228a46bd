"""The global random generators, which Keras and some environments draw from."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed them for a while, and then put them back as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed % 2**32)
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
