"""A3C's loss, and the algorithm as a whole, in one process."""

import math

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import a3c_trainer
from a3c_trainer import a3c
from a3c_trainer.a3c import A3C, Minibatch, Scheduled
from a3c_trainer.model import Network, Outputs
from a3c_trainer.nn.distributions import Categorical
from a3c_trainer.ps import server
from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.schedule import Schedule
from a3c_trainer.rl.trajectory import Params
from a3c_trainer.settings.groups import Model
from tests.support.agent import Agent
from tests.support.made import context_of


def losses(logits, values, weights=(2, 2), returns=(3, 4), updates=0, scale=1.0, **options):
    """Two steps: actions 0 and 1, each taken with probability 0.5. Weights of 2 give the sum."""
    plain = {"ratio_clip": 0, "value_weight": 0.25, "entropy_weight": 0.1}
    settings = A3C.Settings.parse(plain | {"normalise_advantages": False} | options)
    algorithm = A3C(settings, context_of(decay=Schedule(0, 3, 0.01).decay))
    algorithm.network = lambda *_: Outputs(logits, values, None, None, None)
    column = lambda *x: tf.constant(x, tf.float32)[:, None]  # noqa: E731
    batch = Minibatch(
        observations=None,
        state=None,
        is_first=None,
        actions=tf.constant([[0], [1]]),
        log_probs=tf.math.log(column(0.5, 0.5)),
        returns=column(*returns),
        sample_weights=column(*weights),
        extras={},
    )
    params = Params(None, None, None, None, value_scale=tf.constant([scale]), version=updates)
    total, outputs = algorithm.loss(params, batch, algorithm.scheduled(updates))
    return {"total": total, **outputs}


def gradients(name, probabilities=(0.75, 0.25), **options):
    """With values of 1 and 5 and returns of 3 and 4, the advantages are 2 and -1."""
    logits = tf.Variable(tf.math.log([[probabilities]] * 2))
    values = tf.Variable([[1.0], [5.0]])
    with tf.GradientTape() as tape:
        loss = losses(logits, values, **options)[name]
    by_logits, by_values = tape.gradient(loss, [logits, values], unconnected_gradients="zero")
    return float(loss), by_logits.numpy()[:, 0], by_values.numpy()[:, 0]


def test_the_policy_loss_moves_only_the_policy():
    loss, by_logits, by_values = gradients("policy_loss")
    assert loss == pytest.approx(-2 * math.log(0.75) + math.log(0.25))
    # The advantage times (probabilities - one-hot action).
    np.testing.assert_allclose(by_logits, [[-0.5, 0.5], [-0.75, 0.75]], atol=1e-6)
    assert not by_values.any()


def test_the_value_loss_moves_only_the_values():
    loss, by_logits, by_values = gradients("value_loss")
    assert loss == pytest.approx(4 + 1)
    np.testing.assert_allclose(by_values, [-4, 2])
    assert not by_logits.any()


def test_the_total_rewards_entropy():
    entropy = 2 * scipy.stats.entropy([0.75, 0.25])
    assert gradients("entropy")[0] == pytest.approx(entropy)
    expected = gradients("policy_loss")[0] + 0.25 * 5 - 0.1 * entropy
    assert gradients("total")[0] == pytest.approx(expected, abs=1e-6)
    expected -= 0.1 * 3 * (math.log(0.75) + math.log(0.25))
    assert gradients("total", log_barrier=3)[0] == pytest.approx(expected, abs=1e-6)


def test_the_clip_stops_a_policy_that_has_moved_far_enough_but_lets_it_come_back():
    loss, by_logits, _ = gradients("policy_loss", ratio_clip=0.2)  # Ratios 1.5 and 0.5.
    assert loss == pytest.approx(-(1.2 * 2 - 0.8)) and not by_logits.any()
    loss, by_logits, _ = gradients("policy_loss", (0.25, 0.75), ratio_clip=0.2)
    assert loss == pytest.approx(-(0.5 * 2 - 1.5))
    np.testing.assert_allclose(by_logits, [[-0.75, 0.75], [-0.375, 0.375]], atol=1e-6)


def test_the_entropy_bonus_decays_and_later_the_clip_narrows():
    settings = A3C.Settings(entropy_weight=1, ratio_clip=1, advantage_floor=3)
    algorithm = A3C(settings, context_of(decay=Schedule(0, 3, 0.125).decay))
    expected = [Scheduled(1, 1, -3), (0.5, 1, -3), (1 / 6, 0.5, -6), (0.125, 0.375, -8)]
    np.testing.assert_allclose([algorithm.scheduled(n) for n in (0, 3, 35, 10**9)], expected, 1e-6)
    loss, _, _ = gradients("policy_loss", ratio_clip=0.2, updates=35)
    assert loss == pytest.approx(-(1.1 * 2 - 0.9))
    lost = gradients("total", updates=15)[0] - gradients("total")[0]  # A quarter is left.
    assert lost == pytest.approx(0.75 * 0.1 * gradients("entropy")[0], abs=1e-6)


def test_a_floor_softens_a_failure_for_the_policy_alone_until_it_has_sunk():
    _, by_logits, by_values = gradients("total", advantage_floor=0.5, entropy_weight=0)
    np.testing.assert_allclose(by_logits, [[-0.5, 0.5], [-0.375, 0.375]], atol=1e-6)
    np.testing.assert_allclose(by_values, [-1, 0.5])
    late = gradients("policy_loss", advantage_floor=0.5, updates=35)
    assert late[0] == pytest.approx(gradients("policy_loss")[0])


def test_the_losses_are_in_the_units_of_the_value_scale():
    assert gradients("value_loss", scale=2.0)[0] == pytest.approx(5 / 4)
    assert not gradients("value_loss", scale=0.0)[2].any()  # The server has seen no reward yet.


