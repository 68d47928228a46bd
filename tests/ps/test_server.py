"""The parameter server on a thread, with real sockets."""

import itertools
import json
import select
import socket
import tempfile
import threading

import numpy as np
import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from a3c_trainer.errors import RunError
from a3c_trainer.logdir import checkpoint
from a3c_trainer.ps import messages, waiting
from a3c_trainer.ps.server import MAX_NON_FINITE, Server
from a3c_trainer.ps.shared import Shared
from a3c_trainer.ps.store import Store
from tests.support.harness import wait_for
from tests.support.rig import ONES, Rig, ask, push_with, rollout

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=8), inner, max_size=4)
    ),
    max_leaves=8,
)


@pytest.fixture
def rig(tmp_path):
    with tempfile.TemporaryDirectory(dir="/tmp") as sockets:
        rig = Rig(tmp_path, sockets)
        rig.start()
        yield rig
        rig.stop()
        for opened in rig.sockets:
            opened.close()


@pytest.mark.parametrize("fault", [None, "create", "open"])
def test_two_workers_taking_turns_share_one_ordinary_adam(rig, monkeypatch, fault):
    if fault:  # Then the arrays go through the socket.
        monkeypatch.setattr(Shared, fault, lambda *_: None)
    constant = {"warmup_updates": 0, "halving_updates": None}
    rig.start(learning_rate=0.1, adam_beta1=0.9, adam_beta2=0.99, adam_epsilon=0.01, **constant)
    workers = [rig.client("w-0"), rig.client("w-1", initial=5 * ONES)]  # The first offer wins.
    weights, first, second = np.ones(6), 0, 0
    for t, gradient in enumerate(np.random.default_rng(0).normal(size=(10, 6)), start=1):
        workers[t % 2].pull()
        workers[t % 2].push(gradient.astype(np.float32), {})
        first, second = 0.9 * first + 0.1 * gradient, 0.99 * second + 0.01 * gradient**2
        weights -= 0.1 * first / (1 - 0.9**t) / (np.sqrt(second / (1 - 0.99**t)) + 0.01)
        np.testing.assert_allclose(workers[t % 2].pull().flat, weights, rtol=1e-5)


def test_only_the_first_answer_to_a_pull_sends_a_worker_to_the_shelf(rig):
    worker, _, push = rig.raw_worker()
    worker.send_multipart(messages.encode(push, {"gradient": ONES}))
    for is_first in (True, False):
        pull = {**push, "kind": "pull", "serial": 5, "can_read_shared": True}
        worker.send_multipart(messages.encode(pull))
        reply, arrays = messages.decode(worker.recv_multipart())
        assert (reply["slot"] is not None) == is_first == ("params/flat" not in arrays)


def test_a_second_push_does_not_overwrite_one_that_is_unread(rig, monkeypatch):
    both_sent, take = threading.Event(), Server._take
    monkeypatch.setattr(Server, "_take", lambda *given: both_sent.wait() and take(*given))
    rig.start(adam_beta1=0.5)
    worker = rig.client()
    worker.pull()
    for gradient in (8 * ONES, 2 * ONES):
        worker.push(gradient, {})
    both_sent.set()
    worker.count(rollout())
    worker.send({})
    worker.pull()
    assert rig.saved().arrays["adam/first_moment"].tolist() == [8 / 4 + 2 / 2] * 6


def test_a_push_counts_for_as_many_gradients_as_it_sums(rig, monkeypatch):
    monkeypatch.setattr(Store, "gradients_per_update", 4)
    rig.start(adam_beta1=0)
    worker, _, push = rig.raw_worker()
    for serial, count, value in ((1, 1, 1), (2, 3, 5)):
        header = {**push, "serial": serial, "gradients": count}
        worker.send_multipart(messages.encode(header, {"gradient": value * ONES}))
    assert ask(worker, push)[-1]["version"] == 1
    assert rig.saved().arrays["adam/first_moment"].tolist() == [(1 + 3 * 5) / 4] * 6


def test_workers_take_turns_at_a_cpu_and_a_dead_one_holds_nobody_up(rig, monkeypatch):
    monkeypatch.setattr(waiting, "TURN_SECONDS", 1e6)
    rig.start(cpus=1)
    first, dead = rig.client("w-0"), rig.client("w-1")
    second, _, push = rig.raw_worker()
    first.pull()
    second.send_multipart(messages.encode({**push, "kind": "pull", "serial": 5}))
    second.send_multipart([b"refused at once, so the pull before it has been seen"])
    assert messages.decode(second.recv_multipart())[0]["kind"] == "refused"
    first.push(ONES, {})
    assert messages.decode(second.recv_multipart())[0]["version"] == 1  # It has the first's update.

    monkeypatch.setattr(waiting, "TURN_SECONDS", 0.1)
    second.send_multipart(messages.encode(push, {"gradient": ONES}))
    dead.pull()
    assert first.pull().version == 2


