import os
import sys

import pytest

from a3c_trainer.ps.mailbox import Mailbox


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has them")
def test_a_mailbox_is_shared_and_opens_only_for_its_token(tmp_path):
    descriptors = len(os.listdir("/proc/self/fd"))
    servers = Mailbox.create("ours", 3)
    workers = Mailbox.open(servers.path, "ours", 3)
    servers.weights[:], workers.gradient[:] = [1, 2, 3], [4, 5, 6]
    assert (workers.weights.tolist(), servers.gradient.tolist()) == ([1, 2, 3], [4, 5, 6])

    (other := tmp_path / "other").write_bytes(bytes(1000))
    for path, token in ((servers.path, "theirs"), (other, "ours"), (tmp_path / "none", "ours")):
        assert Mailbox.open(path, token, 3) is None
    servers.close()
    workers.close()
    del servers, workers
    assert len(os.listdir("/proc/self/fd")) <= descriptors
