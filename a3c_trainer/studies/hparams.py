"""What TensorBoard's HParams tab needs of a study. A point of the grid is one row, of all seeds."""

import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams import summary_v2 as api  # Their `api` would import TensorFlow.

from a3c_trainer.logdir.metrics import event_records
from a3c_trainer.logdir.rundir import RunDir, replace_file
from a3c_trainer.logdir.studydir import Record
from a3c_trainer.settings.fields import as_text

FILE_NAME = "events.out.tfevents.hparams"
METRICS = ("global/score", "global/episode_reward", "eval/mean_return")


class Labels:
    def __init__(self, study: RunDir, record: Record) -> None:
        """Earlier runs get theirs again, since the grid may have gained a setting."""
        self._names, self._labelled = record.varied or ["seed"], set[str]()
        # A column has one type.
        self._as_text = {
            name
            for name in self._names
            for asked in record.runs.values()
            if not isinstance(asked.get(name, 0), int | float)
        }
        metrics = [api.Metric(tag, group="events", display_name=tag) for tag in METRICS]
        _write(study.path, api.hparams_config_pb([], metrics))
        for name in record.runs:
            self.put_on(RunDir(study.path / name))

    def put_on(self, run: RunDir) -> None:
        """Once it has begun."""
        if str(run) in self._labelled or not run.config.exists():
            return
        self._labelled.add(str(run))
        settings = run.read_settings().flat()
        values = {name: settings.get(name) for name in self._names}
        for name, value in values.items():
            if name in self._as_text or not isinstance(value, int | float):
                values[name] = as_text(value)
        trial = " ".join(f"{name}={value}" for name, value in values.items())
        _write(run.path, api.hparams_pb(values, trial_id=trial))


def _write(directory: Path, summary: Any) -> None:
    event = Event(wall_time=time.time())
    event.summary.ParseFromString(summary.SerializeToString())  # It may be TensorFlow's class.
    replace_file(directory / FILE_NAME, event_records([event], begin_a_file=True))
