"""The parameter server on a thread, and what tests send to it."""

import threading
import time

import numpy as np
import zmq

from a3c_trainer.logdir import checkpoint
from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.ps import messages
from a3c_trainer.ps.client import Client
from a3c_trainer.ps.server import Server
from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.trajectory import Episode, Rollout
from a3c_trainer.system.heartbeat import Heartbeat
from tests.support.made import settings_of, trajectory_of

ONES = np.ones(6, np.float32)


class Rig:
    def __init__(self, path, sockets):
        self.run = RunDir(path)
        self.launch = Launch("this run", 0, sockets, time.monotonic(), 0.0, ".", 0)
        self.notices, self.sockets, self.error, self._thread = [], [], None, None
        self.report = {}

    def start(self, cpus=8, **options):
        self.stop()
        self.run.write_settings(settings_of(**options))
        self._stopping = threading.Event()
        server = Server(self.run, self.launch, Heartbeat.create(), self._tell, cpus)
        self._thread = threading.Thread(target=self._serve, args=[server], daemon=True)
        self._thread.start()

    def _serve(self, server):
        try:
            server.serve(self._stopping.is_set)
        except Exception as error:
            self.error = error

    def _tell(self, kind, **fields):
        if kind == "notice":
            self.notices.append(fields["text"])
        else:
            self.report = fields["report"]

    def stop(self):
        if self._thread:
            self._stopping.set()
            self._thread.join()

    def saved(self):
        self.stop()
        return checkpoint.load_newest(self.run, print)

    def client(self, name="w-0", initial=ONES, run_id="this run", address=None):
        def server_is_up():
            assert self.error is None

        client = Client(address or self.launch.server_address, run_id, name, server_is_up)
        self.sockets.append(client)
        client.join([initial], Layout(vector=2))
        return client

    def socket(self, kind):
        self.sockets.append(zmq.Context.instance().socket(kind))
        self.sockets[-1].setsockopt(zmq.LINGER, 0)
        return self.sockets[-1]

    def raw_worker(self):
        """A socket that has joined, and a valid push for it to send."""
        socket = self.socket(zmq.DEALER)
        socket.connect(self.launch.server_address)
        me = {"run": "this run", "name": "w-9", "token": "t", "serial": 1}
        join = {**me, "kind": "join", "shapes": {"weights": [[6]], "observation": [2]}}
        socket.send_multipart(messages.encode(join, {"flat": ONES}))
        epoch = messages.decode(socket.recv_multipart())[0]["epoch"]
        push = {**me, "kind": "push", "epoch": epoch, "version": 0, "steps": 1}
        push["dropped_steps"] = 0
        return socket, join, {**push, "episodes": [], "scalars": {}, "warnings": []}


def ask(socket, push):
    """Every reply up to that of a pull, by when all earlier messages have been handled."""
    socket.send_multipart(messages.encode({**push, "kind": "pull", "serial": -7}))
    replies = []
    while not replies or replies[-1]["serial"] != -7:
        assert socket.poll(60_000)
        replies.append(messages.decode(socket.recv_multipart())[0])
    return replies


def rollout(*scores):
    """Ten steps."""
    trajectory = trajectory_of(np.ones((11, 1, 2), np.float32))
    return Rollout(trajectory, 0, episodes(*scores))


def episodes(*scores):
    """So long that twenty make a score."""
    return [Episode(score, 2000, 1.0, {}, number) for number, score in enumerate(scores)]


def push_with(client, gradient, fresh, scalars=None):
    client.count(fresh)
    client.push(gradient, scalars or {})
