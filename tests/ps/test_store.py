import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer import A3C
from a3c_trainer.logdir import checkpoint
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.ps.optimisers import orthogonalised
from a3c_trainer.ps.store import Store
from a3c_trainer.rl.normaliser import Normaliser, moments_of
from a3c_trainer.settings.groups import Learning, Optimiser
from tests.support.agent import Agent

GRADIENTS = np.random.default_rng(0).normal(size=(10, 6)).astype(np.float32)


def new_store(**options):
    options = {"warmup_updates": 0, "halving_updates": None, **options}
    shapes = {"weights": [[6]], "observation": [2]}
    return Store(shapes, np.ones(6, np.float32), Optimiser(**options), Learning())


def test_it_is_the_same_adam_and_clipping_as_in_keras():
    store = new_store(
        learning_rate=0.1, adam_beta1=0.8, adam_beta2=0.95, adam_epsilon=1e-9, max_grad_norm=2
    )
    weights = keras.Variable(np.ones(6, np.float32))
    adam = keras.optimizers.Adam(0.1, 0.8, 0.95, 1e-9, global_clipnorm=2)
    for gradient in GRADIENTS:
        assert store.add_gradient(gradient, 0) == pytest.approx(np.linalg.norm(gradient))
        adam.apply([gradient], [weights])
    np.testing.assert_allclose(store.weights, weights.numpy(), rtol=1e-5)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({"warmup_updates": 3}, [0.025, 0.05, 0.075, 0.1, 0.1]),
        (
            {"halving_updates": 1, "final_rate": 0.3},
            [0.05, 0.1 / 7**0.5, 0.1 / 10**0.5, 0.03, 0.03],
        ),
    ],
)
def test_the_step_size_follows_its_schedule(schedule, expected):
    store, steps = new_store(learning_rate=0.1, **schedule), []
    for _ in range(5):
        before = store.weights[0]
        store.add_gradient(np.ones(6, np.float32), 0)
        steps.append(before - store.weights[0])
    np.testing.assert_allclose(steps, expected, rtol=1e-4)


@pytest.mark.parametrize(("staleness", "late", "pushes"), [(2, 1, 1), (2, 31, 16), (None, 31, 1)])
def test_late_pushes_are_averaged_into_fewer_updates(staleness, late, pushes):
    store = new_store(staleness=staleness)
    for _ in range(500):
        store.add_gradient(GRADIENTS[0], late)
    before = store.version
    norms = [store.add_gradient(GRADIENTS[0], late) for _ in range(160)]
    assert store.version - before == 160 // pushes
    assert max(filter(None, norms)) == pytest.approx(np.linalg.norm(GRADIENTS[0]), rel=1e-5)


def test_an_update_of_nine_gradients_ages_a_run_by_three():
    store, age = new_store(learning_rate=1, halving_updates=3), 3
    store.add_gradient(GRADIENTS[0], 0, count=9)
    assert store.learning_rate == pytest.approx((1 + age) ** -0.5)
    resumed = Store.restore(store.checkpoint({}), Optimiser(), Learning())
    assert (resumed.published.version, resumed.published.age) == (1, age)


def test_adam_takes_the_same_step_in_every_block():
    store = Store({"observation": [1]}, np.zeros(100_001, np.float32), Optimiser(), Learning())
    store.add_gradient(np.full(100_001, 0.01, np.float32), 0)
    np.testing.assert_allclose(store.weights, -store.learning_rate, rtol=1e-3)


@given(st.integers(0, 2**32), st.lists(st.integers(1, 30), min_size=1, max_size=8))
def test_the_normaliser_equals_one_pass_over_everything(seed, sizes):
    rng, normaliser = np.random.default_rng(seed), Normaliser((3,))
    batches = [rng.normal(1e6 * (i % 2), 5, (size, 3)) for i, size in enumerate(sizes)]
    for batch in batches:
        normaliser.add(moments_of(batch), len(batch))
    np.testing.assert_allclose(normaliser.mean, np.concatenate(batches).mean(axis=0))
    np.testing.assert_allclose(normaliser.variance, np.concatenate(batches).var(axis=0), atol=1e-9)


