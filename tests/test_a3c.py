"""The algorithm, in one process."""

import math

import faulty  # noqa: F401  (It registers the environments.)
import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer import a3c, model
from a3c_trainer.environments.vector import Batch
from a3c_trainer.nn.distributions import Categorical, Gaussian
from a3c_trainer.ps.store import Store
from a3c_trainer.rl.recent import Minibatch, Replay
from a3c_trainer.settings import defaults as recipes
from a3c_trainer.settings import groups as config
from a3c_trainer.settings.groups import Settings
from tests.support.harness import wait_for


class Agent:
    """A runner, a learner and a store, stepped in turn."""

    def __init__(self, env_id, **options):
        self.settings = settings = Settings(env_id, **{"envs_per_worker": 2, **options})
        rng = np.random.default_rng(0)
        self.envs = Batch(settings, rng)
        self.network = model.Network(self.envs.layout, self.envs.action_space, settings)
        self.learner = a3c.Learner(self.network, settings)
        initial = self.network.initial
        shapes = {
            "weights": [w.shape for w in initial],
            "observation": self.envs.observations[0].shape,
        }
        self.store = Store(shapes, np.concatenate([w.ravel() for w in initial]), settings)
        self.runner = a3c.Runner(self.envs, self.network, self.weights(), settings, rng)
        self.replay = Replay(settings, rng)

    def weights(self):
        return self.store.published

    def update(self):
        self.runner.weights = self.weights()
        for draw in self.replay.add(self.runner.roll_out().sequences):
            gradient, _, values = self.learner.gradient(self.weights(), self.replay.minibatch(draw))
            self.store.add_gradient(gradient, 0)
            self.replay.revalue(draw, values)

    def next_minibatch(self):
        return self.replay.minibatch(self.replay.add(self.runner.roll_out().sequences)[0])


def losses(
    logits,
    values,
    ratio_clip=0.0,
    weights=(2, 2),
    returns=(3, 4),
    standardise=False,
    cooling=(1.0, 1.0),
):
    """Two steps: actions 0 and 1, each taken with probability 0.5. Weights of 2 give the sum."""
    settings = Settings(
        ratio_clip=ratio_clip,
        value_weight=0.25,
        entropy_weight=0.1,
        normalise_advantages=standardise,
    )
    column = lambda *x: tf.constant(x, tf.float32)[:, None]  # noqa: E731
    batch = Minibatch(
        observations=None,
        state=None,
        remembers=None,
        actions=tf.constant([[0], [1]]),
        log_probs=tf.math.log(column(0.5, 0.5)),
        returns=column(*returns),
        weights=column(*weights),
    )
    return a3c.losses_of(batch, Categorical(2), logits, values, settings, config.Cooling(*cooling))


def gradients(name, probabilities=(0.75, 0.25), **options):
    """With values of 1 and 5 and returns of 3 and 4, the advantages are 2 and -1."""
    logits = tf.Variable(tf.math.log([[probabilities]] * 2))
    values = tf.Variable([[1.0], [5.0]])
    with tf.GradientTape() as tape:
        loss = getattr(losses(logits, values, **options), name)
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


def test_the_clip_stops_a_policy_that_has_moved_far_enough_but_lets_it_come_back():
    loss, by_logits, _ = gradients("policy_loss", ratio_clip=0.2)  # Ratios 1.5 and 0.5.
    assert loss == pytest.approx(-(1.2 * 2 - 0.8)) and not by_logits.any()
    loss, by_logits, _ = gradients("policy_loss", (0.25, 0.75), ratio_clip=0.2)
    assert loss == pytest.approx(-(0.5 * 2 - 1.5))
    np.testing.assert_allclose(by_logits, [[-0.75, 0.75], [-0.375, 0.375]], atol=1e-6)


def test_cooling_lowers_the_entropy_bonus_and_later_narrows_the_clip():
    settings = Settings(halving_updates=3, final_rate=0.125)
    assert [settings.cooling(n) for n in (0, 3, 35, 10**9)] == [
        (1, 1),
        (0.5, 1),
        (1 / 6, 0.5),
        (0.125, 0.375),
    ]
    loss, _, _ = gradients("policy_loss", ratio_clip=0.2, cooling=(1, 0.5))
    assert loss == pytest.approx(-(1.1 * 2 - 0.9))
    lost = gradients("total", cooling=(0.25, 1))[0] - gradients("total")[0]
    assert lost == pytest.approx(0.75 * 0.1 * gradients("entropy")[0], abs=1e-6)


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


@pytest.mark.parametrize("returns", [(3, 4), (2, 6)])  # The advantages differ, or are equal.
def test_with_standardising_the_scale_of_rewards_changes_no_gradient(returns):
    def by_outputs(scale):
        logits, values = tf.Variable(tf.zeros([2, 1, 2])), tf.Variable([[scale], [5 * scale]])
        with tf.GradientTape() as tape:
            total = losses(
                logits, values, returns=np.float32(returns) * scale, standardise=True
            ).total
        return np.concatenate([g.numpy().ravel() for g in tape.gradient(total, [logits, values])])

    np.testing.assert_allclose(by_outputs(1.0), by_outputs(2.0**40), atol=1e-4)


