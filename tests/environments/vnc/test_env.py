"""Our client on our server, and on remotes that fail."""

import json
import signal
import socket
import sys

import arcade
import gymnasium as gym
import numpy as np
import psutil
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect as open_websocket

import a3c_trainer
from a3c_trainer import envs
from a3c_trainer.environments.vnc import games, rfb
from a3c_trainer.environments.vnc.vnc_server import in_format
from a3c_trainer.errors import Refusal, RemoteError, UsageError
from a3c_trainer.settings.groups import Environment
from tests.support.harness import wait_for
from tests.support.remotes import DOTS, describe, free_port, message, scripted_rewarder, serve

WHOLE_SCORE = sum(range(1, arcade.LENGTH + 1))


def play(env, action=0):
    """The steps that are left of an episode."""
    steps = [env.step(action)]
    while not any(steps[-1][2:4]):
        steps.append(env.step(action))
    return steps


def test_pong_in_lock_step_is_the_local_game():
    local = envs.make(Environment("PongDeterministic-v3", colour=True, max_pool=False))
    with a3c_trainer.connect("gym-core.PongDeterministicSync-v3") as remote:
        assert (remote.reset(seed=5)[0] == local.reset(seed=5)[0]).all()
        score = 0
        for action in np.random.default_rng(0).integers(6, size=200):
            (picture, reward, *_), (truth, true_reward, *_) = (
                remote.step(action),
                local.step(action),
            )
            assert (picture == truth).all() and reward == true_reward
            score += reward
        server = psutil.Process(remote.server.process.pid)
        listening = {c.laddr.ip for c in server.net_connections() if c.status == "LISTEN"}
    assert score < 0 and listening == {"127.0.0.1"} and not server.is_running()


@pytest.mark.parametrize("fps", [30, 1000])
def test_in_real_time_every_episode_has_its_whole_score_and_only_its_own_frames(run, fps):
    with a3c_trainer.connect(DOTS, str(serve(run)[1]), fps=fps) as env:
        for seed in (7, None, None):
            assert env.reset(seed=seed)[0][0, 0, 2] == 7
            steps = play(env, action=2)
            assert sum(step[1] for step in steps) == WHOLE_SCORE
            assert steps[-1][2:4] == (True, False)
        if fps == 30:
            wait_for(lambda: env.reset() and any("reaction_time" in s[4] for s in play(env)))


def test_an_agent_that_sleeps_past_the_end_gets_its_reward_and_no_later_frame(run):
    with a3c_trainer.connect(DOTS, str(serve(run)[1]), fps=10) as env:
        first = env.reset()[0]
        session = env._session
        wait_for(lambda: session._rewarder.newest.number > session._episode.number)
        wait_for(lambda: session._refresh() or (session._cropped() != first).any())
        picture, reward, terminated, *_ = env.step(1)
        assert (picture == first).all() and reward == WHOLE_SCORE and terminated


def test_a_time_limit_truncates_and_the_screen_after_it_is_never_seen(run):
    env_id = "arcade:gym-core.ShortDotsSync-v0"
    with a3c_trainer.connect(env_id, str(serve(run, env_id)[1])) as env:
        for _ in range(2):
            assert not env.reset()[0].any()
            steps = play(env, action=1)
            assert [step[0][0, 0].tolist() for step in steps] == [
                [n, 1, 0] for n in (1, 2, 3, 4, 4)
            ]
            assert [step[1] for step in steps] == [1, 2, 3, 4, 5]
            assert steps[-1][2:4] == (False, True)


def test_each_failure_is_named_and_the_next_reset_connects_again(run):
    server, remote = serve(run, password="hunter2")

    def fails(cause, act, kind=RemoteError):
        with pytest.raises(kind, match=cause) as failure:
            while True:
                act()
        assert str(remote) in str(failure.value) and "hunter2" not in str(failure.value)

    fails("refused the password", a3c_trainer.connect(DOTS, str(remote)).reset, Refusal)
    address = f"{remote}?password=hunter2"
    other_game = a3c_trainer.connect("arcade:gym-core.ShortDots-v0", address)
    fails("hosts gym-core.Dots-v0, not", other_game.reset, Refusal)

    env = a3c_trainer.connect(DOTS, address, timeout=6, fps=2)
    env.reset()
    fails("already an active client", a3c_trainer.connect(DOTS, address).reset)
    (run.control / "step.hang").touch()
    fails("sends pixels, but has sent no reward message for 6 s", lambda: env.step(0))
    (run.control / "step.hang").rename(run.control / "reset.hang")
    fails("stuck in resetting for 6 s", env.reset)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    (run.control / "reset.hang").unlink()
    env.reset()
    server.send_signal(signal.SIGSTOP)
    fails("not answered a ping|no pixels", lambda: env.step(0))
    server.kill()
    server.wait()
    fails(f"cannot connect to port {remote.vnc_port}: Connection refused", env.reset)