def test_another_runs_worker_and_another_model_are_refused(rig):
    rig.client()
    with pytest.raises(RunError, match="another run"):
        rig.client(run_id="an older run")
    with pytest.raises(RunError, match="does not fit"):
        rig.client("w-1", initial=ONES.reshape(2, 3))


def test_a_large_model_goes_direct_whatever_the_proxy_variables_say(rig, monkeypatch):
    # On 127.0.0.1, a client of another test may still be calling the port that it gets.
    with socket.create_server(("127.0.0.77", 0)) as proxy:
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.77:{proxy.getsockname()[1]}")
        client = rig.client(initial=np.zeros(3_000_000, np.float32))
        client.push(np.ones(3_000_000, np.float32), {})
        assert (client.pull().flat < 0).all()
        assert not select.select([proxy], [], [], 0)[0]


def test_lost_replies_and_doubled_requests_apply_nothing_twice(rig):
    front, back = rig.socket(zmq.ROUTER), rig.socket(zmq.DEALER)
    front.bind(address := f"{rig.launch.server_address}-relay")
    back.connect(rig.launch.server_address)
    done = threading.Event()

    def relay():
        replies = 0
        while not done.is_set():
            if front.poll(5):
                worker, *frames = front.recv_multipart()
                back.send_multipart(frames)
                back.send_multipart(frames)
            if back.poll(5):
                frames, replies = back.recv_multipart(), replies + 1
                if replies % 5 > 2:
                    front.send_multipart([worker, *frames])

    (thread := threading.Thread(target=relay, daemon=True)).start()
    client = rig.client(address=address)
    for version in range(1, 5):
        push_with(client, ONES, rollout())
        assert client.pull().version == version
    done.set()
    thread.join()
    assert rig.saved().state["steps"] == 40


def test_a_gradient_for_an_earlier_server_or_far_older_weights_is_dropped(rig):
    sleeper, busy = rig.client("w-0"), rig.client("w-1")
    push_with(busy, ONES, rollout())
    assert busy.pull().version == 1
    rig.start(max_staleness=2, staleness=None)
    assert busy.pull().version == 1
    wait_for(lambda: sleeper._socket.poll(10, zmq.POLLOUT))
    sleeper.push(ONES, {})
    assert sleeper.pull().version == 1
    for _ in range(3):
        busy.push(ONES, {})
        busy.pull()
    sleeper.push(ONES, {})
    assert sleeper.pull().version == 4


@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e38])
def test_poison_reaches_nothing_and_ends_the_run_if_it_persists(rig, poison):
    client = rig.client("w-3")
    push_with(client, ONES * poison, rollout(), {"model/entropy": poison})
    assert client.pull().version == 0 and "w-3" in rig.notices[0]
    client.push(ONES, {})
    assert np.isfinite(client.pull().flat).all()
    for _ in range(MAX_NON_FINITE):
        client.pull()
        client.push(ONES * poison, {})
    assert "diverged" in str(wait_for(lambda: rig.error))


def test_a_target_needs_twenty_episodes(rig):
    rig.start(target_score=5)
    client = rig.client()
    push_with(client, ONES, rollout(*[5.0] * 19))
    client.pull()
    push_with(client, ONES, rollout(5.0))
    rig._thread.join()
    state = rig.saved().state
    assert (state["steps"], state["episodes"], state["score"]) == (20, 20, 5)


def test_the_best_checkpoint_needs_a_full_score_and_outlasts_a_resume(rig):
    def best_after(*pushes):
        rig.start()
        client = rig.client()
        for scores in pushes:
            push_with(client, ONES, rollout(*scores))
            client.pull()
        rig.stop()
        return checkpoint.load_named(rig.run, "best").state

    assert best_after([7], [6])["steps"] == 20
    peak = best_after([4] * 20, [5] * 20, [5] * 20, [4] * 20)
    assert (peak["score"], peak["steps"]) == (5, 40)
    assert best_after([4] * 20) == peak
    assert best_after([6] * 20)["score"] == 6


def test_logs_go_on_from_where_they_were_after_a_rollback_and_a_clock_jump(rig):
    client = rig.client()
    for life in range(3):
        client.pull()
        push_with(client, ONES, rollout(life))
        client.pull()
        rig.stop()
        if life == 1:  # As if killed before the save and in mid-write, with the clock far ahead.
            checkpoint.newest_first(rig.run)[0].unlink()
            events = max(rig.run.events.iterdir())
            events = events.rename(events.with_name("events.out.tfevents.9000000000.a3c"))
            for path in (events, rig.run.episodes):
                path.write_bytes(path.read_bytes() + b'{"step": 9')
        rig.start()
    assert [json.loads(line)["step"] for line in rig.run.episodes.open()] == [10, 20, 30]
    curve = EventAccumulator(str(rig.run.events)).Reload().Scalars("global/episode_reward")
    assert [(point.step, point.value) for point in curve] == [(10, 0), (20, 1), (30, 2)]