@pytest.mark.parametrize("returns", [(3, 4), (2, 6)])  # The advantages differ, or are equal.
def test_with_standardising_the_scale_of_rewards_changes_no_gradient(returns):
    def by_outputs(scale):
        logits, values = tf.Variable(tf.zeros([2, 1, 2])), tf.Variable([[scale], [5 * scale]])
        options = {"returns": np.float32(returns) * scale, "normalise_advantages": True}
        with tf.GradientTape() as tape:
            total = losses(logits, values, **options)["total"]
        return np.concatenate([g.numpy().ravel() for g in tape.gradient(total, [logits, values])])

    np.testing.assert_allclose(by_outputs(1.0), by_outputs(2.0**40), atol=1e-4)


def test_nothing_is_learned_from_a_reset_step():
    _, by_logits, by_values = gradients("total", weights=(2, 0))
    assert by_logits[0].any() and not by_logits[1].any()
    np.testing.assert_allclose(by_values, [-1, 0])


@given(st.integers(0, 2**32))
def test_standardising_counts_each_step_by_its_weight(seed):
    rng = np.random.default_rng(seed)
    values, counts = rng.normal(5, 3, 40).astype(np.float32), rng.permutation(40) % 3
    ours = a3c.standardised(values, counts.astype(np.float32))[0].numpy()
    expected = scipy.stats.zscore(np.repeat(values, counts))
    np.testing.assert_allclose(np.repeat(ours, counts), expected, atol=1e-4)


@pytest.mark.parametrize(("cut", "value"), [(True, 10.0), (False, 2.63)])
def test_a_time_limit_is_not_a_death(cut, value):
    kwargs = {"length": 5, "constant": True, "cut": cut}
    agent = Agent(
        "Counter-v0",
        env_kwargs=kwargs,
        gamma=0.9,
        gae_lambda=1,
        rollout_length=6,
        learning_rate=0.01,
        reuse=1,
    )
    for _ in range(400):
        agent.update()
    values = agent.network(agent.params(), tf.zeros([1, 1, 1])).values
    assert float(values[0, 0]) == pytest.approx(value, rel=0.03)


def test_the_learner_replays_the_recurrent_state_that_acted():
    agent = Agent("Faulty-v0", ["classic"], preset="classic")
    agent.store.weights *= 3  # So that the state matters.
    replay = agent.algorithm.replay
    batches = [replay.minibatch(replay.add(agent.trajectory())[0]) for _ in range(4)]
    assert any(b.is_first[1:].any() for b in batches) and any(b.state.any() for b in batches)
    for batch in batches:
        outputs = agent.network(agent.params(), batch.observations, batch.state, batch.is_first)
        log_probs = Categorical(2).log_prob(outputs.policy, batch.actions)
        np.testing.assert_allclose(log_probs, batch.log_probs, atol=1e-5)


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "Blackjack-v1", "Pendulum-v1", "Faulty-v0"])
def test_other_environments_train(env_id):
    agent = Agent(env_id)
    before = agent.store.weights
    for _ in range(3):
        agent.update()
    assert np.isfinite(agent.store.weights).all() and (agent.store.weights != before).any()


@pytest.mark.parametrize(("elements", "deviation"), [(1, 1), (3, 1), (12, 0.5)])
def test_a_new_policy_with_many_actions_has_less_noise_in_each(elements, deviation):
    algorithm = A3C(A3C.Settings(), context_of(action_space=Box(-1, 1, (elements,))))
    network = Network(Layout(vector=1), Model(normalise=False), algorithm.heads, seed=0)
    flat = np.concatenate([w.ravel() for w in network.weights.initial()])
    outputs = network(Params(tf.constant(flat), None, None, 0, 1, 0), tf.zeros([1, 1, 1])).policy
    mean, log_std = algorithm.distribution.split(outputs)
    assert not np.any(mean) and np.exp(log_std) == pytest.approx(deviation)


@pytest.mark.parametrize(("age", "expected"), [(0, 0.8), (500, 0.4), (1000, 0), (9000, 0)])
def test_the_noise_of_continuous_actions_is_correlated_at_first(age, expected):
    agent = Agent("Pendulum-v1", noise_correlation=0.8, rollout_length=2000)
    agent.optimiser.params = agent.params()._replace(flat=0 * agent.params().flat, age=age)
    actions = agent.trajectory().actions[:, :, 0]
    found = np.corrcoef(actions[:-1].ravel(), actions[1:].ravel())[0, 1]
    assert found == pytest.approx(expected, abs=0.05)


def test_the_defaults_drive_up_the_mountain_though_standing_still_costs_least(tmp_path):
    options = {"mode": "serial", "max_steps": 100_000, "target_score": 60}
    run = a3c_trainer.fit("MountainCarContinuous-v0", tmp_path, **options)
    assert a3c_trainer.evaluate(run.log_dir).mean > 60


@pytest.mark.parametrize(("target", "last"), [(None, 0.1), (9, 1)])
def test_the_learning_rate_fades_with_the_budget_but_not_beside_a_target(tmp_path, target, last):
    options = {"halving_updates": 10**9, "warmup_updates": 0, "learning_rate": 1e-3, "reuse": 1}
    options |= {"max_steps": 8000, "target_score": target, "total_envs": 2, "mode": "serial"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server, "FLUSH_SECONDS", 0)
        a3c_trainer.fit("aimed:Level", tmp_path, **options)
    events = EventAccumulator(str(tmp_path / "events"), {"scalars": 0}).Reload()
    points = np.array([(x.step, x.value) for x in events.Scalars("diagnostics/learning_rate")])
    shares = np.interp([3000, 7600], *points.T) / 1e-3
    assert shares == pytest.approx([1, last], abs=0.02)
