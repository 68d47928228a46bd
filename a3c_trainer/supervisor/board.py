"""The `tb` process: TensorBoard on the log directory, on loopback."""

import os
import socket
import sys
import time
from typing import NoReturn

import psutil

from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.supervisor import processes
from a3c_trainer.supervisor.link import Link
from a3c_trainer.system.heartbeat import Heartbeat


def serve(run: RunDir, launch: Launch, heartbeat: Heartbeat) -> NoReturn:
    # TensorBoard imports TensorFlow if it can, which costs seconds and a worker's memory.
    sys.modules["tensorflow"] = None  # type: ignore[assignment]
    from tensorboard import program

    os.chdir(run.path)  # So that no character of the path means anything to TensorBoard.
    board = program.TensorBoard()
    port = _free_port(run.read_settings().run.tensorboard_port)
    board.configure([""], logdir=".", host="127.0.0.1", port=port, reload_interval=5)
    url = board.launch()
    print(f"TensorBoard is at {url}")
    Link.connect(launch.supervisor_socket).send("tensorboard", url=url)
    data_servers = [processes.identify(child.pid) for child in psutil.Process().children()]
    while all(map(processes.find, data_servers)):
        heartbeat.worked()
        time.sleep(0.25)
    raise ChildProcessError("TensorBoard's data server has died")


def _free_port(wanted: int) -> int:
    """Found by binding. TensorBoard's own check would connect to whoever has the port."""
    try:
        socket.create_server(("127.0.0.1", wanted)).close()
    except OSError:
        print(f"port {wanted} is taken, so another is used")
        return 0
    return wanted
