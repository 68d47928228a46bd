"""Where the gate listens, and whom it lets in."""

import socket

import pytest
import zmq

from a3c_trainer.logdir import joinkey
from a3c_trainer.logdir.joinkey import JoinKey
from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.multihost import gate, greeting, listening
from a3c_trainer.supervisor.link import Link
from a3c_trainer.system import imports
from tests.support.made import settings_of


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "node1"])
def test_a_name_that_leads_to_loopback_gets_a_warning(monkeypatch, capsys, host):
    listener = listening.addresses.listener
    resolving = lambda name, port: listener({"node1": "127.0.1.1"}.get(name, name), port)  # noqa: E731
    monkeypatch.setattr(listening.addresses, "listener", resolving)
    listening.address_for(settings_of(listen=f"{host}:0").run)
    assert ("node1 leads to 127.0.1.1" in capsys.readouterr().out) == (host == "node1")


def test_a_ray_head_on_localhost_gets_a_warning(monkeypatch, capsys):
    monkeypatch.setattr(imports, "require_extra", lambda *_: None)
    with socket.create_server(("127.0.0.1", 0)) as head:
        address = f"localhost:{head.getsockname()[1]}"
        listening.address_for(settings_of(mode="ray", ray_address=address).run)
    assert "no other machine can reach it" in capsys.readouterr().out


def test_without_its_authenticator_the_gate_lets_nobody_in(tmp_path):
    run = RunDir(tmp_path)
    address = listening.address_for(settings_of(listen="127.0.0.1:0").run)
    run.write_settings(settings_of(listen=address))
    joinkey.ensure(run)
    ours, theirs = socket.socketpair()
    opened = gate.Gate(run, Launch("", 0, str(tmp_path), 0.0, 0.0, ".", 0), Link(ours))
    opened._doorman.stop()
    replies = []
    opened._reply = lambda *reply: replies.append(reply)

    stranger = zmq.Context.instance().socket(zmq.DEALER)
    JoinKey.read(run.join_key)._replace(guest_secret=zmq.curve_keypair()[1].decode()).unlock(
        stranger
    )
    ended = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
    monitor = stranger.get_monitor_socket(ended)
    stranger.connect(f"tcp://{address}")
    stranger.send_multipart(greeting.encode({"kind": "knock"}))
    assert monitor.poll(60_000)
    if opened._outside.poll(2000):  # This build of ZeroMQ lets it through.
        opened._from_outside(*opened._outside.recv_multipart(copy=False))
    assert not replies
    stranger.disable_monitor()  # An event with no reader would block every socket of this process.
    for each in (monitor, stranger, opened._outside):
        each.close(0)
    theirs.close()
