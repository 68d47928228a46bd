"""The runner, the optimiser and the worker's loop."""

import time

import numpy as np
import pytest
import tensorflow as tf

from a3c_trainer import UsageError
from a3c_trainer.algorithms import loops
from tests.support.agent import Agent
from tests.support.harness import wait_for


def test_short_episodes_arrive_whole_and_in_order():
    runner = Agent("Counter-v0", rollout_length=6).runner
    first, second = runner.roll_out(), runner.roll_out()
    assert first.trajectory.observations[:, 1, 0].tolist() == [0, 1, 2, 3, 0, 1, 2]
    assert second.trajectory.observations[:, 1, 0].tolist() == [2, 3, 0, 1, 2, 3, 0]
    assert first.trajectory.valid[:, 0].tolist() == [1, 1, 1, 0, 1, 1]
    assert first.trajectory.is_first[:, 0].tolist() == [1, 0, 0, 0, 1, 0, 0]
    assert first.trajectory.terminated[:, 0].tolist() == [0, 0, 1, 0, 0, 0]
    assert (first.steps, second.steps) == (10, 8)
    assert [episode[:2] for episode in first.episodes + second.episodes] == [(3, 3)] * 6


def test_a_slow_learner_holds_the_runner_back_so_that_lag_is_bounded():
    agent = Agent("Counter-v0", env_kwargs={"length": 999}, rollout_length=5)
    agent.runner.start()
    wait_for(lambda: agent.envs.monitor.now.frames[0, 0] == 10)  # One in the queue, one in hand.
    assert agent.runner.rollouts.get().trajectory.observations[0, 0, 0] == 0
    wait_for(lambda: agent.envs.monitor.now.frames[0, 0] == 15 and agent.runner.rollouts.full())


def test_a_runner_that_takes_turns_acts_only_when_it_is_asked():
    agent = Agent("Counter-v0", env_kwargs={"length": 999}, rollout_length=5)
    agent.runner.take_turns()
    agent.runner.start()
    for first in (0, 5, 10):
        assert agent.runner.next_rollout().trajectory.observations[0, 0, 0] == first
        time.sleep(0.05)  # One that did not wait would have gone on by now.
        assert agent.envs.monitor.now.frames[0, 0] == first + 5


def test_the_first_action_follows_the_global_weights_and_not_the_local_ones():
    agent = Agent("Counter-v0")
    params = agent.params()
    sizes = [array.size for array in agent.network.weights.initial()]
    np.split(params.flat, np.cumsum(sizes))[-4][:] = [0, 0, 100]  # The policy's bias.
    counted = []

    class Server:
        state = statistics = {}
        changes, task = agent.server.changes, None

        def join(self, *_):
            assert not agent.envs.monitor.now.frames.any()  # Nothing has stepped.
            return params

        def for_role(self, _):
            return self

        def count(self, fresh):
            counted.append(fresh)
            raise StopIteration

    with pytest.raises(StopIteration):
        worker = loops.Worker([agent.algorithm], agent.envs, Server(), np.random.default_rng(0))
        worker.take(worker.runner.roll_out)
    assert (counted[0].trajectory.actions == 2).all()


def test_a_step_pushes_the_gradient_over_a_rollout_and_logs_the_single_numbers():
    agent = Agent("Counter-v0", rollout_length=5)
    agent.algorithm.loss = lambda params, x: (x * params.flat[0], {"x": x, "a/b": 1.0, "v": [x, x]})
    assert agent.optimiser.step(3.0)["v"].tolist() == [3, 3]
    [(gradient, scalars)] = agent.server.pushed
    assert gradient[0] == 15 and not gradient[1:].any() and scalars == {"model/x": 3, "a/b": 1}


@pytest.mark.parametrize(
    ("loss", "words"),
    [
        (lambda params: params.flat[0], "one number and a dict"),
        (lambda params: (params.flat, {}), "one number and a dict"),
        (lambda params: (tf.constant(1.0), {}), "does not depend on `params`"),
        (lambda params: (params.flat[0], {"my loss": 1.0}), "named in A-Z"),
    ],
)
def test_a_loss_of_the_wrong_form_is_explained(loss, words):
    agent = Agent("Counter-v0")
    agent.algorithm.loss = loss
    with pytest.raises(UsageError, match=words):
        agent.optimiser.step()


def test_steps_are_no_sign_of_life_while_the_thread_that_learns_is_not_waiting_for_them():
    agent, ticks = Agent("CartPole-v1", rollout_length=2), []
    agent.envs._on_step = lambda: ticks.append(1)

    def hang(*_):
        ticks.clear()
        agent.envs.monitor.step([0, 0])  # As a real-time runner goes on doing.
        raise TimeoutError(len(ticks))

    agent.algorithm.learn, agent.server.count = hang, lambda _: ticks.pop()
    worker = loops.Worker([agent.algorithm], agent.envs, agent.server, np.random.default_rng(0))
    with pytest.raises(TimeoutError, match="0"):
        worker.take(worker.runner.roll_out)


@pytest.mark.parametrize(("workers", "expected"), [(2, [1, 2, 3, 4]), (8, [1, 2])])
def test_a_learner_of_many_workers_has_two_more_gradients_under_way(workers, expected):
    agent, seen = Agent("Counter-v0", num_workers=workers, rollout_length=1), []
    agent.algorithm.loss = lambda params, x: (x * params.flat[0], {"x": x})
    for x in (1.0, 2.0, 3.0, 4.0):
        agent.optimiser.keep_up(x, then=lambda outputs, x=x: seen.append((x, outputs["x"])))
    assert [gradient[0] for gradient, _ in agent.server.pushed] == expected
    assert seen == [(x, x) for x in expected]
