"""Ape-X's loss, targets, priorities and exploration."""

import numpy as np
import pytest
import tensorflow as tf

from a3c_trainer.algorithms import apex
from a3c_trainer.algorithms.apex import ApeX, EpsilonGreedy
from a3c_trainer.model import Outputs
from a3c_trainer.rl.replay import Transitions
from a3c_trainer.rl.trajectory import Params
from tests.support.agent import Agent
from tests.support.made import context_of


def tabular(table, scale=1.0):
    """Parameters whose row for each state has its value, and then each action's advantage."""
    return Params(tf.Variable(table, dtype=tf.float32), None, None, None, tf.constant([scale]), 0)


def loss_and_gradients(scale=1.0):
    """From state 0 to state 1, by action 0 with a reward of 1, and by action 1 with an ending.

    Q is (3, 1) in state 0. In state 1 it is (4, 6), so action 1 is picked there, of which the
    target network's (20, 10) gives 10. With a discount of 0.5, the targets are 6 and 2.
    """
    algorithm = ApeX(ApeX.Settings(), context_of())

    def network(params, states):
        rows = tf.gather(params.flat, states)
        return Outputs(rows[..., 1:] / params.value_scale, rows[..., 0], None, None, None)

    algorithm.network = network
    online, target = (
        tabular([[2, 8, 6], [5, 0, 2]], scale),
        tabular([[0, 0, 0], [15, 10, 0]], scale),
    )
    batch = Transitions(
        observations=np.int32([0, 0]),
        actions=np.int32([0, 1]),
        rewards=np.float32([1, 2]),
        discounts=np.float32([0.5, 0]),
        next_observations=np.int32([1, 1]),
        sample_weights=np.float32([1, 2]),
        extras={},
        next_extras={},
    )
    with tf.GradientTape() as tape:
        loss, outputs = algorithm.loss(online, batch, target)
    gradients = tape.gradient(loss, [online.flat, target.flat], unconnected_gradients="zero")
    return float(loss), outputs, *(tf.convert_to_tensor(g).numpy() for g in gradients)


def test_the_loss_is_duelling_double_q_learnings_in_the_units_of_the_value_scale():
    loss, outputs, _, _ = loss_and_gradients()
    assert outputs["td_errors"].numpy().tolist() == [3, 1] and float(outputs["q_value"]) == 2
    assert loss == (9 + 2 * 1) / 2 == 4 * loss_and_gradients(scale=2.0)[0]


def test_gradient_reaches_the_state_that_was_left_and_neither_the_next_nor_the_target_network():
    _, _, by_online, by_target = loss_and_gradients()
    # By Q, it is -3 and -2. The value gets the sum, and each advantage its part less the mean.
    assert by_online.tolist() == [[-5, -0.5, 0.5], [0, 0, 0]] and not by_target.any()


def watched(agent):
    """For each step of the optimiser: the places drawn, the batch, the target and the errors."""
    steps, step, replay = [], agent.optimiser.step, agent.algorithm.replay
    draw = replay.draw

    def drawing(count):
        steps.append([*draw(count)])
        return steps[-1]

    def stepping(batch, target):
        outputs = step(batch, target)
        steps[-1] += [target, outputs["td_errors"]]
        return outputs

    replay.draw, agent.optimiser.step = drawing, stepping
    return steps


def test_the_target_network_is_a_copy_that_lags_and_a_new_learner_takes_it_over():
    agent = Agent("Acrobot-v1", algo="apex", target_updates=3, batch_size=48, replay_start=1)
    steps = watched(agent)
    agent.update()
    assert [int(target.version) for _, _, target, _ in steps] == [0, 1, 1, 1, 4, 4, 4, 7]
    assert (steps[1][2].flat == steps[3][2].flat).all() and (
        steps[3][2].flat != steps[4][2].flat
    ).any()
    assert agent.server.state["version"] == 7


def test_a_workers_first_priorities_are_the_errors_that_the_learner_finds():
    options = {"normalise_rewards": True, "batch_size": 64, "reuse": 1, "replay_start": 1}
    agent = Agent("Acrobot-v1", algo="apex", **options)
    agent.store.rewards.add(np.array([[-1.0, 0.01], [4.0, 0.01]]), 100)
    agent.store.add_gradient(np.random.default_rng(0).random(agent.store.weights.size), 0)
    assert agent.optimiser.pull().value_scale > 10
    annotated = agent.algorithm.annotate(agent.trajectory(), agent.params())
    first_errors, steps = annotated.extras["td_errors"], watched(agent)
    agent.algorithm.learn(annotated, agent.optimiser)
    [((times, envs), _, _, errors)] = steps
    assert errors == pytest.approx(first_errors[times, envs], abs=1e-4)


def test_before_the_first_update_priorities_do_not_depend_on_the_size_of_the_rewards():
    for reward in (1e-3, 1e3):
        agent = Agent("Counter-v0", ["vector"], algo="apex", env_kwargs={"reward": reward})
        annotated = agent.algorithm.annotate(agent.trajectory(), agent.params())
        assert (annotated.extras["td_errors"] == 1).all()


@pytest.mark.parametrize("colour", [False, True])
def test_stacks_come_back_exactly_from_frames_kept_once(colour):
    kwargs = {"max_num_frames_per_episode": 90}
    options = {"frame_stack": 3, "colour": colour, "env_kwargs": kwargs, "rollout_length": 20}
    agent = Agent("ALE/Pong-v5", algo="apex", priority=0, replay_steps=100, **options)
    agent.trajectory()
    steps, replay = agent.trajectory(), agent.algorithm.replay
    agent.algorithm.learn(agent.algorithm.annotate(steps, agent.params()), agent.optimiser)
    frames = replay.steps["frames"]
    assert not steps.valid.all() and frames.shape == (23, 5, 42 * 42 * (3 if colour else 1))
    assert agent.algorithm.replay_bytes == frames.nbytes
    (times, envs), batch = replay.draw(200)
    assert steps.valid[times, envs].all()
    assert len(set(zip(envs, times, strict=True))) == steps.valid.sum()
    assert (batch.observations == steps.observations[times, envs]).all()
    ends = replay.steps["ends"][times, envs]
    assert (batch.next_observations == steps.observations[ends, envs]).all()


def test_environments_explore_at_the_papers_rates_and_only_the_greedy_half_is_scored():
    greed = [apex.greed_of(worker, num_envs=4, num_workers=2) for worker in (0, 1)]
    assert (8 * np.ravel(greed)).tolist() == [8, 0, 4, 2, 6, 1, 5, 3]
    agent = Agent("CartPole-v1", algo="apex", rollout_length=200)
    assert agent.algorithm.distribution.epsilon == pytest.approx([0.4**8, 0.4])
    rollout = agent.runner.roll_out()
    assert len(rollout.episodes) == rollout.trajectory.terminated[:, 0].sum() > 0

    outputs = np.float32([[0, 1, 0, 0]] * 20_000)
    actions, _ = EpsilonGreedy(4, 0.4).sample(outputs, np.random.default_rng(0))
    assert np.bincount(actions) / 20_000 == pytest.approx([0.1, 0.7, 0.1, 0.1], abs=0.01)
