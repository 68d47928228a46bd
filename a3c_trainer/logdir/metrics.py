"""episodes.jsonl, evaluations.jsonl and TensorBoard's events. Only the server writes them."""

import collections
import contextlib
import io
import json
import os
import re
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from a3c_trainer.logdir.rundir import Mark, RunDir, write_json
from a3c_trainer.rl.trajectory import MAX_INFO_KEYS
from a3c_trainer.system.background import Background

Pixels = NDArray[np.uint8]
MAX_UNWRITTEN_LINES, MAX_UNWRITTEN_EVENTS = 500_000, 20_000  # About 100 MB, on a full disk.
MAX_LINE_BYTES = 2**19
_JSON = msgspec.json.Encoder()
_EVENT_FILE = re.compile(r"events\.out\.tfevents\.(\d+)\.a3c")


class Metrics:
    """Gathers records in memory; `flush` hands them to a thread that writes them."""

    def __init__(self, run: RunDir) -> None:
        self._run = run
        self._disk = Background()
        self._lines: list[bytes] = []
        self._scalars: dict[str, list[float]] = {}
        self._image: Pixels | None = None
        self._info_keys: set[str] = set()
        self.refused_key: str | None = None  # The last that found no room among those.
        # These belong to the thread.
        self._unwritten_mark: Mark | None = None
        self._unwritten_lines = collections.deque[bytes](maxlen=MAX_UNWRITTEN_LINES)
        self._unwritten_events = collections.deque[Any](maxlen=MAX_UNWRITTEN_EVENTS)
        self._unwritten_evaluations = collections.deque[str](maxlen=MAX_UNWRITTEN_EVENTS)
        self._lost = 0
        # TensorBoard reads files in the order of their names, whatever the wall clock does.
        names = (_EVENT_FILE.fullmatch(path.name) for path in run.events.glob("*"))
        stamp = max([int(time.time()), *(int(name[1]) + 1 for name in names if name)])
        self._event_file = run.events / f"events.out.tfevents.{stamp}.a3c"
        for path in (run.episodes, run.evaluations):
            with contextlib.suppress(OSError):
                _drop_torn_line(path)

    def trouble(self) -> str | None:
        if not (error := self._disk.error):
            return None
        self._disk.submit(self._write)
        fate = f"{self._lost:,} episodes are lost" if self._lost else "they are kept for later"
        return f"cannot write the metrics: {error.strerror}; {fate}"

    def episodes(self, records: list[dict[str, Any]]) -> None:
        self._lines += _JSON.encode_lines(records).splitlines(keepends=True)

    def admitted(self, info: dict[str, float]) -> dict[str, float]:
        """Each key becomes a tag, so there is room for only the first few."""
        for key in info:
            if len(self._info_keys) < MAX_INFO_KEYS:
                self._info_keys.add(key)
            elif key not in self._info_keys:
                self.refused_key = key
        return {key: value for key, value in info.items() if key in self._info_keys}

    def evaluation(self, record: dict[str, Any]) -> None:
        """Its points go at the step that was evaluated."""
        means = {f"eval/info/{key}": mean for key, mean in self.admitted(record["info"]).items()}
        means["eval/mean_return"] = record["mean"]
        values = [Summary.Value(tag=tag, simple_value=mean) for tag, mean in means.items()]
        event = Event(wall_time=time.time(), step=record["step"], summary=Summary(value=values))
        self._disk.submit(partial(self._add_evaluation, json.dumps(record) + "\n", event))

    def scalar(self, tag: str, *values: float) -> None:
        """TensorBoard gets the mean of each tag's values since the last flush."""
        self._scalars.setdefault(tag, []).extend(values)

    def image(self, pixels: Pixels) -> None:
        self._image = pixels

    def flush(self, mark: Mark) -> None:
        if self._disk.submit(partial(self._add, mark, self._lines, self._scalars, self._image)):
            self._lines, self._scalars, self._image = [], {}, None

    def close(self) -> int:
        """Returns how many episodes never reached the disk."""
        self._disk.submit(self._write)
        self._disk.close(5)
        return self._lost + len(self._unwritten_lines) + len(self._lines)

    def _add(
        self, mark: Mark, lines: list[bytes], scalars: dict[str, list[float]], image: Pixels | None
    ) -> None:
        values = [Summary.Value(tag=tag, simple_value=np.mean(v)) for tag, v in scalars.items()]
        if image is not None:
            values.append(Summary.Value(tag="model/state", image=_encode_image(image)))
        self._unwritten_mark = mark
        self._lost += max(0, len(self._unwritten_lines) + len(lines) - MAX_UNWRITTEN_LINES)
        self._unwritten_lines += lines
        self._unwritten_events.append(
            Event(wall_time=time.time(), step=mark.steps, summary=Summary(value=values))
        )
        self._write()

    def _add_evaluation(self, line: str, event: Any) -> None:
        self._unwritten_evaluations.append(line)
        self._unwritten_events.append(event)
        self._write()

    def _write(self) -> None:
        """Whatever this fails to write waits for the next try."""
        if not self._unwritten_events:
            return
        if self._unwritten_mark:
            write_json(self._run.logged, self._unwritten_mark)  # First, so it is never behind.
        _append(self._run.episodes, b"".join(self._unwritten_lines))
        self._unwritten_lines.clear()
        if self._unwritten_evaluations:
            _append(self._run.evaluations, "".join(self._unwritten_evaluations).encode())
            self._unwritten_evaluations.clear()
        self._run.events.mkdir(exist_ok=True)
        is_new = not self._event_file.exists() or not self._event_file.stat().st_size
        _append(self._event_file, event_records(self._unwritten_events, is_new))
        self._unwritten_events.clear()
        self._unwritten_mark = None


def event_records(events: Iterable[Any], begin_a_file: bool) -> bytes:
    header, records = Event(wall_time=time.time(), file_version="brain.Event:2"), io.BytesIO()
    for event in [*[header] * begin_a_file, *events]:
        RecordWriter(records).write(event.SerializeToString())
    return records.getvalue()


def _encode_image(pixels: Pixels) -> Any:
    from PIL import Image  # Here, off the server's start-up path.

    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG")
    return Summary.Image(
        height=len(pixels), width=pixels.shape[1], colorspace=1, encoded_image_string=png.getvalue()
    )


def _append(path: Path, data: bytes) -> None:
    """All of `data` or none: half a record would hide every later one from its readers."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    size = os.fstat(descriptor).st_size
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError:
        os.ftruncate(descriptor, size)
        raise
    finally:
        os.close(descriptor)


def _drop_torn_line(path: Path) -> None:
    with path.open("rb+") as file:
        start = file.seek(max(0, path.stat().st_size - MAX_LINE_BYTES))
        file.truncate(start + file.read().rfind(b"\n") + 1)
