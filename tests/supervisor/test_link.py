import json
import socket

from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.supervisor.link import Link


@given(st.lists(st.text()), st.integers(1, 50), st.binary())
def test_a_link_delivers_messages_however_they_are_cut_and_closes_on_noise(texts, cut, noise):
    ours, theirs = socket.socketpair()
    link, received = Link(ours), []
    data = b"".join(json.dumps({"kind": text}).encode() + b"\n" for text in texts)
    for start in range(0, len(data), cut):
        theirs.sendall(data[start : start + cut])
        received += link.receive()
    assert [message["kind"] for message in received] == texts and not link.closed
    theirs.sendall(noise + b"\n")
    assert link.receive() == [] and link.closed
    link.close()
    theirs.close()
