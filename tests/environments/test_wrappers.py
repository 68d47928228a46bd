"""A user's wrappers and factories, other suites, and what is done at the emulator."""

import json
import shlex
import sys
import tomllib
from pathlib import Path

import gymnasium as gym
import masked
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import a3c_trainer
from a3c_trainer import UsageError, envs
from a3c_trainer.environments import atari, infos
from a3c_trainer.launch.probe import Request
from a3c_trainer.launch.resolve import resolve
from a3c_trainer.logdir import checkpoint
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.groups import Environment, Settings


def resolved(**values):
    return resolve(Request(values, is_new=True))


def test_a_factory_and_wrappers_train_in_order_and_the_games_own_return_is_kept(tmp_path):
    options = {"env_kwargs": {"length": 3}, "wrapper": [masked.doubled, "masked:plus_one"]}
    a3c_trainer.fit(masked.make, tmp_path, mode="serial", max_steps=1, **options)
    first = json.loads((tmp_path / "episodes.jsonl").read_text().splitlines()[0])
    assert (first["return"], first["info"]) == (9, {"game_return": 3})
    result = a3c_trainer.evaluate(tmp_path, 2, env_kwargs={"length": 5}, video=tmp_path / "a.gif")
    assert (result.mean, result.info) == (15, {"game_return": 5})
    with pytest.raises(UsageError, match=r"Box\(6,\), and the policy is for Box\(4,\)"):
        a3c_trainer.evaluate(tmp_path, env_id="Acrobot-v1")

    steps = a3c_trainer.load(tmp_path).steps
    run = a3c_trainer.fit(masked.make, tmp_path, mode="serial", max_steps=2000, wrapper=[])
    changes = list(map(json.loads, (tmp_path / "changes.jsonl").read_text().splitlines()))
    assert run.score == 3 and changes == [
        {"step": steps, "setting": "max_steps", "old": 1, "new": 2000},
        {
            "step": steps,
            "setting": "wrapper",
            "old": ["masked:doubled", "masked:plus_one"],
            "new": [],
        },
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"env_id": lambda: None}, "returned None"),
        ({"env_id": "masked:maek"}, "did you mean make"),
        ({"env_id": "os:getcwd"}, "no gymnasium.Env"),
        ({"env_id": "masked:doubled"}, "missing 1 required.*--env-kwargs"),
        ({"wrapper": "masked:forgetful"}, "returned None"),
        ({"wrapper": gym.wrappers.TimeLimit}, "must take the environment alone"),
        ({"wrapper": "masked"}, "must be module:callable"),
        ({"observation_keys": "image"}, "no 'image'; it is no Dict"),
    ],
)
def test_what_cannot_make_an_environment_is_named(tmp_path, options, words):
    with pytest.raises(UsageError, match=words):
        a3c_trainer.fit(**{"env_id": "CartPole-v1", **options}, log_dir=tmp_path, mode="serial")


def test_pong_under_a_wrapper_that_changes_nothing_gives_the_same_weights(tmp_path):
    weights = []
    for name, wrapper in (("plain", []), ("wrapped", [gym.Wrapper])):
        options = {"mode": "serial", "max_steps": 150, "total_envs": 1, "wrapper": wrapper}
        a3c_trainer.fit("PongDeterministic-v3", tmp_path / name, **options)
        weights.append(checkpoint.load_named(RunDir(tmp_path / name), "latest").arrays["weights"])
    np.testing.assert_array_equal(*weights)


def test_a_preprocessed_game_is_taken_as_it_is():
    wrapper = ["gymnasium.wrappers:AtariPreprocessing"]
    found = resolved(env_id="PongNoFrameskip-v4", wrapper=wrapper, total_envs=1)
    settings = Settings.parse(found.values).env
    env = envs.make(settings)
    theirs = gym.wrappers.AtariPreprocessing(
        envs.make(Environment("PongNoFrameskip-v4", colour=True))
    )
    [ours] = envs.encoder_of(env, settings).one(env.reset(seed=3)[0])
    np.testing.assert_array_equal(ours, theirs.reset(seed=3)[0].ravel())
    assert settings.clip_rewards and not found.values["normalise_rewards"]


@pytest.mark.parametrize("env_id", ["ALE/MsPacman-v5", "MsPacmanDeterministic-v4"])
def test_pooling_is_gymnasiums_and_leaves_the_game_as_it_was(env_id):
    ours, plain = (envs.make(Environment(env_id, max_pool=pools)) for pools in (True, False))
    theirs = gym.wrappers.MaxAndSkipObservation(envs.make(Environment(env_id, {"frameskip": 1})))
    coloured = envs.make(Environment(env_id, max_pool=True, colour=True))
    for env in (each := [ours, theirs, plain, coloured]):
        env.reset(seed=1)
    differences = 0
    for action in np.random.default_rng(0).integers(9, size=120):
        frames, rewards, *_ = zip(*(env.step(action) for env in each), strict=True)
        np.testing.assert_array_equal(frames[0], frames[1])
        np.testing.assert_array_equal(frames[0], atari.in_grey(frames[3]))
        assert len(set(rewards)) == 1
        differences += (frames[0] != frames[2]).any()
    assert differences > 50 and (ours.unwrapped.ale.getRAM() == plain.unwrapped.ale.getRAM()).all()


def test_no_ops_are_drawn_from_zero_to_the_most():
    env = envs.make(Environment("PongDeterministic-v3", noop_max=3))
    env.reset(seed=0)
    assert {env.reset()[1]["episode_frame_number"] for _ in range(30)} == {0, 1, 2, 3}


def test_minigrid_starts_from_its_id_without_its_mission():
    found = resolved(env_id="MiniGrid-DoorKey-5x5-v0", total_envs=1)
    assert (
        f"({7 * 7 * 3 * 8 + 4},)" in found.values["spaces"]
        and "['mission'] is left out" in found.remarks[0]
    )
    found = resolved(env_id="MiniGrid-DoorKey-5x5-v0", total_envs=1, observation_keys="image")
    assert f"({7 * 7 * 3 * 8},)" in found.values["spaces"] and not found.remarks
    with pytest.raises(UsageError, match=r"observation\['mission'\] is MissionSpace"):
        resolved(env_id="MiniGrid-DoorKey-5x5-v0", observation_keys="image, mission")


def test_a_suite_that_is_not_installed_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "dm_control", None)
    with pytest.raises(UsageError, match=r"pip install 'shimmy\[dm-control\]"):
        resolved(env_id="dm_control/no-such-v0")


@pytest.mark.parametrize("env_id", ["pettingzoo:classic/hanabi-v5", "mpe2:mpe/simple_spread-v4"])
def test_one_command_installs_all_that_a_game_needs(monkeypatch, env_id):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    monkeypatch.setitem(sys.modules, env_id.partition(":")[0], None)
    with pytest.raises(UsageError) as refusal:
        resolved(env_id=env_id)
    advised = shlex.split(str(refusal.value).partition("pip install")[2])
    assert advised == project["optional-dependencies"]["pettingzoo"]


VALUES = st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=2)


@given(
    st.dictionaries(st.text(max_size=70) | st.integers(), VALUES | st.lists(VALUES), max_size=50)
)
def test_any_info_gives_a_few_finite_numbers(info):
    found = infos.of_episode(gym.Env(), info, 0)
    assert len(found) <= 33 and all(info[key] == value for key, value in found.items())
    assert json.loads(json.dumps(found, allow_nan=False)) == found
