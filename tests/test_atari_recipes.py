"""The Atari set-ups that the docs give do what the docs say of them."""

import json
import re
import shlex

import pytest

import a3c_trainer
from a3c_trainer import envs
from a3c_trainer.settings.groups import Environment
from tests.support.pages import ROOT, blocks_of
from tests.test_docs import reader  # noqa: F401

NOOP = 0
BALL_HEIGHT = 101  # Its place in Breakout's memory. It is 0 while there is no ball.


def frames_of(env):
    return env.unwrapped.ale.getEpisodeFrameNumber()


def has_ball(env):
    return env.unwrapped.ale.getRAM()[BALL_HEIGHT] > 0


def test_the_translation_of_sb3s_atari_skips_frames_and_serves_the_ball(reader):  # noqa: F811
    for block in blocks_of(ROOT / "docs" / "from-stable-baselines3.md"):
        if block.file_name or "NoFrameskip" in block.code:
            reader.follow(block)
    with a3c_trainer.load(reader.home / "breakout").make_env() as env:
        for seed in range(3):
            env.reset(seed=seed)
            assert has_ball(env)
        # An agent that never fires loses the game only if each new ball is served for it.
        for _ in range(1000):
            before = frames_of(env)
            *_, terminated, truncated, info = env.step(NOOP)
            if terminated or truncated:
                break
            assert frames_of(env) == before + 4
        assert terminated and info["lives"] == 0


def test_breakout_by_itself_waits_for_fire():
    with envs.make(Environment("BreakoutNoFrameskip-v4", {"frameskip": 4})) as env:
        env.reset(seed=0)
        for _ in range(50):
            env.step(NOOP)
        assert not has_ball(env)


def documented_cap():
    page = (ROOT / "docs" / "environments.md").read_text()
    [flag] = re.findall(r"`(--env-kwargs [^`]*max_num_frames[^`]*)`", page)
    return json.loads(shlex.split(flag)[1])


def cap_of(env_id, kwargs):
    with envs.make(Environment(env_id, kwargs)) as env:
        return env.unwrapped.ale.getInt("max_num_frames_per_episode")


@pytest.mark.parametrize("env_id", ["Pong-v0", "PongDeterministic-v3", "Pong-ramNoFrameskip-v4"])
def test_an_old_id_has_no_cap_on_frames_until_it_is_given_one(env_id):
    assert cap_of(env_id, {}) == 0
    assert cap_of(env_id, documented_cap()) == cap_of("ALE/Pong-v5", {}) == 108_000


def test_the_cap_on_frames_truncates_an_episode():
    with envs.make(Environment("PongDeterministic-v3", dict.fromkeys(documented_cap(), 40))) as env:
        env.reset(seed=0)
        assert [env.step(NOOP)[3] for _ in range(10)] == [False] * 9 + [True]
