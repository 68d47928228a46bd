"""The fork server imports TensorFlow once, and workers start as its forks.

That saves each of them the import, and they share its memory. It has run no graph and started no
thread, so forking is safe. A fork imports the trainer and the user's code anew, so a restarted
worker has the user's edits. If anything here fails, keepers start fresh processes instead.
"""

import contextlib
import ctypes
import gc
import importlib
import os
import resource
import runpy
import select
import signal
import socket
import sys
import threading
from pathlib import Path

import msgspec
import psutil

from a3c_trainer.supervisor import processes
from a3c_trainer.supervisor.child import MAX_ORDER_BYTES, Order
from a3c_trainer.system import heartbeat, machine, tensorflow_setup

LIBRARIES = ("gymnasium", "ale_py", "cv2", "zmq")


def main(arguments: list[str]) -> int:
    """Serves on the socket that it was handed, from a first byte of input to the last."""
    listener = socket.socket(fileno=int(arguments[0]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # As a keeper does.
    preload()
    if psutil.Process().num_threads() > 1:  # A fork would lack them, and might hold their locks.
        return 1
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    os.read(0, 1)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        line = listener.accept()[0]
        if os.fork() == 0:
            listener.close()
            _start_and_watch(line)
        line.close()
    return 0


def preload(quietly: bool = False) -> None:
    """Import what forks will share, and start no thread."""
    machine.limit_blas_threads()
    tensorflow_setup.load(quietly, threads=None)
    for library in LIBRARIES:
        importlib.import_module(library)
    _register_kernels()
    gc.freeze()  # A collection would write to every object, and so copy the shared pages.


def _register_kernels() -> None:
    """TensorFlow's first operation adds XLA's kernels to its table, and then rewrites all of that.

    In a fork, this copies 35 MB. An operation here would start threads, so we call that part alone.
    """
    tf = tensorflow_setup.tf
    with contextlib.suppress(OSError, AttributeError, ImportError):  # Neither name is public.
        library = ctypes.CDLL(f"{tf.sysconfig.get_lib()}/libtensorflow_cc.so.2")
        library._ZN10tensorflow13XlaOpRegistry26RegisterCompilationKernelsEv()
        kernels = importlib.import_module("tensorflow.python.framework.kernels")
        kernels.get_registered_kernels_for_op("NoOp")


def _start_and_watch(line: socket.socket) -> None:
    """Only a parent learns how a process ends. So fork again, and be the keeper's eyes."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    text, descriptors, *_ = socket.recv_fds(line, MAX_ORDER_BYTES, 3)
    order = msgspec.json.decode(text, type=Order)
    processes.adopt_orphans()
    if (pid := os.fork()) == 0:
        line.close()
        _become(order, *descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
    with contextlib.suppress(OSError):
        line.send(b"%d" % pid)

    def end_with_keeper() -> None:
        with contextlib.suppress(OSError):
            line.recv(1)
        os.kill(pid, signal.SIGKILL)

    threading.Thread(target=end_with_keeper, daemon=True).start()
    while (ended := os.wait())[0] != pid:
        pass
    processes.kill_descendants(pid)
    with contextlib.suppress(OSError):
        line.send(b"%d" % os.waitstatus_to_exitcode(ended[1]))
    os._exit(0)


def _become(order: Order, given: int, output: int, beats: int) -> None:
    processes.signal_when_parent_dies(signal.SIGKILL)
    os.setsid()
    for source, target in ((given, 0), (output, 1), (output, 2)):
        os.dup2(source, target)
    os.close(given)
    os.close(output)
    os.environ.update({**order.variables, heartbeat.VARIABLE: str(beats)})
    if order.working_dir:
        os.chdir(order.working_dir)
    _retitle(order.command)
    for name in [name for name in sys.modules if name.partition(".")[0] == "a3c_trainer"]:
        del sys.modules[name]
    sys.argv = list(map(os.fsdecode, order.command[2:]))  # After "python -P".
    runpy.run_path(sys.argv[0], run_name="__main__")


def _retitle(command: list[bytes]) -> None:
    """Show `command` in `ps`. The server's own command line is padded to leave room for it."""
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[45:47])
    if start:  # Some sandboxes do not tell.
        room = end - start
        ctypes.memmove(start, b"\0".join(command)[: room - 1].ljust(room, b"\0"), room)
