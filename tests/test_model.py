"""The networks."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from a3c_trainer import model
from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.trajectory import Params
from a3c_trainer.settings.groups import Model
from tests.support.agent import Agent


def test_the_classic_network_is_the_originals():
    agent = Agent("PongDeterministic-v3", ["classic", "classic atari"], preset="classic")
    convs = (9 * 32 + 32) + 3 * (9 * 32 * 32 + 32)
    assert agent.store.weights.size == convs + (288 + 256 + 1) * 4 * 256 + 257 * 6 + 257
    *_, lstm_bias, policy, _, value, _ = agent.network.weights.initial()
    assert lstm_bias.reshape(4, 256).mean(axis=1).tolist() == [0, 1, 0, 0]
    np.testing.assert_allclose(np.linalg.norm(policy, axis=0), 0.01, rtol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(value, axis=0), 1, rtol=1e-5)
    assert (agent.algorithm.replay.gradients, agent.algorithm.replay.pieces) == (1, 1)


def test_the_network_sees_the_newest_frame_and_the_changes_since_the_others():
    assert model.differences(tf.constant([[1.0, 3.0, 7.0]])).numpy().tolist() == [[6, 4, 7]]
    pixels = np.random.default_rng(0).random((8, 2), np.float32)
    expected = np.stack([pixels[:, 1] - pixels[:, 0], pixels[:, 1]], axis=1)
    np.testing.assert_allclose(model.differences(tf.constant(pixels)), expected, atol=1e-6)


def test_a_large_network_gets_each_gradient_in_its_place_and_zeros_for_an_unused_head():
    heads = {"policy": 3, "unused": 5}
    network = model.Network(Layout(vector=400), Model(normalise=False), heads.copy, seed=0)
    initial = network.weights.initial()
    flat, x = tf.concat([w.ravel() for w in initial], 0), tf.fill([1, 1, 400], 0.1)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([flat, pieces := [*map(tf.constant, initial)]])
        ours = network(Params(flat, None, None, None, None, 0), x).policy
        a, b, c, d, e, f, *_ = pieces
        plain = tf.tanh(tf.tanh(x @ a + b) @ c + d) @ e + f
    expected = tape.gradient(plain, pieces, unconnected_gradients="zero")
    expected = np.concatenate([np.ravel(gradient) for gradient in expected])
    np.testing.assert_allclose(tape.gradient(ours, flat), expected, atol=1e-6)


@pytest.mark.parametrize("has_avx512", [False, True])
def test_one_image_alone_is_valued_as_it_is_in_a_batch(has_avx512, monkeypatch):
    monkeypatch.setattr(model, "HAS_AVX512", has_avx512)
    agent = Agent("PongDeterministic-v3", envs_per_worker=1, normalise=False)
    trajectory = agent.trajectory()
    values = agent.network(agent.params(), trajectory.observations).values
    assert np.ptp(values) > 1e-3
    np.testing.assert_allclose(trajectory.values, values, atol=1e-5)


def test_another_head_takes_any_input_and_reads_its_weights_from_the_parameters():
    def heads():
        critic = keras.Sequential([keras.Input([5]), keras.layers.Dense(1)])
        return {"policy": 2, "guess": 3, "q": critic}

    network = model.Network(Layout(vector=4), Model(hidden_size=8, normalise=False), heads, seed=0)
    # With no value head, there is only one body.
    assert [w.shape for w in network.weights.initial()[::2]] == [
        (4, 8),
        (8, 8),
        (8, 2),
        (8, 3),
        (5, 1),
    ]
    flat = tf.concat(
        [tf.zeros(sum(w.size for w in network.weights.initial()) - 6), tf.range(6.0)], 0
    )
    params = Params(flat, None, None, None, None, 0)
    outputs = network(params, tf.fill([1, 1, 4], 2.0))
    assert network.head(params, "guess", outputs.features).shape == (1, 1, 3)
    q = network.head(params, "q", tf.concat([outputs.inputs[0], [[10.0]]], 1))
    assert (
        q.numpy().tolist() == [[2 * (0 + 1 + 2 + 3) + 10 * 4 + 5]]
        and not outputs.values.numpy().any()
    )


@pytest.mark.parametrize("layer_norm", [False, True])
def test_layer_norm_hides_the_size_of_the_first_layers_sums(layer_norm):
    settings = Model(hidden_size=8, normalise=False, activation="relu", layer_norm=layer_norm)
    network = model.Network(Layout(vector=4), settings, lambda: {"policy": 2}, seed=0)
    flat = np.concatenate([w.ravel() for w in network.weights.initial()])
    params = Params(tf.constant(flat), None, None, None, None, 0)
    small, large = (network(params, tf.fill([1, 1, 4], x)).features for x in (1.0, 3.0))
    assert np.any(small)
    np.testing.assert_allclose(large, small if layer_norm else 3 * small, atol=1e-3)


@pytest.mark.parametrize(("shared_body", "bodies"), [(False, 2), (True, 1)])
def test_a_vectors_policy_and_value_share_a_body_only_if_asked(shared_body, bodies):
    agent = Agent("CartPole-v1", hidden_size=8, shared_body=shared_body)
    assert agent.store.weights.size == bodies * (5 * 8 + 9 * 8) + 9 * 2 + 9


@pytest.mark.parametrize("layers", [1, 3])
def test_a_vector_passes_through_as_many_layers_as_are_asked_for(layers):
    agent = Agent("CartPole-v1", hidden_size=8, hidden_layers=layers, shared_body=True)
    assert agent.store.weights.size == 5 * 8 + (layers - 1) * 9 * 8 + 9 * 2 + 9
