"""Functions and classes that no module has: lambdas, and what a script or a notebook defines.

A run knows each as `__main__:name`. Its processes get them pickled, in a private folder that lasts
as long as the call of `fit`. A log directory holds no pickle, so opening one runs none.
"""

import contextlib
import functools
import hashlib
import inspect
import os
import pickle
import re
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from a3c_trainer.errors import UsageError

PREFIX = "a3c-main-"
GENERATED = re.compile(r"__main__:[a-z_]+_[0-9a-f]{8}")


def name_of(function: Any, role: str, earlier: Any = None) -> Any:
    """Its `module:name`. Text stays as it is. `earlier` is what a run to resume has for it."""
    if not callable(function):
        return function
    module, name = (getattr(function, key, "") for key in ("__module__", "__qualname__"))
    if getattr(sys.modules.get(module), name, None) is function:
        return f"{module}:{name}"
    found = earlier if GENERATED.fullmatch(str(earlier)) else f"__main__:{role}_{_digest(function)}"
    setattr(sys.modules["__main__"], found.partition(":")[2], function)
    return found


def _digest(function: Any) -> str:
    """Alike for the same code and values, so that the seeds of one experiment share a name."""
    about: Any = function
    if inspect.isfunction(function):
        code, outer = function.__code__, inspect.getclosurevars(function)
        about = code.co_code, code.co_consts, code.co_names, function.__defaults__, outer[:2]
    text = re.sub(r" at 0x[0-9a-f]+(, file .*?, line \d+)?", "", ascii(about))
    return hashlib.sha256(text.encode()).hexdigest()[:8]


@contextlib.contextmanager
def shipped(names: list[str], advice: str) -> Iterator[list[str]]:
    """Yields the import paths by which other processes find these of `__main__`."""
    if not names:
        yield []
        return
    import cloudpickle

    with tempfile.TemporaryDirectory(prefix=PREFIX) as folder:
        for name in names:
            try:
                data = cloudpickle.dumps(getattr(sys.modules["__main__"], name))
            except Exception as error:
                raise UsageError(
                    f"{name} cannot be sent to a worker ({error!s:.200}): {advice}"
                ) from None
            Path(folder, name).write_bytes(data)
        yield [folder]


def is_gone(path: str) -> bool:
    return os.path.basename(path).startswith(PREFIX) and not _is_shipment(path)


def main_module(paths: list[str]) -> ModuleType:
    """What `fit` has sent, or else this process's own."""
    folder = next(filter(_is_shipment, paths), None)
    return _unpacked(folder) if folder else sys.modules["__main__"]


def _is_shipment(path: str) -> bool:
    if not (os.path.basename(path).startswith(PREFIX) and os.path.lexists(path)):
        return False
    about = os.lstat(path)
    return about.st_uid == os.geteuid() and about.st_mode == stat.S_IFDIR | 0o700


@functools.cache
def _unpacked(folder: str) -> ModuleType:
    @functools.cache
    def load(name: str) -> Any:  # When it is asked for, since it may import TensorFlow.
        if not Path(folder, name).is_file():
            raise AttributeError(name)
        return pickle.loads(Path(folder, name).read_bytes())

    module = ModuleType("__main__")
    vars(module)["__getattr__"] = load
    return module


def missing(name: str) -> UsageError:
    return UsageError(
        f"{name} was defined in the script or the notebook that called `fit`. Call `fit` there "
        "again, with the same arguments, and then use the run in that process"
    )
