"""Whatever bytes come from the network, the outcome is a result or a RemoteError."""

import asyncio
import contextlib
import json
import os
import socket
import struct
import time
import urllib.parse
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.environments.vnc import games, rewarder, rfb, stamps
from a3c_trainer.environments.vnc.rewarder_client import Episode
from a3c_trainer.environments.vnc.stamps import Lags
from a3c_trainer.environments.vnc.vnc_client import VncClient
from a3c_trainer.environments.vnc.vnc_server import VncServer
from a3c_trainer.errors import RemoteError, UsageError
from a3c_trainer.logdir import passwords
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings import addresses
from tests.support.remotes import describe, message, reward

GREETING = b"RFB 003.008\n\1\1\0\0\0\0" + struct.pack(">HH16xI", 8, 6, 0)
PORTS = st.integers(1, 65535)
REMOTES = st.builds(
    addresses.Remote, st.from_regex(r"[a-z0-9][a-z.-]{0,9}", fullmatch=True), PORTS, PORTS
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


@given(st.lists(REMOTES, min_size=1, max_size=4, unique=True), st.text(min_size=1), st.booleans())
def test_remotes_read_back_with_the_scheme_once_or_repeated(remotes, password, is_repeated):
    text = ",".join(map(str, remotes))
    if not is_repeated:
        text = text.replace(",vnc://", ",")
    found = addresses.remotes_in(f"{text}?password={urllib.parse.quote(password)}")
    others = None if is_repeated else password
    assert list(found.items()) == [*((r, others) for r in remotes[:-1]), (remotes[-1], password)]


@given(st.text("vnc:/+,?=h159", max_size=20), st.sampled_from(["", "vnc://", "vnc://h:1+2"]))
def test_no_error_about_remotes_shows_the_password(text, start):
    try:
        addresses.remotes_in(f"{start}{text}?password=swordfish")
    except UsageError as error:
        assert "remotes" in str(error) and "swordfish" not in str(error)


@given(st.text(max_size=12))
def test_any_text_is_keys_or_an_error(text):
    with contextlib.suppress(UsageError):
        assert len(games.press_of(text).keys) <= len(text.split())
    assert games.press_of("left x click:3,4") == (frozenset({0xFF51, 0x78}), (3, 4))


def client_after(data):
    """A client that has read all of `data`, or the error that it raised."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(data)
        theirs.shutdown(socket.SHUT_WR)
        client = None
        with pytest.raises(RemoteError) as ending:
            client = VncClient(ours, "", ())
            while True:
                client.receive(time.monotonic() + 5)
    return client, str(ending.value)


def update(x, y, width, height, encoding, payload):
    return struct.pack(">BxH4Hi", 0, 1, x, y, width, height, encoding) + payload


SIDES = st.integers(0, 9)
UPDATES = st.builds(
    update, SIDES, SIDES, SIDES, SIDES, st.sampled_from([0, 7, 7, 7, -239, 16]), st.binary()
)


@given(st.integers(0, len(GREETING)), st.lists(UPDATES | st.binary(max_size=12), max_size=3))
def test_the_vnc_client_survives_any_bytes(cut, parts):
    for start in (GREETING, GREETING[:cut]):
        assert client_after(start + b"".join(parts))[1].startswith("it")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"HTTP/1.1 400 Bad", "does not speak VNC"),
        (GREETING[:-24] + struct.pack(">HH16xI", 5000, 6, 0), "the limit is 4096"),
        (GREETING + struct.pack(">B3xI", 3, 2**31), "the limit is 1 MiB"),
        (GREETING + update(1, 0, 8, 6, 0, bytes(192)), "outside its desktop"),
        (
            GREETING + update(0, 0, 8, 6, 7, b"\0\x7f" + zlib.compress(bytes(9**5)).ljust(127)),
            "fit",
        ),
        (GREETING + update(0, 0, 8, 6, 7, b"\x90\3abc"), "bad JPEG"),
        (GREETING + update(0, 0, 1, 1, 7, b"\x40\1\0rgb\5"), "not in its palette"),
    ],
)
def test_the_vnc_client_names_what_is_wrong(data, cause):
    assert cause in client_after(data)[1]


class Wire:
    """Stands in for both ends of a stream, and logs in with the right password."""

    def __init__(self, reader, data):
        self.reader, self.data, self.is_closed = reader, data, False

    def write(self, data):
        if len(data) == 16 and self.data is not None:
            self.reader.feed_data(rfb.encrypted(data, rfb.des_key("pw")) + b"\1" + self.data)
            self.reader.feed_eof()
            self.data = None

    async def drain(self):
        pass

    def close(self):
        self.is_closed = True


COMMANDS = st.one_of(
    st.binary(min_size=16, max_size=16).map(lambda wanted: bytes(4) + wanted),
    st.tuples(*[st.integers(0, 65535)] * 3, *[st.integers(0, 40)] * 3).map(
        lambda fields: bytes(4) + rfb.PIXEL_FORMAT.pack(16, 16, 1, 1, *fields)
    ),
    st.tuples(st.booleans(), *[SIDES] * 4).map(lambda fields: struct.pack(">B?4H", 3, *fields)),
    st.builds(lambda kind, rest: bytes([kind]) + rest, st.integers(0, 7), st.binary(max_size=9)),
)


@given(st.lists(COMMANDS, max_size=5))
def test_the_vnc_server_survives_any_bytes(parts):
    async def attend():
        server = VncServer("title", np.ones((6, 8, 4), np.uint8), "pw", lambda key: None)
        reader = asyncio.StreamReader()
        reader.feed_data(b"RFB 003.008\n\2")
        wire = Wire(reader, b"".join(parts))
        await server.attend(reader, wire)
        assert wire.data is None and wire.is_closed and not server.held_keys

    asyncio.run(attend())


@given(st.sampled_from([reward(1, 2.0), describe(1, "running")]), st.data())
def test_a_rewarder_message_with_any_one_value_is_sound_or_refused(text, data):
    envelope = json.loads(text)
    parent = data.draw(st.sampled_from([envelope, envelope["headers"], envelope["body"]]))
    parent[data.draw(st.sampled_from(sorted(parent)))] = data.draw(JSON)
    with contextlib.suppress(RemoteError):
        episode = Episode(0).after(rewarder.parse(json.dumps(envelope)))
        assert abs(episode.reward) <= 1e15 and episode.is_over in (True, False)


@given(st.text(max_size=30) | st.binary(max_size=5) | st.just("[" * 10**5))
def test_any_other_frame_is_refused(frame):
    with pytest.raises(RemoteError, match="rewarder"):
        rewarder.parse(frame)
    assert not isinstance(frame, str) or rewarder.password_in(frame) is None


def test_the_authorization_header_is_universes():
    assert rewarder.authorization("openai") == "Basic b3BlbmFpOg=="
    assert rewarder.password_in("Basic b3BlbmFpOg==") == b"openai"
    assert (
        rewarder.parse(message("v0.env.reset", {"env_id": "x", "fps": 5}, episode_id=3)).episode
        == 3
    )


@given(st.lists(st.tuples(st.lists(st.integers(-5, 5)), st.booleans()), min_size=1))
def test_each_episode_gets_its_own_rewards_once(script):
    """Whether it ends with done or by the next one's start, and with repeats and late messages."""
    newest, episodes = Episode(-1), []
    for number, (amounts, says_done) in enumerate(script, 1):
        frames = [describe(number, "resetting"), describe(number, "running")]
        for amount in amounts:
            frames += [reward(number, amount), describe(number, "running"), reward(number - 1, 99)]
        for frame in [*frames, *[reward(number, 0.5, done=True)] * 2 * says_done]:
            newest = newest.after(rewarder.parse(frame))
        episodes.append(newest)
    assert [e.reward for e in episodes] == [sum(amounts) + done / 2 for amounts, done in script]
    assert [e.is_over for e in episodes] == [True] * (len(script) - 1) + [script[-1][1]]


def test_stamps_have_universes_layout():
    screen = np.zeros((9, 12, 4), np.uint8)
    assert stamps.find(screen) is None
    stamps.draw(screen, 3, 5, stamps.Stamp(0x010203040506, 0x0A0B0C0D0E0F))
    assert screen[5, 3:9, :3].tobytes().hex() == "1234567890ab0102030405060a0b0c0d0e0f"
    assert screen[6, 3:5, :3].tobytes().hex() == "234567890abc"
    assert stamps.read(screen, *stamps.find(screen)) == (0x010203040506, 0x0A0B0C0D0E0F)


def test_lags_in_a_case_worked_by_hand(monkeypatch):
    """The remote's clock is 100 s ahead. A key takes 20 ms, a frame 30, and the agent 5."""
    now, offset, lags = 1000.0, (99.999, 100.001), Lags()
    for clock in ("time", "monotonic"):
        monkeypatch.setattr(time, clock, lambda: now)
    lags.on_frame(stamps.Stamp(1_099_970, 0), offset)
    assert lags.should_probe() and not lags.should_probe()
    now = 1000.1
    found = lags.on_frame(stamps.Stamp(1_100_070, 1_100_020), offset)
    now = 1000.105
    assert found | lags.on_action() == pytest.approx(
        {
            "clock_skew_lb": -100.001,
            "clock_skew_ub": -99.999,
            "observation_lag_lb": 0.029,
            "observation_lag_ub": 0.031,
            "action_lag_lb": 0.019,
            "action_lag_ub": 0.022,
            "reaction_time": 0.058,
        }
    )


@pytest.mark.parametrize("flag", ["", "-r", "-r=", "--remotes="])
def test_a_password_leaves_the_flags_and_outlasts_the_variable(flag, monkeypatch, tmp_path):
    run, ours, other = RunDir(tmp_path), *addresses.remotes_in("vnc://h:1+2,h:3+4")
    monkeypatch.setattr(os, "environ", {"A3C_VNC_PASSWORD": "B"})
    assert passwords.take_from_flags([f"{flag}{ours}?password=A"]) == [f"{flag}{ours}"]
    for environ in (os.environ, {"A3C_VNC_PASSWORD": "B"}, {}):
        monkeypatch.setattr(os, "environ", environ)
        passwords.save(run, f"{ours},{other}")
        assert (passwords.of(ours), passwords.of(other)) == ("A", "B")
    monkeypatch.undo()
