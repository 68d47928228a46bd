"""Checkpoints: one safetensors file each, with the run's counters and a checksum inside."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from a3c_trainer.errors import RunError, UsageError
from a3c_trainer.logdir.rundir import RunDir, replace_file
from a3c_trainer.rl.trajectory import prefixed, unprefixed

KEEP = 3
_NAME = re.compile(r"step-(\d+)\.safetensors")


class DamagedCheckpoint(Exception):
    pass


class Checkpoint(NamedTuple):
    arrays: dict[str, NDArray[Any]]
    state: dict[str, Any]  # As JSON. It has at least "steps".

    @property
    def longest_episode(self) -> int:
        """In steps, of the recent ones. It is 0 if none is on record."""
        return int(max(self.state.get("lengths", []), default=0))

    @classmethod
    def of_roles(cls, parts: list["Checkpoint"]) -> "Checkpoint":
        """The first role's is as that of a run of one policy, and the others' go beside it."""
        (arrays, state), *others = parts
        for number, other in enumerate(others, 1):
            arrays = arrays | prefixed(f"roles/{number}/", other.arrays)
        return cls(arrays, state | ({"roles": [other.state for other in others]} if others else {}))

    def by_role(self) -> list["Checkpoint"]:
        first = {name: x for name, x in self.arrays.items() if not name.startswith("roles/")}
        others = enumerate(self.state.get("roles", []), 1)
        return [
            Checkpoint(first, self.state),
            *(Checkpoint(unprefixed(f"roles/{n}/", self.arrays), state) for n, state in others),
        ]

    def without_reward_scales(self) -> "Checkpoint":
        """For a task whose rewards may have any."""
        return self.of_roles([x._replace(state=x.state | {"rewarded": 0}) for x in self.by_role()])


def save(run: RunDir, checkpoint: Checkpoint) -> None:
    """Write a checkpoint, and only then delete the oldest."""
    path = _path_at(run, checkpoint.state["steps"])
    write(path, checkpoint)
    replace_file(run.last_saved, f"{path.name}\n".encode())
    for old in [*newest_first(run)[KEEP:], *run.checkpoints.glob(".a3c.*.tmp")]:
        old.unlink()


def keep(run: RunDir, checkpoint: Checkpoint, marks: range) -> None:
    """Under each round step that it has just passed, so that its name is known ahead."""
    for steps in marks:
        write(_path_at(run, steps, "kept"), checkpoint)


def write(path: Path, checkpoint: Checkpoint) -> None:
    _require_finite(checkpoint)
    state = json.dumps(checkpoint.state)
    metadata = {"state": state, "sha256": _checksum(checkpoint.arrays, state)}
    path.parent.mkdir(exist_ok=True)
    replace_file(path, safetensors.numpy.save(checkpoint.arrays, metadata), durable=True)


def load(path: Path) -> Checkpoint:
    try:
        # Read, not mapped: a mapped file that is cut short kills its reader with SIGBUS.
        data = path.read_bytes()
        arrays = safetensors.numpy.load(data)
        metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
        if metadata["sha256"] != _checksum(arrays, metadata["state"]):
            raise DamagedCheckpoint("its checksum does not match")
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpoint(f"it is not a whole checkpoint ({error})") from None
    except OSError as error:
        raise DamagedCheckpoint(error.strerror) from None
    return Checkpoint(arrays, json.loads(metadata["state"]))


def load_newest(run: RunDir, on_damaged: Callable[[Path, str], None]) -> Checkpoint | None:
    """The newest valid checkpoint, or None if the run has never saved one.

    If there is a valid one, `on_damaged` is told of each newer file, and what is wrong with it.
    """
    damaged: dict[Path, str] = {}
    for path in newest_first(run):
        try:
            checkpoint = load(path)
        except DamagedCheckpoint as error:
            damaged[path] = str(error)
            continue
        for bad_path, reason in damaged.items():
            on_damaged(bad_path, reason)
        return checkpoint
    if damaged or run.last_saved.exists():
        found = "; ".join(f"{path.name}: {reason}" for path, reason in damaged.items())
        raise RunError(
            f"no valid checkpoint is left in {run.checkpoints} ({found or 'they were deleted'}). "
            "Put one back, or choose another --log-dir to start again"
        )
    return None


def load_named(run: RunDir, name: str) -> Checkpoint:
    """`name` is latest, best, a step, the name of a file in checkpoints/, or a path."""
    if name == "latest":
        if saved := load_newest(run, _warn_of):
            return saved
        raise UsageError(f"{run} has no checkpoint yet: the first follows the first update")
    paths = [run.checkpoints / name, run.checkpoints / f"{name}.safetensors"]
    if re.fullmatch("[0-9]{1,18}", name):
        paths += [_path_at(run, int(name), kind) for kind in ("step", "kept")]
    for path in filter(os.path.isfile, [*paths, Path(os.path.expanduser(name))]):
        try:
            return load(path)
        except DamagedCheckpoint as error:
            raise RunError(f"cannot load {path}: {error}") from None
    names = ["latest", *sorted(path.stem for path in run.checkpoints.glob("*.safetensors"))]
    raise UsageError(f"{run} has no checkpoint {name!r}; it has {', '.join(names)}")


def forget_step_zero(run: RunDir) -> None:
    run.last_saved.unlink(missing_ok=True)
    _path_at(run, 0).unlink(missing_ok=True)


def _warn_of(path: Path, reason: str) -> None:
    print(f"warning: {path.name} is damaged: {reason}. An older one is used", file=sys.stderr)


def _path_at(run: RunDir, steps: int, kind: str = "step") -> Path:
    return run.checkpoints / f"{kind}-{steps:012d}.safetensors"


def newest_first(run: RunDir) -> list[Path]:
    """Ordered by step, since the wall clock can jump."""
    matches = ((_NAME.fullmatch(path.name), path) for path in run.checkpoints.glob("step-*"))
    return [path for _, path in sorted(((int(m[1]), p) for m, p in matches if m), reverse=True)]


def _require_finite(checkpoint: Checkpoint) -> None:
    for name, array in checkpoint.arrays.items():
        if not np.isfinite(array).all():
            raise RunError(f"{name} is no longer finite, so it was not saved")


def _checksum(arrays: dict[str, NDArray[Any]], state: str) -> str:
    digest = hashlib.sha256(state.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