def test_a_resumed_store_goes_on_exactly_as_if_never_stopped(tmp_path):
    run, store = RunDir(tmp_path), new_store(halving_updates=Optimiser().halving_updates)
    for gradient in GRADIENTS[:5]:
        store.normaliser.add(moments_of(gradient.reshape(3, 2)), 3)
        store.add_gradient(gradient, 0)
    store.state = {"target": GRADIENTS, "copies": np.array(3)}
    checkpoint.save(run, store.checkpoint({"steps": 5}))
    resumed = Store.restore(
        checkpoint.load_newest(run, print), Optimiser(warmup_updates=0), Learning()
    )
    for one in (store, resumed):
        for gradient in GRADIENTS[5:]:
            one.normaliser.add(moments_of(gradient.reshape(3, 2)), 3)
            one.add_gradient(gradient, 0)
    np.testing.assert_equal(resumed.checkpoint({}), store.checkpoint({}))


@given(st.integers(0, 2**32), st.integers(1, 12), st.integers(1, 12), st.integers(-25, 12))
def test_orthogonalising_damps_the_singular_values_as_its_formula_says(seed, rows, columns, power):
    matrix = np.random.default_rng(seed).normal(size=(rows, columns)) * 10.0**power
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    expected = left * (values / np.sqrt(values**2 + 1e-5 * np.sum(values**2))) @ right
    expected /= np.sqrt(np.mean(expected**2))
    np.testing.assert_allclose(orthogonalised(matrix.astype(np.float32)), expected, atol=0.02)


def test_muon_moves_hidden_layers_alike_in_every_direction_and_leaves_the_rest_to_adam():
    shapes = {"weights": [[5], [4, 4, 4, 32], [32, 3], [32, 32]], "observation": [1]}
    gradient = np.random.default_rng(0).normal(size=5 + 2048 + 96 + 1024).astype(np.float32)
    gradient[-1024:] = 0  # It is frozen.
    settings = Optimiser(learning_rate=0.1, warmup_updates=0, halving_updates=None, muon=True)
    store = Store(shapes, np.zeros_like(gradient), settings, Learning())
    store.add_gradient(gradient, 0)
    hidden = np.arange(5, 5 + 2048)
    moved = store.weights[hidden].reshape(64, 32)
    np.testing.assert_allclose(np.linalg.svd(moved)[1], 0.3 * 0.1 * 64**0.5, rtol=0.01)
    assert moved.ravel() @ gradient[hidden] < 0
    expected = -0.1 * np.sign(np.delete(gradient, hidden))
    np.testing.assert_allclose(np.delete(store.weights, hidden), expected, rtol=0.01)


def test_muon_leaves_even_a_wide_head_to_adam():
    options = {"muon": True, "warmup_updates": 0, "halving_updates": None, "learning_rate": 0.1}
    agent = Agent("scored:Aim", algo=f"{__name__}:WideHead", hidden_size=64, **options)
    store, before = agent.store, agent.store.weights
    store.add_gradient(np.random.default_rng(0).uniform(1, 2, before.size).astype("f"), 0)
    ends = np.cumsum([np.prod(shape) for shape in store.shapes["weights"]])
    moved = zip(store.shapes["weights"], np.split(before - store.weights, ends), strict=False)
    by_muon = {tuple(shape) for shape, step in moved if not np.allclose(step, 0.1, rtol=0.01)}
    assert by_muon == {(64, 64)} and (64, 40) in store.shapes["weights"]


class WideHead(A3C):
    def heads(self):
        return {**super().heads(), "wide": 40}


def test_weight_decay_is_that_of_keras_and_spares_frozen_weights():
    store = new_store(learning_rate=0.1, weight_decay=0.5, adam_epsilon=1e-9)
    weights = keras.Variable(np.ones(5, np.float32))
    adam = keras.optimizers.AdamW(0.1, 0.5, beta_2=0.99, epsilon=1e-9)
    weights.assign(weights / (1 - 0.1 * 0.5))  # Ours starts only once a weight has had a gradient.
    for gradient in GRADIENTS:
        store.add_gradient(np.append(gradient[:5], np.float32(0)), 0)
        adam.apply([gradient[:5]], [weights])
    np.testing.assert_allclose(store.weights, [*weights.numpy(), 1], atol=1e-5)
