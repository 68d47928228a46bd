"""`--init-from`: a new run that starts from another's weights."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from a3c_trainer.errors import UsageError
from a3c_trainer.launch import flags
from a3c_trainer.launch.probe import Resolution
from a3c_trainer.logdir import checkpoint, tasks
from a3c_trainer.logdir.checkpoint import Checkpoint
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.differences import require_same
from a3c_trainer.settings.groups import FIELDS, Settings


class WarmStart:
    def __init__(self, place: str) -> None:
        """`place` is a log directory, or a file in its checkpoints/."""
        self.path: Path = RunDir(place).path
        is_file = os.path.isfile(self.path)
        run = RunDir(self.path.parent.parent if is_file else self.path, is_read_only=True)
        try:
            settings = run.settings_to_run("copy it first")
            self._saved = checkpoint.load_named(run, str(self.path) if is_file else "latest")
        except UsageError as error:
            raise UsageError(f"--init-from: {error}") from None
        self._settings = settings.of_task(tasks.number_of(self._saved))
        self.values = self._settings.flat()

    def under(self, given: dict[str, Any]) -> dict[str, Any]:
        """The user's flags, over the donor's network and, unless they name one, its environment."""
        names = [name for name, field in FIELDS.items() if field.about.get("fixed")]
        names += ["layout", "mask_name", "env_kwargs", "wrapper", "noop_max", "roles", "state_size"]
        inherited = {name: self.values[name] for name in names}
        paths = self._settings.env.import_paths
        return flags.overridden(inherited, given) | {
            "init_from": str(self.path),
            "import_paths": paths,
            "import_owners": self._settings.env.import_owners,
        }

    def first_checkpoint(self, settings: Settings, found: Resolution) -> Checkpoint:
        """Its weights and the normalisers that they rely on, with new counts and a new Adam."""
        names = [name for name in found.fixed if name not in ("env_id", "algo")]
        subject = f"the weights in {self.path} are for"
        require_same(self._settings, settings, names, subject)
        if found.shapes != self._saved.state["shapes"]["weights"]:
            raise UsageError(
                f"{subject} another network, that of --algo {self._settings.run.algo} as it was "
                "then: the algorithm's heads, the --model or model.py differ"
            )
        first = Checkpoint.of_roles([*map(_afresh, self._saved.by_role())])
        is_another = tasks.differ(self._settings, settings, ("env_id", "env_kwargs", "wrapper"))
        return first.without_reward_scales() if is_another else first


def _afresh(saved: Checkpoint) -> Checkpoint:
    arrays = {
        name: np.zeros_like(array) if name.startswith("adam/") else array
        for name, array in saved.arrays.items()
        if not name.startswith(("algorithm/", "opponents/"))
    }
    state = {name: saved.state.get(name, 0) for name in ("shapes", "observed", "rewarded")}
    return Checkpoint(arrays, {**state, "steps": 0, "updates": 0})
