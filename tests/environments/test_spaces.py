"""Every kind of space, from the check before a launch to an exported policy."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
import toys
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

import a3c_trainer
from a3c_trainer import envs
from a3c_trainer.environments import spaces
from a3c_trainer.environments.actions import Actions
from a3c_trainer.environments.encoder import Encoder
from a3c_trainer.settings.groups import Environment
from tests.support.harness import ROOT
from tests.support.made import encoder_for

SIZES = st.integers(1, 4)
NESTED = st.recursive(
    st.builds(Discrete, SIZES, start=st.integers(-3, 3))
    | st.lists(SIZES, min_size=1).map(lambda n: MultiDiscrete(n, start=[-2] * len(n)))
    | st.builds(MultiBinary, SIZES)
    | st.lists(SIZES, max_size=3).map(lambda shape: Box(-5, 5, tuple(shape))),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.text(max_size=2), inner, min_size=1, max_size=3).map(Dict)
    ),
    max_leaves=6,
)
# Each kind of observation once, and each kind of action at least once.
PAIRS = list(zip(toys.OBSERVATIONS, [*toys.ACTIONS, *["discrete"] * 8], strict=True))


def fit(log_dir, env_id="toys:Cue-v0", **settings):
    return a3c_trainer.fit(env_id, log_dir, mode="serial", **settings)


def assert_export_agrees(policy, directory, steps, **tolerance):
    policy.export(directory)
    exported, env = tf.saved_model.load(str(directory)), policy.make_env()
    is_over = True
    for step in range(steps):
        if is_over:
            (observation, _), state = env.reset(seed=step), exported.initial_state()
            policy.reset()
        action, result = policy.act(observation, greedy=True), exported.greedy(observation, state)
        for theirs, ours in zip(*map(tf.nest.flatten, (result["action"], action)), strict=True):
            np.testing.assert_allclose(theirs, ours, **tolerance)
        sampled = exported.sample(observation, state)["action"]
        assert env.action_space.contains(tf.nest.map_structure(lambda x: x.numpy(), sampled))
        state = result["state"]
        if pixels := policy._players[0].encoder.layout.pixels:
            [newest] = policy._players[0].encoder.one(observation)[
                :, : pixels // policy._players[0].encoder.layout.depth
            ]
            np.testing.assert_allclose(
                state[-pixels:].numpy().reshape(len(newest), -1)[:, -1], newest, atol=1
            )
        observation, _, is_over, _, _ = env.step(action)
    assert set(exported.signatures) == {"serving_default", "greedy"}
    return state.numpy()


@pytest.mark.parametrize(("sees", "does"), PAIRS)
def test_each_space_is_learned_with_the_defaults_and_exported(tmp_path, sees, does):
    kwargs = {"sees": sees, "does": does}
    fit(tmp_path / "log", env_kwargs=kwargs, target_score=1, max_steps=40_000)
    policy = a3c_trainer.load(tmp_path / "log")
    assert a3c_trainer.evaluate(policy, 20, greedy=True).mean == 1
    assert_export_agrees(policy, tmp_path / "model", steps=6, rtol=1e-4)


def test_an_exported_policy_sees_atari_as_training_did(tmp_path):
    fit(tmp_path / "log", "PongDeterministic-v3", max_steps=300, envs_per_worker=2)
    policy = a3c_trainer.load(tmp_path / "log")
    state = assert_export_agrees(policy, tmp_path / "model", steps=60)
    stacks, (_, older) = state[1:].reshape(-1, 2), policy._memories[None]._memory
    assert np.ptp(stacks, axis=-1).any() and (stacks[:, -1] == older).all()


def test_a_policy_takes_ataris_colour_frames_as_it_does_the_grey_ones():
    settings = Environment("ALE/Qbert-v5")
    grey, colour, encoder = envs.make(settings), gym.make("ALE/Qbert-v5"), encoder_for(settings)
    seen, frame = (env.reset(seed=0)[0] for env in (grey, colour))
    assert frame.shape == (210, 160, 3) and (encoder.one(frame) == encoder.one(seen)).all()


@given(NESTED, st.integers(0, 2**31))
def test_any_nesting_is_flattened_as_gymnasium_does_it(space, seed):
    space.seed(seed)
    observation = space.sample()
    [ours] = Encoder(space, Discrete(2), Environment()).one(observation)
    np.testing.assert_array_equal(ours, gym.spaces.flatten(space, observation))


@given(st.floats(width=32), st.floats(-1e6, 1e6, width=32), st.sampled_from([1, 1e3, np.inf]))
def test_any_output_gives_an_action_inside_the_box(output, low, width):
    space = Box(np.float32([low, -1]), np.float32([low + width, 1]))
    with np.errstate(all="ignore"):
        assert space.contains(Actions(space, Environment())(np.float32([[output] * 2]))[0])


def test_a_small_grid_of_bytes_is_seen_as_bits_by_new_runs():
    space, grid = Box(0, 6, (1, 2, 1), np.uint8), np.uint8([[[5], [6]]])
    seen = [spaces.parts_of(space, rules)[0].flat(grid[None])[0] for rules in (["codes"], [])]
    assert [x.tolist() for x in seen] == [[1, 0, 1, 0, 1, 1], [5, 6]]


def test_the_largest_float_is_no_bound():
    most = np.finfo(np.float32).max
    assert Actions(Box(-most, most, (1,)), Environment())(np.array([0.5])) == 0.5
    assert Actions(Box(100, most, (1,)), Environment())(np.array([0.5])) == 100.5


@pytest.mark.parametrize(
    ("space", "axes", "is_a_stack"),
    [
        (Box(0, 255, (84, 84, 4), np.uint8), (0, 1, 2), False),
        (Box(0, 255, (4, 84, 84), np.uint8), (1, 2, 0), False),
        (Box(0, 1, (16, 16)), (0, 1), False),
        (Box(0, 1, (8, 8)), (), False),
        (Box(0, 1, (10, 10, 4), bool), (), False),
        (Box(-1e6, 1e6, (30, 20)), (), False),
        (Box(-np.inf, np.inf, (30, 30)), (), False),
        (Box(0, 255, (128,), np.uint8), (), False),
        (Box(0, 255, (20, 20, 9), np.uint8), (), False),
        (Box(0, 1, (19, 19, 17)), (), False),
        (Box(0, 255, (84, 84, 12), np.uint8), (0, 1, 2), True),
        (Box(0, 255, (8, 84, 84), np.uint8), (1, 2, 0), True),
        (Box(0, 255, (4, 40, 40, 3), np.uint8), (1, 2, 0, 3), True),
        (Box(0, 1, (4, 3, 40, 40)), (2, 3, 0, 1), True),
    ],
)
def test_what_counts_as_an_image(space, axes, is_a_stack):
    assert spaces.picture_axes(space, stacks=True) == axes
    assert spaces.picture_axes(space, stacks=False) == (() if is_a_stack else axes)  # Older runs.


class Rescaled(gym.Wrapper):
    """Pendulum, in other units."""

    def __init__(self, scale, offset):
        super().__init__(gym.make("Pendulum-v1"))
        self._change = lambda value: scale * (value + offset)

    def reset(self, **kwargs):
        observation, info = self.env.reset(**kwargs)
        return self._change(observation), info

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return self._change(observation), self._change(reward), *rest


gym.register("Rescaled-v0", entry_point=lambda **kwargs: Rescaled(**kwargs))


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 1000)])
def test_the_scale_and_offset_of_observations_and_rewards_do_not_matter(tmp_path, scale, offset):
    good = scale * (-600 + 200 * offset)  # Acting at random gets -1,200.
    kwargs = {"scale": scale, "offset": offset}
    run = fit(tmp_path, "Rescaled-v0", env_kwargs=kwargs, target_score=good, max_steps=100_000)
    assert run.score >= good


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("old_reset", "does not take seed.*old gym API. Wrap it"),
        ("no_info", r"does not return \(observation, info\).*Wrap it"),
        ("old_step", "four values.*Wrap it"),
        ("nothing", "step does not return"),
        ("shape", r"observation has shape \(3,\), not \(2,\)"),
        ("range", r"observation is 2, which is outside Discrete\(3, start=-1\)"),
        ("key", r"observation\['camera'\] .* is missing"),
        ("text", "not numbers"),
        ("reward", r"reward is \[1, 2\]"),
        ("flag", "terminated is"),
        ("sequence", r"observation\['words'\] is Sequence"),
        ("actions", "action space has Text"),
        ("no_space", "observation_space is missing"),
    ],
)
def test_a_broken_environment_is_refused_before_anything_is_written(tmp_path, how, words):
    with pytest.raises(a3c_trainer.UsageError, match=f"Broken-v0: .*{words}"):
        fit(tmp_path / "log", "toys:Broken-v0", env_kwargs={"how": how})
    assert not (tmp_path / "log").exists()


def test_the_wrapper_in_the_docs_trains_an_environment_of_the_old_gym(tmp_path):
    class OldEnv:
        def reset(self):
            return np.zeros(2)

        def step(self, action):
            return np.ones(2), action, True, {}

    page = (ROOT / "docs" / "environments.md").read_text()
    [block] = [
        part.split("```")[0]
        for part in page.split("```python")[1:]
        if "OldEnv()" in part.split("```")[0]
    ]
    exec(block, {"OldEnv": OldEnv})
    assert fit(tmp_path, "Wrapped-v0", target_score=1, max_steps=20_000).score == 1


def test_a_class_of_the_old_gym_is_told_how_to_be_wrapped(tmp_path):
    with pytest.raises(a3c_trainer.UsageError, match="Wrap it in a gymnasium"):
        fit(tmp_path, "toys:NoEnv-v0")


@pytest.mark.parametrize(
    ("space", "axes"),
    [
        (Box(0, 1, (10, 10, 4), bool), (0, 1, 2)),
        (Box(0, 1, (10, 10, 4), np.uint8), (0, 1, 2)),
        (Box(0, 1, (6, 7, 2), np.int8), (0, 1, 2)),
        (Box(0, 1, (17, 19, 19)), (1, 2, 0)),
        (MultiBinary([8, 8, 111]), (0, 1, 2)),
        (Box(0, 1, (3, 3, 2), np.int8), ()),
        (Box(0, 1, (24, 24, 3)), ()),
        (Box(0, 9, (7, 7, 3), np.uint8), ()),
    ],
)
def test_what_counts_as_a_grid_of_planes(space, axes):
    assert spaces.planes_axes(space) == axes


@given(st.tuples(*[st.integers(16, 130)] * 2), st.sampled_from([1, 3, 4]), st.integers(16, 64))
def test_a_frame_is_shrunk_alike_wherever_it_is_in_a_batch(sides, colours, size):
    settings = Environment(frame_size=size, colour=True)
    encoder = Encoder(Box(0, 255, (*sides, colours), np.uint8), Discrete(2), settings)
    batch = np.random.default_rng(0).integers(256, size=(5, *sides, colours), dtype=np.uint8)
    np.testing.assert_array_equal(encoder.checked(batch, None), [encoder.one(x)[0] for x in batch])


@pytest.mark.parametrize(("sees", "kernels"), [("planes", 1), ("two_cameras", 2), ("dict", 1)])
def test_sac_learns_from_any_observation_through_convolutions(tmp_path, sees, kernels):
    options = {"env_kwargs": {"sees": sees, "does": "bounded"}, "algo": "sac", "frame_size": 16}
    options |= {"hidden_size": 16, "critic_size": 32, "batch_size": 32, "replay_start": 200}
    fit(tmp_path / "log", max_steps=900, **options)
    policy = a3c_trainer.load(tmp_path / "log")
    assert sum(len(x) == 4 for x in policy._players[0].algorithm.network.weights.shapes) == kernels
    assert a3c_trainer.evaluate(policy, 20, greedy=True).mean == 1
    assert_export_agrees(policy, tmp_path / "model", steps=3, rtol=1e-3)


@pytest.mark.parametrize("algo", ["a3c", "apex"])
def test_a_stack_of_vectors_is_a_memory(tmp_path, algo):
    options = {"frame_stack": 6, "target_score": 0.95, "max_steps": 60_000, "algo": algo}
    fit(tmp_path / "log", "toys:Recall-v0", **options)
    policy = a3c_trainer.load(tmp_path / "log")
    assert a3c_trainer.evaluate(policy, 20, greedy=True).mean == 1
    assert_export_agrees(policy, tmp_path / "model", steps=12)
