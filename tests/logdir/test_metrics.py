"""What a full disk refuses is kept, and written later."""

import errno
import json
import os

from a3c_trainer.logdir import metrics
from a3c_trainer.logdir.rundir import Mark, RunDir
from a3c_trainer.system.background import Background
from tests.support.harness import scalars_in


def fill_disk(monkeypatch, path):
    """Writes to that file get as far as three bytes."""
    write = os.write

    def full(descriptor, data):
        if not os.path.exists(path) or not os.path.samestat(os.fstat(descriptor), os.stat(path)):
            return write(descriptor, data)
        if len(data) > 3 and not os.fstat(descriptor).st_size:
            return write(descriptor, data[:3])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "write", full)


def test_episodes_and_events_outlast_a_full_disk_within_a_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_UNWRITTEN_LINES", 4)
    run = RunDir(tmp_path)
    written = metrics.Metrics(run)

    def log(steps):
        for step in steps:
            written.episodes([{"step": step}])
            written.scalar("tag", step)
            written.flush(Mark(step))
        written._disk.drain()
        return written.trouble()

    with monkeypatch.context() as patch:
        fill_disk(patch, run.episodes)
        assert log(range(1, 4)).endswith("No space left on device; they are kept for later")
        assert log(range(4, 7)).endswith("2 episodes are lost")
    assert written.close() == 2
    assert [json.loads(line)["step"] for line in run.episodes.open()] == [3, 4, 5, 6]
    assert scalars_in(tmp_path)["tag"] == [1, 2, 3, 4, 5, 6]


def test_a_processs_output_outlasts_a_full_disk(tmp_path, monkeypatch):
    disk, run = Background(), RunDir(tmp_path)
    log = run.open_output("ps")
    with monkeypatch.context() as patch:
        fill_disk(patch, run.output("ps"))
        disk.write(log, b"the cause\n")
        disk.drain()
    disk.close(60)
    assert run.output("ps").read_text() == "the cause\n"
