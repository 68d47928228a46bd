"""`evaluate --record`: writing episodes as a Minari dataset."""

import collections
import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Dict

from a3c_trainer.environments.spaces import Part, Space, is_usable, leaves_of, nested
from a3c_trainer.errors import UsageError
from a3c_trainer.system import imports


def require(place: str) -> None:
    imports.require_extra("minari", "--record")
    path = Path(place).expanduser()
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise UsageError(f"--record: {path} exists already, so choose another")


class Recorder:
    """It holds the episodes in progress, by their copies."""

    def __init__(self, storage: Any, mask_name: str) -> None:
        self._storage, self._mask_name = storage, mask_name
        self._rows = collections.defaultdict[int, dict[str, list[Any]]](
            lambda: collections.defaultdict(list)
        )

    def see(self, row: int, observation: Any, mask: Any) -> None:
        self._add(row, "observations", self._storage.observation_space, observation)
        if mask is not None:
            self._rows[row]["masks"].append(np.int8(mask))

    def act(self, row: int, action: Any) -> None:
        self._add(row, "actions", self._storage.action_space, action)

    def earn(self, row: int, reward: float) -> None:
        self._rows[row]["rewards"].append(reward)

    def end(self, row: int, seed: int | None, is_terminal: bool) -> None:
        from minari.data_collector import EpisodeBuffer

        steps, storage = self._rows.pop(row), self._storage
        is_last = np.arange(len(steps["rewards"])) == len(steps["rewards"]) - 1
        episode = EpisodeBuffer(
            seed=seed,
            observations=_batch(storage.observation_space, steps["observations"]),
            actions=_batch(storage.action_space, steps["actions"]),
            rewards=steps["rewards"],
            terminations=is_last & is_terminal,
            truncations=is_last & (not is_terminal),
            infos={self._mask_name: np.array(steps["masks"])} if steps["masks"] else {},
        )
        storage.update_episodes([episode])

    def _add(self, row: int, name: str, space: Space, value: Any) -> None:
        parts = (Part(leaf, path) for path, leaf in leaves_of(space))
        self._rows[row][name].append([part.copy_of(value) for part in parts])


def _batch(space: Space, rows: list[list[Any]]) -> Any:
    columns = zip(leaves_of(space), zip(*rows, strict=True), strict=True)
    return nested(
        space,
        {
            path: list(x)
            if leaf.shape is None
            else np.array(x, leaf.dtype).reshape(-1, *leaf.shape)
            for (path, leaf), x in columns
        },
    )


def _storable(space: Space) -> Space:
    """Without such entries as MiniGrid's mission, whose space Minari cannot describe."""
    if not isinstance(space, Dict):
        return space
    entries = {key: _storable(x) for key, x in space.spaces.items()}
    return Dict([(key, x) for key, x in entries.items() if is_usable(x)])


@contextlib.contextmanager
def recorder(place: str, batch: Any, spec: Any, mask_name: str, player: str) -> Iterator[Recorder]:
    """The dataset appears whole, or not at all."""
    import minari
    from minari.dataset.minari_storage import MinariStorage

    path = Path(place).expanduser().absolute()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = tempfile.TemporaryDirectory(prefix=".a3c.", dir=path.parent)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    with draft:
        (folder := Path(draft.name, "dataset")).mkdir()
        spaces = _storable(batch.single_observation_space), batch.single_action_space
        storage = MinariStorage.new(folder / "data", *spaces, spec, jpeg_encoding=False)
        name = re.sub(r"[^\w-]", "_", path.name)
        name += "-v0" * (not re.search(r".-v\d+$", name))
        storage.update_metadata(
            {"dataset_id": name, "minari_version": minari.__version__, "algorithm_name": player}
        )
        yield Recorder(storage, mask_name)
        folder.replace(path)
