"""`--init-from`: a new run that starts from another's weights."""

from pathlib import Path
from typing import Any

import numpy as np

from a3c_trainer.errors import UsageError
from a3c_trainer.logdir import checkpoint
from a3c_trainer.logdir.checkpoint import Checkpoint
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings import groups as config
from a3c_trainer.settings.groups import Settings

# These settings shape the weights or their input. The environment may be any that fits.
_INHERITED = [n for n, field in config.FIELDS.items() if field.metadata["fixed"] and n != "env_id"]


class Donor:
    def __init__(self, place: str) -> None:
        """`place` is a log directory, or a file in its checkpoints/."""
        self.path: Path = RunDir(place).path
        is_file = self.path.is_file()
        run = RunDir(self.path.parent.parent if is_file else self.path)
        try:
            self._settings = run.read_settings()
            self._saved = checkpoint.load_named(run, str(self.path) if is_file else "latest")
        except UsageError as error:
            raise UsageError(f"--init-from: {error}") from None

    def under(self, typed: dict[str, Any]) -> dict[str, Any]:
        """The user's flags, over the donor's network and, unless they name one, its environment."""
        names = list(_INHERITED)
        if typed.get("env_id", self._settings.env_id) == self._settings.env_id:
            names += ["env_id", "env_kwargs"]
        inherited = {name: getattr(self._settings, name) for name in names}
        paths = [*typed.get("import_paths", []), *self._settings.import_paths]
        return {**inherited, **typed, "init_from": str(self.path), "import_paths": paths}

    def first_checkpoint(self, settings: Settings) -> Checkpoint:
        """Its weights and the normalisers that they rely on, with new counts and a new Adam."""
        for name in _INHERITED:
            theirs, ours = getattr(self._settings, name), getattr(settings, name)
            if theirs != ours:
                raise UsageError(
                    f"the weights in {self.path} are for {config.title_of(name)} {theirs}, "
                    f"which cannot become {ours}"
                )
        arrays = {
            name: np.zeros_like(array) if name.startswith("adam/") else array
            for name, array in self._saved.arrays.items()
        }
        state = {
            name: self._saved.state.get(name, 0) for name in ("shapes", "observed", "rewarded")
        }
        donor = self._settings
        if (settings.env_id, settings.env_kwargs) != (donor.env_id, donor.env_kwargs):
            state["rewarded"] = 0  # Another environment's rewards may have any scale.
        return Checkpoint(arrays, {**state, "steps": 0, "updates": 0, "scores": []})
