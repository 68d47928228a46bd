"""Importing what may be missing: a user's own module, or an optional dependency."""

import importlib
import importlib.machinery
import importlib.util
import shlex
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from a3c_trainer.errors import UsageError, suggest

_GAMES = ["pettingzoo>=1.28", "mpe2", "open-spiel", "pygame-ce", "shimmy"]
_PACKAGES = {  # What to install for a module, where that is not just its name.
    "pygame": ["pygame-ce"],
    "dm_control": ["shimmy[dm-control]"],
    **dict.fromkeys(("pettingzoo", "mpe2"), _GAMES),
    **{module: ["onnxruntime", "tf2onnx"] for module in ("onnxruntime", "tf2onnx")},
}
_sources: dict[str, bytes] = {}


def users_module(name: str, paths: list[str]) -> ModuleType:
    sys.path[:] = dict.fromkeys([*paths, *sys.path])
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # It is there, but something that it imports is not.
        raise UsageError(f"there is no module {name!r}, here or on Python's path") from None
    _warn_if_stale(module, paths)
    return module


def _warn_if_stale(module: ModuleType, paths: list[str]) -> None:
    """A notebook keeps its first import, while a run's processes see every edit."""
    found = importlib.machinery.PathFinder.find_spec(module.__name__, paths)
    if not found or not found.origin or "." in module.__name__:
        return
    if module.__name__ not in _sources and module.__file__:
        _sources[module.__name__] = Path(module.__file__).read_bytes()
    if Path(found.origin).read_bytes() != _sources.get(module.__name__):
        warnings.warn(
            f"{found.origin} is not the {module.__name__} that this process first imported: "
            "reload it or restart Python, if you have not",
            stacklevel=2,
        )


def named(flag: str, name: str, paths: list[str]) -> Callable[..., Any]:
    """What `flag module:name` means."""
    module_name, name = name.split(":")
    module = users_module(module_name, paths)
    found: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(found):
        raise UsageError(f"{flag}: {module_name} has no {name!r}{suggest(name, dir(module))}")
    return found


def name_of(function: Any, in_this_process: bool) -> Any:
    """The `module:name` by which a run finds a user's function or class. Text stays as it is."""
    if not callable(function):
        return function
    module, name = (getattr(function, key, "") for key in ("__module__", "__qualname__"))
    if getattr(sys.modules.get(module), name, None) is not function:
        raise UsageError(
            f"a run finds {function!r:.80} again by its name, so define it with `def` or `class` "
            "at the top level of a module. Pass a factory's arguments as env_kwargs"
        )
    if module == "__main__" and not in_this_process:
        raise UsageError(
            f"{name} is defined in this script, which workers do not run: move it to a module and "
            "import it from there, or pass mode='serial'"
        )
    return f"{module}:{name}"


def require_extra(module: str, purpose: str) -> None:
    if importlib.util.find_spec(module) is None:
        packages = _PACKAGES.get(module, [module])
        command = shlex.join([sys.executable, "-m", "pip", "install", *packages])
        raise UsageError(f"{purpose} needs {module}, which this installs: {command}")
