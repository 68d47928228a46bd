"""Importing what may be missing: a user's own module, or an optional dependency."""

import importlib
import importlib.machinery
import importlib.util
import os
import shlex
import stat
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from a3c_trainer.errors import UsageError, suggest
from a3c_trainer.system import inline

_GAMES = ["pettingzoo>=1.28", "mpe2", "open-spiel", "pygame-ce", "shimmy"]
_PACKAGES = {  # What to install for a module, where that is not just its name.
    "pygame": ["pygame-ce"],
    "minari": ["minari[hdf5]"],
    "gymnasium_robotics": ["gymnasium-robotics", "mujoco<3.12"],
    "dm_control": ["shimmy[dm-control]"],
    **dict.fromkeys(("pettingzoo", "mpe2"), _GAMES),
    **{module: ["onnxruntime", "tf2onnx"] for module in ("onnxruntime", "tf2onnx")},
}
_sources: dict[str, bytes] = {}


def users_module(name: str, paths: list[str]) -> ModuleType:
    for path in paths:
        _guard_if_public(path)
    sys.path[:] = dict.fromkeys([*paths, *sys.path])
    if name == "__main__":
        return inline.main_module(paths)
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # It is there, but something that it imports is not.
        raise UsageError(f"there is no module {name!r}, here or on Python's path") from None
    _warn_if_stale(module, paths)
    return module


def owners_of(paths: list[str]) -> list[int]:
    return sorted({os.stat(path).st_uid for path in paths if os.path.exists(path)})


def still_trusted(paths: list[str], owners: list[int]) -> list[str]:
    """Of paths that a run remembers. Another user may have made one anew since."""
    paths = [path for path in paths if not inline.is_gone(path)]
    return [path for path in paths if {os.geteuid(), 0, *owners}.issuperset(owners_of([path]))]


class _UncachedLoader(importlib.machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> Any:
        return self.source_to_code(self.get_data(self.path), self.path)


class _OwnFinder(importlib.machinery.FileFinder):
    """Where anybody can write, as in /tmp, it takes no module or bytecode of theirs."""

    def find_spec(self, fullname: str, target: Any = None) -> Any:
        if not (spec := super().find_spec(fullname, target)):
            return None
        places = [*filter(None, [spec.origin]), *(spec.submodule_search_locations or [])]
        owners = {os.lstat(place).st_uid for place in places}
        return spec if owners <= {os.geteuid(), 0, os.stat(self.path).st_uid} else None


def _guard_if_public(path: str) -> None:
    if os.path.isdir(path) and os.stat(path).st_mode & stat.S_IWOTH:
        compiled = importlib.machinery.ExtensionFileLoader, importlib.machinery.EXTENSION_SUFFIXES
        sys.path_importer_cache[path] = _OwnFinder(path, compiled, (_UncachedLoader, [".py"]))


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
        if module_name == "__main__":
            raise inline.missing(name)
        raise UsageError(f"{flag}: {module_name} has no {name!r}{suggest(name, dir(module))}")
    return found


def require_extra(module: str, purpose: str) -> None:
    if importlib.util.find_spec(module) is None:
        packages = _PACKAGES.get(module, [module])
        command = shlex.join([sys.executable, "-m", "pip", "install", *packages])
        raise UsageError(f"{purpose} needs {module}, which this installs: {command}")
