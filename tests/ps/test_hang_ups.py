"""ZeroMQ aborts the process if it discards a message that is half read, so it must discard none."""

import contextlib
import time

import numpy as np
import pytest
import zmq

from a3c_trainer.logdir.joinkey import JoinKey
from a3c_trainer.multihost import greeting
from a3c_trainer.multihost.uplink import Uplink
from a3c_trainer.ps import messages
from a3c_trainer.ps.client import Client


@pytest.fixture
def peer():
    with zmq.Context() as context, context.socket(zmq.ROUTER) as socket:
        yield socket


def answer_and_hang_up(peer, answer):
    sender, *frames = peer.recv_multipart()
    peer.send_multipart([sender, *answer(frames)])
    peer.close()
    peer.context.term()  # It waits for the answer to leave.
    time.sleep(0.2)  # For the other end to notice.


def test_a_worker_reads_the_last_reply_of_a_server_that_has_gone(peer):
    port, deadline = peer.bind_to_random_port("tcp://127.0.0.1"), time.monotonic() + 20

    def answer(frames):
        reply = messages.Reply("trajectory", serial=messages.decode(frames)[0]["serial"])
        return messages.encode(reply, {"rewards": np.ones(3, np.float32)})

    def while_it_waits():
        assert time.monotonic() < deadline, "the reply was lost"
        if not peer.closed and peer.poll(0):
            answer_and_hang_up(peer, answer)

    client = Client(f"tcp://127.0.0.1:{port}", "run", "learner", while_it_waits)
    with contextlib.closing(client):
        assert client.fetch()["rewards"].tolist() == [1, 1, 1]


def test_a_host_reads_the_last_reply_of_a_gate_that_has_gone(peer, monkeypatch):
    monkeypatch.setattr(zmq.Context, "instance", zmq.Context)  # An uplink ends its context.
    (public, secret), (_, guest_secret) = zmq.curve_keypair(), zmq.curve_keypair()
    peer.curve_secretkey, peer.curve_server = secret, True
    port = peer.bind_to_random_port("tcp://127.0.0.1")
    key = JoinKey(public.decode(), guest_secret.decode())
    with contextlib.closing(Uplink(f"127.0.0.1:{port}", key)) as uplink:
        while not peer.poll(100):
            uplink.send("report")
        answer_and_hang_up(peer, lambda _: greeting.encode({"ended": True}))
        assert uplink.receive(5) == {"ended": True}