def test_malformed_messages_are_refused_and_training_goes_on(rig):
    client = rig.client()
    socket, _, push = rig.raw_worker()
    good = {"gradient": ONES, "moments": np.ones((2, 2))}
    header, *arrays = (bytes(frame) for frame in messages.encode(push, good))

    @given(
        st.lists(st.binary(), min_size=1, max_size=4)
        | st.integers(0, len(header) - 1).map(lambda n: [header[:n], *arrays])
        | st.integers(0, 23).map(lambda n: [header, arrays[0][:n], arrays[1]])
        | JSON.map(lambda value: [json.dumps(value).encode()])
        | JSON.map(lambda value: [json.dumps({**push, "arrays": value}).encode(), *arrays])
        | st.sampled_from(
            [
                [header],
                [header, *arrays, b""],
                [b"[" * 100_000],
                [header + b" " * messages.MAX_HEADER_BYTES, *arrays],
                messages.encode(push, {"gradient": ONES.reshape(2, 3)}),
                messages.encode(push, {"gradient": ONES.astype(np.float64)}),
                messages.encode(push, {**good, "moments": np.full((2, 2), np.nan)}),
                messages.encode(push, {**good, "moments": -np.ones((2, 2))}),
                messages.encode({**push, "episodes": [[1e300, 1, 1]]}, good),
                [
                    json.dumps({**json.loads(header), "episodes": [[np.inf, 1, 1]]}).encode(),
                    *arrays,
                ],
            ]
        )
    )
    def is_refused(frames):
        socket.send_multipart(frames)
        refusal, pulled = ask(socket, push)
        assert refusal["kind"] == "refused" and refusal["reason"] and pulled["version"] == 0

    is_refused()
    assert len(rig.notices) < 5  # The user is told, but not flooded.
    client.push(ONES, {})
    assert client.pull().version == 1


def test_no_value_in_any_field_brings_the_server_down(rig):
    socket, join, push = rig.raw_worker()
    serials = itertools.count(2)

    @settings(max_examples=500)
    @given(
        st.sampled_from([join, push]), st.sampled_from(sorted({*join, *push} - {"serial"})), JSON
    )
    def survives(header, name, value):
        header = {**header, "serial": next(serials), name: value}
        socket.send_multipart(messages.encode(header, {"gradient": ONES, "flat": ONES}))
        ask(socket, push)

    survives()
    rig.stop()
    assert rig.error is None


def test_an_oversized_message_costs_its_sender_the_connection(rig, monkeypatch):
    monkeypatch.setattr(messages, "MAX_FRAME_BYTES", 10_000)
    rig.start()
    socket, _, push = rig.raw_worker()
    rig.sockets.append(monitor := socket.get_monitor_socket(zmq.EVENT_DISCONNECTED))
    socket.send_multipart(messages.encode(push, {"gradient": np.ones(10_000, np.float32)}))
    assert monitor.poll(60_000)
    socket.disable_monitor()  # An event with no reader would block every socket of this process.
    assert rig.client().pull().version == 0


def test_a_network_too_large_to_send_is_refused_at_once(rig):
    with pytest.raises(RunError, match="134,217,729 weights"):
        rig.client(initial=np.broadcast_to(np.float32(0), 2**27 + 1))


def test_an_algorithms_state_outlasts_its_process_and_the_server_unless_it_is_not_finite(rig):
    client = rig.client()
    for target in (2 * ONES, np.nan * ONES):
        client.keep({"target": target})
        push_with(client, ONES, rollout())
        client.pull()
    assert (rig.saved().arrays["algorithm/target"] == 2).all()
    rig.start()
    assert (rig.client().state["target"] == 2).all()
    client.pull()
    assert (client.state["target"] == 2).all()  # It goes back to the checkpoint, as the weights do.


def test_steps_count_even_if_no_gradient_comes_of_them(rig):
    client = rig.client()
    client.count(rollout(7.0))
    assert client.has_unsent_counts
    client.send({})
    assert client.pull().version == 0 and not client.has_unsent_counts
    assert (rig.saved().state["steps"], rig.saved().state["scores"]) == (10, [7])


def test_a_worker_whose_gradients_are_all_too_late_is_named_until_one_is_not(rig):
    rig.start(max_staleness=1)
    quick, slow = rig.client("w-0"), rig.client("w-1")

    def push_after(updates):
        slow.pull()
        for _ in range(updates):
            quick.pull()
            quick.push(ONES, {})
        quick.pull()
        push_with(slow, ONES, rollout())

    for _ in range(3):
        push_after(4)
    [warning] = wait_for(lambda: rig.report.get("diagnoses")).values()
    assert warning.startswith("w-1: every gradient is dropped") and "--max-staleness" in warning
    assert rig.report["workers"]["w-1"]["dropped_gradients"] == 3
    push_after(0)
    wait_for(lambda: not rig.report["diagnoses"])
