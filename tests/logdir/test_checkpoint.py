import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.errors import RunError
from a3c_trainer.logdir import checkpoint
from a3c_trainer.logdir.rundir import RunDir
from tests.ps.test_store import new_store


def saved_at(steps):
    return new_store().checkpoint({"steps": steps})


def test_the_last_few_are_kept_by_step_whatever_their_dates(tmp_path):
    run = RunDir(tmp_path)
    for steps in (9, 10, 11, 100, 1000):
        checkpoint.save(run, saved_at(steps))
        os.utime(checkpoint.newest_first(run)[0], (2**32 - steps,) * 2)
        (run.checkpoints / f".a3c.step-{steps}.tmp").write_text("left by a crash")
    assert [checkpoint.load(p).state["steps"] for p in checkpoint.newest_first(run)] == [
        1000,
        100,
        11,
    ]
    assert len(list(run.checkpoints.iterdir())) == 4


def test_what_is_not_finite_is_never_saved(tmp_path):
    snapshot = saved_at(1)
    snapshot.arrays["adam/second_moment"][0] = np.inf
    with pytest.raises(RunError, match="second_moment"):
        checkpoint.save(RunDir(tmp_path), snapshot)
    assert not list(tmp_path.iterdir())


@given(st.sampled_from(["cut", "zero", "flip", "noise"]), st.floats(0, 0.9999), st.binary())
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path_factory, damage, where, noise):
    run = RunDir(tmp_path_factory.mktemp("run"))
    for steps in (1, 2):
        checkpoint.save(run, saved_at(steps))
    newest = checkpoint.newest_first(run)[0]
    data = newest.read_bytes()
    at = int(where * len(data))
    flipped = data[:at] + bytes([data[at] ^ 0x04]) + data[at + 1 :]
    newest.write_bytes(
        {"cut": data[:at], "zero": bytes(len(data)), "flip": flipped}.get(damage, noise)
    )
    reported = []
    assert checkpoint.load_newest(run, lambda path, _: reported.append(path)).state["steps"] == 1
    assert reported == [newest]


def test_a_run_whose_checkpoints_were_deleted_does_not_start_afresh(tmp_path):
    run = RunDir(tmp_path)
    assert checkpoint.load_newest(run, print) is None
    checkpoint.save(run, saved_at(1))
    shutil.rmtree(run.checkpoints)
    with pytest.raises(RunError, match="deleted"):
        checkpoint.load_newest(run, print)
