import os
import sys

import numpy as np
import pytest

from a3c_trainer.ps import shared
from a3c_trainer.ps.shared import Shared, SharedParams
from a3c_trainer.rl.trajectory import Params

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has such memory")


def test_memory_is_shared_and_opens_only_under_its_label(tmp_path):
    descriptors = len(os.listdir("/proc/self/fd"))
    servers = Shared.create("ours", 3)
    workers = Shared.open("ours", servers.path)
    workers.array[:] = [4, 5, 6]
    assert servers.array.tolist() == [4, 5, 6]

    (other := tmp_path / "other").write_bytes(bytes(1000))
    for label, path in (("theirs", servers.path), ("ours", other), ("ours", tmp_path / "none")):
        assert Shared.open(label, path) is None
    servers.close()
    workers.close()
    del servers, workers
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_the_shelf_never_overwrites_a_slot_that_is_in_use():
    def params(n):
        return Params(*(np.full(size, n + size, np.float32) for size in (5, 4, 3, 2, 1)), version=n)

    shelf, slots = SharedParams("", params(0)), []
    for version in range(shared.SLOTS):
        slots.append(shelf.slot_of(params(version), slots))
        assert shelf.slot_of(params(version), slots) == slots[-1]
    assert shelf.slot_of(params(99), slots) is None
    for version, slot in enumerate(slots):
        found = shared.in_slot(shelf.memory, slot, params(0))
        np.testing.assert_equal(Params(**found, version=version), params(version))
    assert shelf.slot_of(params(99), slots[1:]) == slots[0]
    shelf.memory.close()
