"""A study's directory: study.json, and a log directory for each run."""

import os
from collections.abc import Iterable
from typing import Any

import msgspec

from a3c_trainer.errors import UsageError
from a3c_trainer.logdir.rundir import RunDir, read_json


class Record(msgspec.Struct):
    """study.json."""

    runs: dict[str, dict[str, Any]] = {}  # By folder: the settings that it was asked for.
    latest: list[str] = []  # The folders of the last command's grid.
    varied: list[str] = []  # The settings that any command has varied.
    pinned: dict[str, str] = {}  # Defaults that a later launch might choose differently.

    @classmethod
    def read(cls, study: RunDir) -> "Record":
        try:
            found = read_json(study.study) if os.path.exists(study.study) else {}
            return msgspec.convert(found, cls)
        except msgspec.ValidationError as error:
            raise UsageError(f"cannot read {study.study}: {error}") from None


def runs_in(places: Iterable[str]) -> dict[str, RunDir]:
    """By name, each once. A place is a run, or a study or any other folder of runs."""
    found: dict[str, tuple[str, RunDir]] = {}
    for place in places:
        folder = RunDir(place, is_read_only=True)
        if os.path.isfile(folder.path) and RunDir(folder.path.parent).study.exists():
            continue  # As from STUDY/*.
        inside = [] if os.path.exists(folder.config) else folder.path.glob("*/config.json")
        for name in sorted(os.path.join(place, path.parent.name) for path in inside) or [place]:
            run = RunDir(name, is_read_only=True)
            found.setdefault(os.path.realpath(run.path), (name, run))
    return dict(found.values())
