"""Each end of the protocol against programs that we did not write."""

import os
import socket
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import a3c_trainer
from a3c_trainer.environments.vnc import vnc_client
from a3c_trainer.environments.vnc.rfb import Region
from a3c_trainer.errors import Refusal
from tests.support.harness import ROOT, wait_for
from tests.support.remotes import describe, reward, scripted_rewarder, serve, tigervnc

SHOW = """
import os, sys, numpy, pygame
os.environ["SDL_VIDEO_WINDOW_POS"] = "0,0"
picture = numpy.load("picture.npy").swapaxes(0, 1)
window = pygame.display.set_mode(picture.shape[:2], pygame.NOFRAME)
pygame.surfarray.blit_array(window, picture)
while True:
    pygame.display.flip()
    event = pygame.event.wait(100)
    if event.type in (pygame.KEYDOWN, pygame.KEYUP, pygame.MOUSEBUTTONDOWN):
        what = pygame.key.name(event.key) if "key" in event.dict else event.pos
        print(pygame.event.event_name(event.type), what, flush=True)
"""


def desktop_with_picture(run, width, height):
    """Its bands are noise, one colour, two, twelve, and a slope: each needs another coding."""
    rng = np.random.default_rng(0)
    picture = rng.integers(0, 256, (height, width, 3), np.uint8)
    for band, colours in zip(np.array_split(picture, 5)[1:4], (1, 2, 12), strict=True):
        band[:] = picture[0, rng.integers(colours, size=band.shape[:2])]
    np.array_split(picture, 5)[4][:] = np.linspace((0, 50, 255), (255, 200, 0), width)
    np.save(run.home / "picture.npy", picture)
    port, display = tigervnc(run, width, height)
    env = {**run.env, "DISPLAY": display, "SDL_FRAMEBUFFER_ACCELERATION": "0"}
    run.spawn([sys.executable, "-c", SHOW], env=env)
    return port, picture


def test_our_client_reads_tigervnc_pixel_for_pixel(run):
    port, picture = desktop_with_picture(run, 333, 1000)

    def connect(encodings, password="secret"):
        connection = socket.create_connection(("127.0.0.1", port), 60)
        return vnc_client.VncClient(connection, password, encodings)

    def look(client):
        client.counts.clear()
        while client.counts["pixels"] < 333 * 1000:
            client.request(Region(0, 0, 333, 1000), whole=True)
            client.receive(time.monotonic() + 60)
        return client.screen[..., :3].astype(int)

    raw, tight, jpeg = connect(()), connect(vnc_client.LOSSLESS), connect(vnc_client.LOSSY)
    wait_for(lambda: (look(raw) == picture).all())
    for _ in range(2):  # The second goes on in the same zlib streams.
        tight.screen[:] = 0
        assert (look(tight) == picture).all()
    assert 0 < np.abs(look(jpeg) - picture)[-100:].mean() < 5
    assert jpeg.counts["bytes"] < tight.counts["bytes"] < raw.counts["bytes"] / 2
    with pytest.raises(Refusal, match="refused the password"):
        connect((), "wrong")


def test_a_flash_game_has_the_originals_crop_keys_and_pace(run):
    port, picture = desktop_with_picture(run, 1024, 768)
    frames = [describe(1, "running"), reward(1, 7), reward(1, 8)]
    with scripted_rewarder(frames, clock=100) as (rewarder, resets):
        remote = f"vnc://127.0.0.1:{port}+{rewarder}?password=secret"
        with a3c_trainer.connect("flashgames.NeonRace-v0", remote) as env:
            env.reset(seed=3)
            assert resets == [{"env_id": "flashgames.NeonRace-v0", "seed": 3, "fps": 60}]
            assert (env.action_space.n, env.metadata["render_fps"]) == (8, 5)
            steps = []
            wait_for(
                lambda: steps.append(env.step(0)) or (steps[-1][0] == picture[84:564, 18:658]).all()
            )
            assert sum(step[1] for step in steps) == 15
            assert steps[-1][4]["clock_skew_lb"] <= -100 <= steps[-1][4]["clock_skew_ub"]

        with a3c_trainer.connect(
            "flashgames.Any-v0", remote, keys=["", "click:5,6", "up x"]
        ) as env:
            env.reset()
            wait_for(lambda: env.step(1) and "MouseButtonDown (23, 90)" in run.output())
            wait_for(lambda: env.step(2) and env.step(0) and "KeyUp x" in run.output())
            assert "KeyDown up" in run.output()


def vncdo(run, remote, *commands, password="openai"):
    program = Path(sys.executable).with_name("vncdo")
    server = f"127.0.0.1::{remote.vnc_port}"
    return run.call([program, "-s", server, "-p", password, "-t", 120, *commands])


def test_vncdotool_watches_and_plays_on_our_server(run):
    _, remote = serve(run, "arcade:gym-core.DotsSync-v0")
    vncdo(
        run, remote, "keydown", "2", "key", "c", "move", "3", "4", "click", "1", "capture", "a.png"
    )

    def screen():
        assert vncdo(run, remote, "capture", "b.png").returncode == 0
        return np.asarray(Image.open(run.home / "b.png"))

    wait_for(lambda: (screen()[:24] == (1, 2, 0)).all())
    assert screen().shape == (26, 32, 3)


@pytest.mark.slow
@pytest.mark.skipif("UNIVERSE_PYTHON" not in os.environ, reason="see docs/remotes.md")
def test_universes_own_client_plays_on_our_server(run):
    _, remote = serve(run, "gym-core.PongDeterministic-v3")
    script = ROOT / "tests" / "support" / "universe_peer.py"
    done = run.call([os.environ["UNIVERSE_PYTHON"], script, remote.rewarder_port])
    # With no keys pressed, Pong is lost 21 to 0.
    assert done.stdout.splitlines()[-2:] == ["episode -21.0"] * 2, done.stderr
