"""Servers for the tests of remotes: ours, TigerVNC, and a rewarder that says what it is told."""

import contextlib
import json
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve as serve_websocket

from a3c_trainer.settings import addresses
from tests.support.harness import wait_for

DOTS = "arcade:gym-core.Dots-v0"


def serve(run, env_id=DOTS, *flags, password=None, ports=(0, 0)):
    """`a3c serve`. Returns its process and its address."""
    shutil.copy(Path(__file__).with_name("arcade.py"), run.home)
    command = [sys.executable, "-m", "a3c_trainer", "serve", env_id, *flags]
    command += ["--vnc-port", ports[0], "--rewarder-port", ports[1]]
    if "Dots" in env_id:
        command += ["--env-kwargs", json.dumps({"control": str(run.control)})]
    before = len(run.output())
    process = run.spawn(command, env={**run.env, "A3C_VNC_PASSWORD": password or ""})

    def address():
        assert process.poll() is None, run.output()
        return re.search(r"--remotes (\S+)\n", run.output()[before:])

    [remote] = addresses.remotes_in(wait_for(address)[1])
    return process, remote


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def tigervnc(run, width, height):
    """A desktop with the password "secret". Returns its port and its display."""
    port, password_file = free_port(), run.home / "passwd"
    made = subprocess.run(["tigervncpasswd", "-f"], input=b"secret\n", capture_output=True)
    password_file.write_bytes(made.stdout)
    command = ["Xtigervnc", "-displayfd", 1, "-geometry", f"{width}x{height}", "-depth", 24]
    command += ["-localhost", "-rfbport", port, "-SecurityTypes", "VncAuth"]
    server = run.spawn([*command, "-PasswordFile", password_file], stdout=subprocess.PIPE)
    return port, f":{int(server.stdout.readline())}"


def message(method, body=None, **headers):
    headers = {"message_id": 0, "sent_at": time.time(), **headers}
    return json.dumps({"method": method, "headers": headers, "body": body or {}})


def describe(episode, state):
    body = {"env_id": None, "env_state": state, "fps": 60}
    return message("v0.env.describe", body, episode_id=str(episode))


def reward(episode, amount, done=False):
    body = {"reward": amount, "done": done, "info": {}}
    return message("v0.env.reward", body, episode_id=str(episode))


@contextlib.contextmanager
def scripted_rewarder(after_reset, clock=0.0):
    """Answers pings by a clock that is `clock` ahead, and a reset with these frames.

    Yields its port, and the resets that it has had.
    """
    resets = []

    def attend(connection):
        with contextlib.suppress(ConnectionClosed):
            for request in map(json.loads, connection):
                parent = {"parent_message_id": request["headers"]["message_id"]}
                if request["method"] == "v0.control.ping":
                    now = time.time() + clock
                    connection.send(message("v0.reply.control.ping", sent_at=now, **parent))
                else:
                    resets.append(request["body"])
                    connection.send(message("v0.reply.env.reset", episode_id="1", **parent))
                    for frame in after_reset:
                        connection.send(frame)

    with serve_websocket(attend, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.socket.getsockname()[1], resets
