"""Workers are forks of one import of TensorFlow, and must not depend on it."""

import signal
import socket
import sys

import psutil
import pytest

from a3c_trainer import UsageError, train
from a3c_trainer.supervisor import child
from a3c_trainer.system.heartbeat import Heartbeat
from tests.support.harness import is_alive, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")


def test_a_fork_has_the_users_edits_and_the_run_outlasts_the_fork_server(run):
    run.start()
    worker = psutil.Process(run.pid("w-0"))
    watcher, server = worker.parents()[:2]
    assert "_fork_server" in server.cmdline() and "--task 0" in " ".join(worker.cmdline())

    with (run.home / "faulty.py").open("a") as file:
        file.write("print('it has been edited')\n")
    watcher.kill()
    assert "SIGKILL" in run.wait_for_restart("w-0", 1)
    assert "it has been edited" in run.output("w-0") and not is_alive(worker.pid)

    server.kill()
    run.wait_for_updates("w-0")
    run.signal("w-0")
    run.wait_for_restart("w-0", 2)
    assert "_keep" in psutil.Process(run.pid("w-0")).parent().cmdline()
    run.stop()


@pytest.fixture
def child_of_a_frozen_server(run):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as door:
        door.bind(path := str(run.temp / "forks"))
        door.listen()
        order = child.Order([b"sh", b"-c", b"echo $WORD; exit 7"], None, {"WORD": "fresh"})
        yield lambda: child.Child(order, Heartbeat.create(), path)


def test_a_frozen_fork_server_is_given_up_on(child_of_a_frozen_server, monkeypatch):
    monkeypatch.setattr(child, "FORK_SECONDS", 0.2)
    process = child_of_a_frozen_server()
    assert process.pid is None and wait_for(process.poll) == 7
    with process.output:
        assert process.output.read(99) == b"fresh\n"


def test_a_process_that_is_ended_before_it_is_forked_never_starts(child_of_a_frozen_server):
    process = child_of_a_frozen_server()
    process.send_signal(signal.SIGINT)
    assert (process.poll(), process.pid, process.line) == (-signal.SIGINT, None, None)
    process.bury()


def test_a_launch_that_is_refused_leaves_no_fork_server(tmp_path):
    before = set(psutil.Process().children())
    with pytest.raises(UsageError, match="no environment"):
        train.launch_with(["-m", "child", "-e", "Nothing-v0", "-l", str(tmp_path)], since=0)
    assert set(psutil.Process().children()) <= before