def test_bad_bytes_from_a_rewarder_are_named(run):
    _, remote = serve(run)
    for frame, cause in (("{", "not JSON"), ("x" * (2**20 + 1), "message too big")):
        with scripted_rewarder([describe(1, "resetting"), frame]) as (port, _):
            env = a3c_trainer.connect(DOTS, str(remote._replace(rewarder_port=port)))
            with pytest.raises(RemoteError, match=cause):
                env.reset()


def test_the_server_turns_away_bad_clients_and_plays_on(run):
    _, remote = serve(run)

    def last_words(frame, **headers):
        uri, said = f"ws://127.0.0.1:{remote.rewarder_port}/", []
        with open_websocket(uri, additional_headers=headers, proxy=None) as connection:
            with pytest.raises(ConnectionClosed) as closed:
                if frame:
                    connection.send(frame)
                while True:
                    said.append(json.loads(connection.recv(60)))
        return [m["method"] for m in said], closed.value.rcvd.reason

    assert last_words(None) == (["v0.connection.close"], "the password is missing or wrong")
    right = {"authorization": "Basic b3BlbmFpOg==", "openai-observer": "true"}
    assert "not JSON" in last_words("{", **right)[1]
    assert "field `fps`" in last_words(message("v0.env.reset", {"env_id": "x"}), **right)[1]
    last_words("x" * (2**20 + 1), **right)
    socket.create_connection(("127.0.0.1", remote.rewarder_port)).close()
    with socket.create_connection(("127.0.0.1", remote.vnc_port), 60) as connection:
        connection.sendall(b"GET / HTTP/1")
        assert connection.makefile("rb").read() == b"RFB 003.008\n"
    with a3c_trainer.connect(DOTS, str(remote)) as env:
        env.reset()
        assert sum(step[1] for step in play(env)) == WHOLE_SCORE
    assert "does not speak VNC" in run.output() and "message too big" in run.output()
    assert "Traceback" not in run.output()


def test_a_viewer_gets_its_own_pixel_format():
    pixel = np.array([[[255, 128, 8, 0]]], np.uint8)
    assert in_format(pixel, rfb.PixelFormat(red_shift=16, blue_shift=0)) == bytes([8, 128, 255, 0])
    rgb565 = rfb.PixelFormat(16, 16, True, True, 31, 63, 31, 11, 5, 0)
    assert in_format(pixel, rgb565) == (31 << 11 | 32 << 5 | 1).to_bytes(2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["CartPole-v1", "--host", "0.0.0.0"], "everybody knows the default password"),
        (["Pendulum-v1"], "only Discrete"),
        (["flashgames.NeonRace-v0"], "browser.Racer-v0"),
    ],
)
def test_serve_refuses(run, arguments, cause):
    ports = ["--vnc-port", free_port(), "--rewarder-port", 0]
    done = run.call([sys.executable, "-m", "a3c_trainer", "serve", *arguments, *ports])
    assert done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr


def test_ids_have_universes_paces_limits_and_keys():
    def game(name):
        return games.game_of(Environment(f"gym-core.{name}"))

    names = ("Pong30FPS-v0", "PongDeterministicSlow-v3", "PongNoFrameskip-v3")
    paces = [(game(name).fps, game(name).max_steps) for name in names]
    assert paces == [(30, 100_000), (15, 75_000), (60, 400_000)]
    assert game("Pong-v3").keys == ["", "z", "right", "left", "right z", "left z"]
    assert (game("CartPole-v1").keys, game("CartPole-v1").region) == (
        ["left", ""],
        (0, 0, 600, 400),
    )
    [frames] = envs.encoder_of(envs.make(Environment("gym-core.Pong-v3")), Environment()).images
    assert frames.rows == slice(34, 194)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"url": None}, "needs url"),
        ({"url": "nowhere.html"}, "neither an http"),
        ({"region": [0, 0, 640]}, "'region' must be"),
        ({"keys": ["", "lefft"]}, "'lefft' is no key"),
        ({"keys": ["click:700,1"]}, "outside the region"),
        ({"fps": 0}, "'fps' must be"),
        ({"scoer": "x"}, "takes no 'scoer'"),
    ],
)
def test_a_pages_options_are_checked(options, cause):
    options = {"url": "http://localhost/", "keys": [""], "score": "x", **options}
    with pytest.raises(UsageError, match=cause):
        games.game_of(Environment("browser.Page-v0", options))
