"""Action masks, from each place that they may come from to an exported policy."""

import contextlib

import numpy as np
import onnxruntime
import pytest
import scipy.stats
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

import a3c_trainer
from a3c_trainer import UsageError
from a3c_trainer.environments.masks import Masks
from a3c_trainer.errors import EnvError
from a3c_trainer.launch.probe import Request
from a3c_trainer.launch.resolve import resolve
from a3c_trainer.settings.groups import Environment
from tests.support.agent import Agent

PICKY = "masked:Picky-v0"


@pytest.mark.parametrize(
    ("source", "choices", "options"),
    [
        ("info", 1, {"algo": "apex", "replay_start": 500, "gamma": 0}),
        ("observation", 2, {"algo": "impala"}),
        ("method", 1, {"lstm": True, "rollout_length": 5}),
        ("info", 2, {}),
    ],
)
def test_the_best_allowed_action_is_learned_and_no_other_taken(tmp_path, source, choices, options):
    kwargs = {"source": source, "choices": choices}
    a3c_trainer.fit(PICKY, tmp_path, mode="serial", env_kwargs=kwargs, max_steps=3000, **options)
    policy = a3c_trainer.load(tmp_path)
    assert a3c_trainer.evaluate(policy, 30, greedy=True).info == {"is_success": 1, "steps": 4}
    a3c_trainer.evaluate(policy, 30)  # The environment raises on a forbidden action.


def test_exports_and_act_take_a_mask(tmp_path):
    a3c_trainer.fit("Taxi", tmp_path / "log", mode="serial", max_steps=1)
    policy = a3c_trainer.load(tmp_path / "log")
    policy.export(tmp_path / "model")
    policy.export(tmp_path / "model.onnx")
    saved = tf.saved_model.load(str(tmp_path / "model"))
    session, state = onnxruntime.InferenceSession(tmp_path / "model.onnx"), np.zeros(1, np.float32)
    for action, mask in enumerate(np.eye(6, dtype=bool)):
        inputs = {"observation": np.array(7), "state": state, "mask": mask}
        assert session.run(["action", "sampled_action"], inputs) == [action, action]
        assert saved.sample_masked(**inputs)["action"] == policy.act(7, mask=mask) == action
    with pytest.warns(UserWarning, match="give `act` a mask"):
        assert saved.greedy(np.array(7), state)["action"] == policy.act(7, greedy=True)


def test_the_entropy_and_the_log_probabilities_are_those_of_the_allowed_actions():
    agent = Agent(PICKY, mask_source="info", normalise=False)
    agent.store.weights *= 20
    steps = agent.trajectory()
    allowed = steps.observations[:-1, :, -3:] > 0
    policy = agent.network(agent.params(), steps.observations).policy[:-1]
    unmasked = np.concatenate([steps.observations[..., :-3], np.ones((33, 2, 3), "f")], axis=-1)
    chances = np.exp(agent.network(agent.params(), unmasked).policy[:-1]) * allowed
    chances /= chances.sum(axis=-1, keepdims=True)
    entropy = agent.algorithm.distribution.entropy(policy)
    np.testing.assert_allclose(entropy, scipy.stats.entropy(chances, axis=-1), atol=1e-5)
    taken = np.take_along_axis(chances, steps.actions[..., None], -1)[..., 0]
    np.testing.assert_allclose(np.exp(steps.log_probs), taken, atol=1e-5)


def test_apex_values_no_forbidden_action_and_centres_on_the_others():
    agent = Agent(PICKY, algo="apex", mask_source="info", normalise=False)
    seen = np.float32([[1, 0, 0, 0, 0, 1, 0, 1]])
    [q] = agent.algorithm.q_values(agent.params(), seen).numpy()
    value = agent.network(agent.params(), seen[None]).values[0, 0]
    assert (
        q[1] < -1e20 and q[[0, 2]].mean() == pytest.approx(float(value), abs=1e-6) and q[0] != q[2]
    )


@pytest.mark.parametrize(
    ("fault", "words"), [("empty", "allows no action"), ("indices", "3 entries.*--no-action-masks")]
)
def test_a_mask_that_cannot_be_obeyed_is_refused(fault, words):
    with pytest.raises(UsageError, match=words):
        resolve(Request({"env_id": PICKY, "env_kwargs": {"fault": fault}}, is_new=True))


