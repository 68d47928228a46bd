"""ONNX, and the check that every export makes of itself."""

import cv2
import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import a3c_trainer
from a3c_trainer.evaluation import exported_policy
from tests.release.directories import unpack


@pytest.mark.parametrize("name", ["pong", "impala-lstm"])
def test_onnxruntime_chooses_the_same_actions(tmp_path, name):
    policy = a3c_trainer.load(unpack(name, tmp_path / "log"))
    policy.export(tmp_path / "policy.onnx")
    session, env = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), policy.make_env()
    player = a3c_trainer.load(tmp_path / "log")  # It steers, since ONNX's samples take no seed.
    is_over, same, chosen = True, 0, set()
    for step in range(2000):
        if is_over:
            observation, _ = env.reset(seed=step)
            state = np.zeros(session.get_inputs()[1].shape, np.float32)
            policy.reset()
            player.reset(seed=step)
        inputs = {"observation": np.asarray(observation), "state": state}
        action, state = session.run(["action", "next_state"], inputs)
        same += action == policy.act(observation, greedy=True)
        chosen.add(int(action))
        observation, _, *endings, _ = env.step(player.act(observation))
        is_over = any(endings)
    assert same >= 1998 and len(chosen) > 1


def test_nested_observations_and_actions_get_a_name_for_each_part(tmp_path):
    kwargs = {"sees": "dict", "does": "choice_and_amount"}
    a3c_trainer.fit("toys:Cue-v0", tmp_path / "log", mode="serial", env_kwargs=kwargs, max_steps=1)
    a3c_trainer.load(tmp_path / "log").export(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    inputs = ["observation_camera", "observation_more_a", "observation_more_b", "state"]
    assert [one.name for one in session.get_inputs()] == inputs
    assert {"action_move", "action_how_0", "action_how_1"} < {x.name for x in session.get_outputs()}


def test_an_export_that_plays_otherwise_is_not_kept(tmp_path, monkeypatch):
    def nearest(old, new):
        rows, columns = (
            np.eye(a, dtype="f")[np.arange(b) * a // b] for a, b in zip(old, new, strict=True)
        )
        return rows, columns.T

    monkeypatch.setattr(exported_policy, "_resizing", nearest)
    (tmp_path / "policy.onnx").write_text("an older one")
    with pytest.raises(a3c_trainer.RunError, match="differs from the checkpoint"):
        a3c_trainer.load(unpack("pong", tmp_path / "log")).export(tmp_path / "policy.onnx")
    assert (tmp_path / "policy.onnx").read_text() == "an older one"


@given(st.tuples(st.integers(8, 90), st.integers(8, 90)), st.integers(16, 50))
def test_the_matrices_resize_as_opencv_does(shape, size):
    picture = np.random.default_rng(size).random(shape, np.float32)
    rows, columns = exported_policy._resizing(shape, (size, size))
    expected = cv2.resize(picture, (size, size), interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(rows @ picture @ columns, expected, atol=2e-3)
