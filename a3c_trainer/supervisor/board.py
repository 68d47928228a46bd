"""The `tb` process: TensorBoard on the log directory, on loopback."""

import os
import signal
import socket
import sys
import time

from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.supervisor import processes
from a3c_trainer.supervisor.link import Link
from a3c_trainer.system.heartbeat import Heartbeat


def serve(run: RunDir) -> int:
    processes.signal_when_parent_dies(signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    heartbeat, launch = Heartbeat.inherited(), run.read_launch()
    assert heartbeat and launch
    # TensorBoard imports TensorFlow if it can, which costs seconds and a worker's memory.
    sys.modules["tensorflow"] = None  # type: ignore[assignment]
    from tensorboard import program

    os.chdir(run.path)  # So that no character of the path means anything to TensorBoard.
    board = program.TensorBoard()
    port = _free_port(run.read_settings().run.tensorboard_port)
    board.configure([""], logdir=".", host="127.0.0.1", port=port, reload_interval=5)
    url = board.launch()
    print(f"TensorBoard is at {url}")
    supervisor = Link.connect(launch.supervisor_socket)
    supervisor.send("tensorboard", url=url)
    heartbeat.worked()
    while True:
        heartbeat.tick()
        time.sleep(0.25)


def _free_port(wanted: int) -> int:
    """Found by binding. TensorBoard's own check would connect to whoever has the port."""
    try:
        socket.create_server(("127.0.0.1", wanted)).close()
    except OSError:
        print(f"port {wanted} is taken, so another is used")
        return 0
    return wanted
