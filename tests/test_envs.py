import faulty
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer import envs
from a3c_trainer.environments import ids
from a3c_trainer.errors import EnvError, UsageError
from a3c_trainer.launch.probe import Request
from a3c_trainer.launch.resolve import resolve
from a3c_trainer.rl.layout import Layout
from a3c_trainer.settings.groups import Environment
from tests.support.agent import Agent
from tests.support.made import encoder_for, monitor_of


@pytest.mark.parametrize(
    ("env_id", "skip", "sticky", "limit"),
    [
        ("PongDeterministic-v3", "4", 0, "100,000 steps"),
        ("PongDeterministic-v4", "4", 0, "100,000 steps"),
        ("PongDeterministic-v0", "4", 0.25, "100,000 steps"),
        ("SpaceInvadersDeterministic-v3", "3", 0, "100,000 steps"),
        ("Pong-v3", "2 to 4 at random", 0, "100,000 steps"),
        ("Pong-v0", "2 to 4 at random", 0.25, "10,000 steps"),
        ("BreakoutNoFrameskip-v3", "1", 0, "400,000 steps"),
        ("PongNoFrameskip-v4", "1", 0, "400,000 steps"),
        ("SpaceInvadersNoFrameskip-v0", "1", 0.25, "300,000 steps"),
        ("ALE/Pong-v5", "4", 0.25, "108,000 frames"),
    ],
)
def test_an_id_means_what_it_did_and_what_is_printed(env_id, skip, sticky, limit):
    env = envs.make(Environment(env_id))
    assert ids.describe(env.spec, env).endswith(
        f"skip {skip}, sticky actions {sticky}, time limit {limit}."
    )
    emulator = env.unwrapped.ale
    assert emulator.getFloat("repeat_action_probability") == sticky
    env.reset(seed=0)
    before = emulator.getEpisodeFrameNumber()
    for _ in range(100):
        env.step(0)
    frames = emulator.getEpisodeFrameNumber() - before
    assert frames == 100 * int(skip) if skip.isdigit() else 250 < frames < 350


@given(st.text(max_size=30).filter(lambda text: text and ":" not in text))
def test_any_id_is_found_or_refused(env_id):
    try:
        assert ids.find_spec(Environment(env_id)).id.startswith(env_id)
    except UsageError as error:
        assert repr(env_id) in str(error)


def test_the_ball_is_visible_at_every_position():
    [frames] = encoder_for(Environment()).images
    frame = np.full((210, 160), 87, np.uint8)
    for row in range(34, 191):
        for column in range(159):
            frame[row : row + 4, column : column + 2] = 236
            assert frames(frame[None])[0].max() >= 87 + 10
            frame[row : row + 4, column : column + 2] = 87


def test_other_games_are_not_cropped_unless_asked():
    frame = np.zeros((210, 160), np.uint8)
    frame[:4] = frame[-4:] = 255
    whole = encoder_for(Environment("BreakoutDeterministic-v4")).one(frame).reshape(42, 42)
    assert whole[0].all() and whole[-1].all()
    cropped = encoder_for(Environment("ALE/Breakout-v5", crop="10:200", frame_size=64))
    assert cropped.layout.shape == (64, 64, 2) and not cropped.one(frame).any()


def test_frames_are_stacked_oldest_first():
    stacks = Agent("PongDeterministic-v3", frame_stack=3).trajectory().observations[:, 0]
    assert (stacks[-1][..., :2] == stacks[-2][..., 1:]).all()
    assert (stacks[-1][..., 2] != stacks[-1][..., 1]).any()


def test_the_logged_score_is_the_games_whatever_is_learned_from():
    vector = monitor_of("ThreeLives-v0", clip_rewards=True, life_ends_return=True)
    outcomes = [vector.step([0]) for _ in range(6)]
    assert [outcome.rewards[0] for outcome in outcomes] == [1] * 6
    assert [outcome.terminated[0] for outcome in outcomes] == [0, 1] * 3
    assert [episode[:2] for _, episode in vector.take_episodes()] == [(60, 6)]