def test_a_run_that_began_without_masks_and_one_that_declines_them_see_a_plain_input():
    values = {"env_id": PICKY, "env_kwargs": {"source": "observation"}, "envs_per_worker": 1}
    assert "(5,)" in resolve(Request(values, is_new=True)).values["spaces"]
    for request in (Request(values, False), Request(values | {"action_masks": False}, True)):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("masked.Picky.step", lambda env, _: (env._show()[0], 0, True, False, {}))
            found = resolve(request).values
        assert "(8,)" in found["spaces"] and not found["mask_source"]


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.floats() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=5) | st.tuples(inner, inner),
)


@given(st.sampled_from([Discrete(2), MultiDiscrete([3, 2])]), ANYTHING)
def test_any_mask_allows_something_in_each_choice_or_is_refused(space, mask):
    with contextlib.suppress(EnvError):
        masks = Masks(space, Environment())
        [allowed] = masks.allowed(masks.flat(mask)[None])
        assert all(choice.any() for choice in np.split(allowed, [3][: len(allowed) // 5]))


@pytest.mark.parametrize("source", ["info", "observation", "method"])
@pytest.mark.parametrize(("limit", "allowed"), [(2, 2), (4, 3)])  # At its own end it allows none.
def test_the_observation_at_a_time_limit_has_its_mask(source, limit, allowed):
    kwargs = {"source": source, "max_episode_steps": limit}
    steps = Agent("masked:Picky-v0", env_kwargs=kwargs, mask_source=source).trajectory()
    assert set(steps.observations[1:][steps.truncated > 0][:, -3:].sum(axis=1)) == {allowed}


BOTH = Dict(amount=Box(0, 1, (1,)), move=Discrete(3), say=MultiBinary(1))


@pytest.mark.parametrize(
    ("mask", "flat"),
    [
        ([1, 0, 1, 0, 1], [1, 0, 1, 0, 1]),
        (np.array([1, 0, 1]), [1, 0, 1, 1, 1]),
        ({"say": [0, 1], "amount": None}, [1, 1, 1, 0, 1]),
        (([1, 0, 1], [0, 1]), [1, 0, 1, 0, 1]),
    ],
)
def test_a_mask_may_cover_all_choices_or_some(mask, flat):
    masks = Masks(BOTH, Environment())
    assert masks.flat(mask).tolist() == flat
    assert masks.of_outputs(np.array([flat], bool)).tolist() == [[1, 1, *flat]]


def test_a_mask_that_could_be_of_either_choice_is_refused():
    with pytest.raises(EnvError, match="needs 6 entries"):
        Masks(Tuple([Discrete(3), Discrete(3)]), Environment()).flat([1, 0, 1])


@pytest.mark.parametrize(("name", "is_nested"), [("action_mask", False), ("mask", True)])
def test_the_choice_beside_an_amount_obeys_its_mask(tmp_path, name, is_nested, capsys):
    options = {"env_kwargs": {"name": name, "is_nested": is_nested}, "max_steps": 5000}
    a3c_trainer.fit("masked:Trader", tmp_path, mode="serial", **options)
    assert f"come from observation[{name!r}]" in capsys.readouterr().out
    policy = a3c_trainer.load(tmp_path)
    assert a3c_trainer.evaluate(policy, 60, greedy=True).mean > 1.3  # At random, it is 0.5.
    policy.export(tmp_path / "policy.onnx")


def test_a_mask_of_something_else_stays_an_input():
    found = resolve(Request({"env_id": "masked:Trader", "env_kwargs": {"size": 4}}, is_new=True))
    assert not found.values["mask_source"] and "(5,)" in found.values["spaces"]


def test_a_cue_that_is_called_a_mask_stays_an_input():
    assert not resolve(Request({"env_id": "masked:Cued"}, is_new=True)).values["mask_source"]


@pytest.mark.parametrize("how", ["agent", "each"])
def test_a_games_method_gives_each_agents_mask(how):
    values = {"env_id": "games:Fenced", "env_kwargs": {"how": how}, "shared_policy": True}
    found = resolve(Request(values, is_new=True)).values
    agent = Agent(**values, mask_source=found["mask_source"], mask_name=found["mask_name"])
    assert set(agent.trajectory().actions.ravel()) == {0, 1}  # The game raises on a forbidden one.
