import contextlib

import zmq

from a3c_trainer.ps.router import Router


def test_a_senders_messages_come_together_and_in_order():
    with contextlib.ExitStack() as closing:
        router = closing.enter_context(contextlib.closing(Router("inproc://router")))
        for name in (b"a", b"b"):
            sender = closing.enter_context(zmq.Context.instance().socket(zmq.DEALER))
            sender.setsockopt(zmq.ROUTING_ID, name)
            sender.connect("inproc://router")
            sender.send(b"push")
            sender.send(b"pull")
        router.wait()
        taken = [router.receive() for _ in range(3)]
    texts = {sender: [frames[0].bytes for frames in each] for sender, each in taken}
    assert texts == {b"a": [b"push", b"pull"], b"b": [b"push", b"pull"], b"": []}