def test_actions_are_shifted_into_the_space():
    vector = monitor_of("Counter-v0", env_kwargs={"start": -1})  # It asserts that they are.
    assert [vector.step(vector.encoder.decode(np.array([n]))).rewards[0] for n in range(3)] == [
        1
    ] * 3


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("other_shape", r"shape \(3,\), not \(4,\)"),
        ("none_reward", "reward is None"),
        ("three_values", "expected 5, got 3"),
    ],
)
def test_a_broken_contract_names_the_environment(run, monkeypatch, fault, words):
    monkeypatch.setattr(faulty, "NAME", "w-0")
    vector = monitor_of("Faulty-v0", env_kwargs={"control": str(run.control)})
    run.order("w-0", fault)
    with pytest.raises((EnvError, ValueError), match=f"(?s){words}.*Faulty-v0"):
        vector.step([0])


def test_bytes_that_are_no_image_become_a_vector(monkeypatch):
    monkeypatch.setattr(faulty.Counter, "observation_space", Box(0, 9, (7, 7, 3), np.uint8))
    layout = encoder_for(Environment("Counter-v0", frame_stack=1, layout=Layout(rules=()))).layout
    assert layout.shape == (147,)


def test_rare_nans_in_an_endless_episode_never_add_up(monkeypatch):
    reward = lambda env: np.nan if env._step == 300 else 0.0  # noqa: E731
    monkeypatch.setattr(faulty.Counter, "_reward", property(reward, lambda *_: None), raising=False)
    vector = monitor_of("Counter-v0", env_kwargs={"length": 10**9})
    assert sum(not vector.step([0]).is_first[0] for _ in range(300 * 30)) == 299 * 30


@pytest.mark.parametrize(("reward", "clipped"), [(0.01, 0.01), (-0.5, -0.5), (7, 1), (-1.5, -1)])
def test_clipping_leaves_a_small_reward_small(reward, clipped):
    step = monitor_of("faulty:Counter-v0", env_kwargs={"reward": reward}).step([0])
    assert step.rewards == pytest.approx([clipped])


@pytest.mark.parametrize(
    ("env_id", "words"),
    [
        ("Bare-v0", "Atari pong, frame skip 4, sticky actions 0.25"),
        ("ale_py:PongDeterministic-v4", "frame skip 4, sticky actions 0,"),
        ("Pong-ram-v4", "shape (128,)"),
        ("Pong-ramNoFrameskip-v0", "shape (128,)"),
        ("ALE/Pong-ram-v5", "shape (128,)"),
    ],
)
def test_other_ways_to_name_an_atari_game(monkeypatch, env_id, words):
    bare = gym.envs.registration.EnvSpec("Bare-v0", "ale_py.env:AtariEnv", kwargs={"game": "pong"})
    monkeypatch.setitem(gym.registry, "Bare-v0", bare)
    found = resolve(Request({"env_id": env_id}, is_new=True))
    assert words in found.description + found.values["spaces"]


def test_a_users_class_is_not_taken_for_another_packages_id_of_that_name(tmp_path, monkeypatch):
    (tmp_path / "namesakes.py").write_text(
        "from gymnasium.envs.classic_control import MountainCarEnv as MountainCar\n"
        "class CartPole(MountainCar): pass\n"
        "class Hill(MountainCar): pass\n"
    )
    own = gym.envs.registration.EnvSpec("Hill-v0", "namesakes:Hill", max_episode_steps=7)
    monkeypatch.setitem(gym.registry, "Hill-v0", own)

    def made(name):
        return envs.make(Environment(f"namesakes:{name}", import_paths=[str(tmp_path)]))

    assert made("CartPole").observation_space.shape == (2,)
    assert made("CartPole-v1").observation_space.shape == (4,)
    assert [made(name).spec.max_episode_steps for name in ("Hill", "MountainCar")] == [7, 200]


def test_an_id_that_gymnasium_has_retired_names_its_successor():
    with pytest.raises(UsageError, match=r"gymnasium-robotics.*Or use HalfCheetah-v5"):
        envs.make(Environment("HalfCheetah-v3"))