def test_distributions_agree_with_scipy():
    rng = np.random.default_rng(0)
    probabilities = np.array([0.6, 0.3, 0.1])
    logits = np.tile(np.log(probabilities) + 7, (20_000, 1)).astype(np.float32)
    actions, log_probs = Categorical(3).sample(logits, rng)
    np.testing.assert_allclose(np.bincount(actions) / len(actions), probabilities, atol=0.01)
    np.testing.assert_allclose(log_probs, np.log(probabilities)[actions], atol=1e-5)

    outputs, normal = np.tile(np.float32([3, np.log(2)]), (20_000, 1)), scipy.stats.norm(3, 2)
    actions, log_probs = Gaussian(1).sample(outputs, rng)
    assert scipy.stats.kstest(actions[:, 0], normal.cdf).statistic < 0.02
    for ours in (log_probs, Gaussian(1).log_prob(outputs, actions)):
        np.testing.assert_allclose(ours, normal.logpdf(actions[:, 0]), atol=1e-4)
    np.testing.assert_allclose(Gaussian(1).entropy(outputs), normal.entropy(), atol=1e-5)


def test_short_episodes_arrive_whole_and_in_order():
    runner = Agent("Counter-v0", rollout_length=6).runner
    first, second = runner.roll_out(), runner.roll_out()
    assert first.sequences.observations[:, 1, 0].tolist() == [0, 1, 2, 3, 0, 1, 2]
    assert second.sequences.observations[:, 1, 0].tolist() == [2, 3, 0, 1, 2, 3, 0]
    assert first.sequences.acted[:, 0].tolist() == [1, 1, 1, 0, 1, 1]
    assert first.sequences.terminated[:, 0].tolist() == [0, 0, 1, 0, 0, 0]
    assert (first.steps, second.steps) == (10, 8)
    assert [episode[:2] for episode in first.episodes + second.episodes] == [(3, 3)] * 6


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
    _, values, _ = agent.network(
        agent.weights(), tf.zeros([1, 1, 1]), tf.zeros([1, 0]), tf.ones([1, 1])
    )
    assert float(values[0, 0]) == pytest.approx(value, rel=0.03)


def test_the_learner_replays_the_recurrent_state_that_acted():
    agent = Agent("Faulty-v0", preset="classic", **recipes.CLASSIC)
    agent.store.weights *= 3  # So that the state matters.
    batches = [agent.next_minibatch() for _ in range(4)]
    assert any(not b.remembers.all() for b in batches) and any(b.state.any() for b in batches)
    for batch in batches:
        outputs, _, _ = agent.network(
            agent.weights(), batch.observations, batch.state, batch.remembers
        )
        log_probs = Categorical(2).log_prob(outputs, batch.actions)
        np.testing.assert_allclose(log_probs, batch.log_probs, atol=1e-5)


def test_the_classic_network_is_the_originals():
    agent = Agent("PongDeterministic-v3", preset="classic", **recipes.CLASSIC)
    convs = (9 * 32 + 32) + 3 * (9 * 32 * 32 + 32)
    assert agent.store.weights.size == convs + (288 + 256 + 1) * 4 * 256 + 257 * 6 + 257
    *_, lstm_bias, policy, _, value, _ = agent.network.initial
    assert lstm_bias.reshape(4, 256).mean(axis=1).tolist() == [0, 1, 0, 0]
    np.testing.assert_allclose(np.linalg.norm(policy, axis=0), 0.01, rtol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(value, axis=0), 1, rtol=1e-5)
    assert agent.settings.gradient_plan(span=20) == (1, 1)


def test_the_network_sees_the_newest_frame_and_the_changes_since_the_others():
    assert model.differences(tf.constant([[1.0, 3.0, 7.0]])).numpy().tolist() == [[6, 4, 7]]


def test_one_image_alone_is_valued_as_it_is_in_a_batch():
    agent = Agent("PongDeterministic-v3", envs_per_worker=1, normalise=False)
    sequences = agent.runner.roll_out().sequences
    _, values, _ = agent.network(agent.weights(), sequences.observations, sequences.state[0], None)
    assert np.ptp(values) > 1e-3
    np.testing.assert_allclose(sequences.values, values, atol=1e-5)


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "Blackjack-v1", "Pendulum-v1", "Faulty-v0"])
def test_other_environments_train(env_id):
    agent = Agent(env_id)
    before = agent.store.weights
    for _ in range(3):
        agent.update()
    assert np.isfinite(agent.store.weights).all() and (agent.store.weights != before).any()


def test_a_new_shape_is_an_error_rather_than_a_new_trace():
    agent = Agent("Counter-v0")
    agent.update()
    narrower = Minibatch(*(field[:, :1] for field in agent.next_minibatch()))
    with pytest.raises(ValueError, match="traced for shapes"):
        agent.learner.gradient(agent.weights(), narrower)


def test_a_slow_learner_holds_the_runner_back_so_that_lag_is_bounded():
    agent = Agent("Counter-v0", env_kwargs={"length": 999}, rollout_length=5)
    agent.runner.start()
    wait_for(lambda: agent.envs.observations[0, 0] == 10)  # One in the queue, one in hand.
    assert agent.runner.rollouts.get().sequences.observations[0, 0, 0] == 0
    wait_for(lambda: agent.envs.observations[0, 0] == 15 and agent.runner.rollouts.full())


def test_the_first_action_follows_the_global_weights_and_not_the_local_ones():
    agent = Agent("Counter-v0")
    weights = agent.weights()
    sizes = [array.size for array in agent.network.initial]
    np.split(weights.flat, np.cumsum(sizes))[-4][:] = [0, 0, 100]  # The policy's bias.
    pushed = []

    class Server:
        def join(self, *_):
            assert not agent.envs.observations.any()  # Nothing has stepped.
            return weights

        def pull(self):
            return weights

        def push(self, gradient, losses, fresh):
            pushed.append(fresh)
            raise StopIteration

    with pytest.raises(StopIteration):
        a3c.train(agent.envs, Server(), agent.settings, np.random.default_rng(0))
    assert (pushed[0].sequences.actions == 2).all()
