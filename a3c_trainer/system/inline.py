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
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from a3c_trainer.errors import UsageError

PREFIX = "a3c-main-"
DEPTH = 6  # Of the values within values that a name depends on.


def name_of(function: Any, role: str) -> Any:
    """Its `module:name`. Text stays as it is.

    One that has none is named by its code and values. So the seeds of an experiment share the name,
    and a run will not go on with another task under it.
    """
    if not callable(function):
        return function
    if _has_a_name(function):
        return f"{function.__module__}:{function.__qualname__}"
    text = re.sub(r" at 0x[0-9a-f]+", "", ascii(_contents(function, DEPTH)))
    name = f"{role}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    setattr(sys.modules["__main__"], name, function)
    return f"__main__:{name}"


def _has_a_name(thing: Any) -> bool:
    module, name = (str(getattr(thing, key, "")) for key in ("__module__", "__qualname__"))
    return getattr(sys.modules.get(module), name, ...) is thing


def _contents(thing: Any, depth: int) -> Any:
    """What is the same about it in any process."""
    if inspect.ismodule(thing) or _has_a_name(thing):
        return thing.__name__
    if not depth or isinstance(thing, str | bytes | int | float | None):
        return repr(thing)
    inner: Any
    if inspect.isfunction(thing):
        outer = inspect.getclosurevars(thing)[:2]
        inner = thing.__code__, thing.__defaults__, thing.__kwdefaults__, *outer
    elif inspect.iscode(thing):
        inner = thing.co_code, thing.co_consts, thing.co_names
    elif inspect.ismethod(thing):
        inner = thing.__func__, thing.__self__
    elif isinstance(thing, functools.partial):
        inner = thing.func, thing.args, thing.keywords
    elif isinstance(thing, Mapping):  # Python adds entries to a class as it is used.
        return [
            (repr(k), _contents(x, depth - 1)) for k, x in thing.items() if k != "__slotnames__"
        ]
    elif isinstance(thing, set | frozenset):
        inner = sorted(map(repr, thing))
    elif isinstance(thing, list | tuple):
        inner = thing
    elif hasattr(thing, "tobytes"):  # An array's repr leaves most of it out.
        return hashlib.sha256(thing.tobytes()).hexdigest()
    else:
        return repr(thing), _contents(getattr(thing, "__dict__", None), depth)
    return [_contents(x, depth - 1) for x in inner]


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
        "again, or define it under that name, and then use the run in that process"
    )
