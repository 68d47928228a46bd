"""replay/: the learner's recent trajectories, so that its replay outlasts it.

They are saved in pieces, each a file like a checkpoint, and a piece is never written again. The
oldest is deleted once the newer ones hold enough steps.
"""

import contextlib
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from a3c_trainer.errors import RunError
from a3c_trainer.logdir import checkpoint
from a3c_trainer.rl.trajectory import Trajectory
from a3c_trainer.system.background import Background

PIECES = 16  # At least, in a full replay.
PIECE_BYTES = 2**24
CLOSE_SECONDS = 2.0
_NAME = re.compile(r"(\d{12})-(\d+)-steps\.safetensors")


class Archive:
    def __init__(
        self, directory: Path, steps: int, interval: float, warn: Callable[[str], None]
    ) -> None:
        """It keeps about so many `steps`, and a trajectory waits `interval` seconds at most."""
        self._directory, self._steps, self._interval, self._warn = directory, steps, interval, warn
        self.task = 0  # A piece of another has other rewards.
        self._number = max((number for number, _, _ in self._pieces()), default=0)
        self._unsaved: list[Trajectory] = []
        self._saved_at = time.monotonic()
        self._disk = Background(backlog=4)

    def read(self, length: int) -> Iterator[Trajectory]:
        """Oldest first. Those of another `length` no longer fit the replay."""
        for *_, path in self._pieces():
            try:
                arrays, state = checkpoint.load(path)
                trajectory = Trajectory.from_arrays(arrays)
            except (checkpoint.DamagedCheckpoint, KeyError) as error:
                self._warn(f"replay/{path.name} is damaged, and is left out: {error}")
                with contextlib.suppress(OSError):
                    path.unlink()
                continue
            if state.get("task", self.task) != self.task:
                continue
            if len(trajectory.actions) == length:
                yield trajectory
            else:
                self._warn("the saved replay is left out, since --rollout-length has changed")

    def add(self, trajectory: Trajectory) -> None:
        self._unsaved.append(trajectory._replace(extras={**trajectory.extras}))
        count = len(self._unsaved)
        is_large = count * trajectory.observations.nbytes >= PIECE_BYTES
        is_full = count * trajectory.valid.size * PIECES >= self._steps
        if is_large or is_full or time.monotonic() - self._saved_at >= self._interval:
            self._save()

    def begin_task(self, task: int) -> None:
        self._save()
        self.task = task

    def close(self) -> None:
        self._save()
        self._disk.close(CLOSE_SECONDS)

    def _save(self) -> None:
        unsaved, self._unsaved, self._saved_at = self._unsaved, [], time.monotonic()
        self._number += 1
        if unsaved and not self._disk.submit(
            partial(self._write, self._number, self.task, unsaved)
        ):
            self._warn("the disk cannot keep up, so a part of the replay is not saved")

    def _write(self, number: int, task: int, trajectories: list[Trajectory]) -> None:
        piece = Trajectory.concatenate(trajectories)
        path = self._directory / f"{number:012d}-{piece.valid.size}-steps.safetensors"
        try:
            self._directory.parent.mkdir(exist_ok=True)  # A later role's lies in the first one's.
            checkpoint.write(path, checkpoint.Checkpoint(piece.arrays(), {"task": task}))
            newer = 0
            for _, steps, old in reversed(self._pieces()):
                if newer >= self._steps:
                    old.unlink()
                newer += steps
            for torn in self._directory.glob(".a3c.*.tmp"):
                torn.unlink()
        except (OSError, RunError) as error:
            self._warn(f"a part of the replay is not saved: {getattr(error, 'strerror', error)}")

    def _pieces(self) -> list[tuple[int, int, Path]]:
        """The number, the steps and the path of each, oldest first."""
        names = ((_NAME.fullmatch(path.name), path) for path in self._directory.glob("*"))
        return sorted((int(name[1]), int(name[2]), path) for name, path in names if name)
