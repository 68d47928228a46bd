"""Relabelling goals."""

import aimed
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import a3c_trainer
from a3c_trainer import envs
from a3c_trainer.environments.goals import Goals
from a3c_trainer.launch.probe import Request
from a3c_trainer.launch.resolve import resolve
from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.replay import TransitionSampler
from a3c_trainer.rl.returns import n_step_returns
from a3c_trainer.settings.groups import Environment
from tests.support.agent import Agent
from tests.support.made import trajectory_of


class Clock:
    """An observation is its episode, its time and a goal. What it has achieved is the first two."""

    def achieved(self, observations):
        return observations[:, :2]

    def desired(self, observations):
        return observations[:, 2:]

    def aim(self, observations, rows, goals):
        observations[rows, 2:] = goals

    def rewards(self, achieved, desired):
        return -(achieved != desired).any(axis=1).astype(np.float32)


@settings(max_examples=30)
@given(st.lists(st.integers(1, 12), min_size=3, max_size=5), st.integers(1, 9), st.integers(3, 300))
def test_a_new_goal_is_any_that_the_same_episode_reached_later(lengths, length, slots):
    sampler = TransitionSampler(
        slots * length, length, 0, Layout(vector=4), np.random.default_rng(0)
    )
    sampler.relabel_with(Clock(), 0.9)
    rows = [(episode, t, -1, -1) for episode, n in enumerate(lengths) for t in range(n + 1)]
    streams = np.float32([rows, np.add(rows, [100, 0, 0, 0])]).swapaxes(0, 1)
    for start in range(0, len(rows) - length, length):
        for copy in (0, 1):  # As from two workers.
            seen = streams[start : start + length + 1, [copy]]
            valid = np.float32(seen[1:, :, 1] > 0)
            steps = trajectory_of(seen, valid=valid, rewards=-valid)
            sampler.add(steps, *n_step_returns(-valid, 0.9 + 0 * valid, valid, 1), valid)
        last = start + length
    if len(rows) <= length or not sampler._totals.any():
        return
    _, drawn = sampler.draw(10_000)
    now, reached = drawn.observations, drawn.next_observations
    is_new = now[:, 2] >= 0
    assert 0.78 < is_new.mean() < 0.82 and (now[:, 2:] == reached[:, 2:]).all()
    assert (drawn.rewards == -1 + (reached[:, :2] == now[:, 2:]).all(axis=1)).all()
    assert (now[is_new, 0] == now[is_new, 2]).all() and (now[is_new, 3] > now[is_new, 1]).all()
    for episode in set(now[is_new, 0]):
        own = now[is_new & (now[:, 0] == episode)]
        known = max(t for number, t, *_ in rows[: last + 1] if number == episode % 100)
        assert own[own[:, 1] == own[:, 1].min(), 3].max() == known


@pytest.mark.parametrize("takes_batches", [True, False])
def test_rewards_are_right_whether_or_not_the_environment_takes_batches(takes_batches):
    env = aimed.Bits(6, takes_batches)
    goals = Goals(env, envs.encoder_of(env, Environment(frame_stack=1, hindsight=True)))
    achieved = np.eye(6, dtype=np.float32)
    assert goals.rewards(achieved, achieved[[0, 0, 2, 2, 4, 4]]).tolist() == [0, -1] * 3


def test_it_is_on_only_where_it_is_sound():
    def resolved(**values):
        return resolve(Request({"env_id": "aimed:Bits", "algo": "apex", **values}, is_new=True))

    assert resolved().values["hindsight"] and not resolved(hindsight=False).values["hindsight"]
    assert "hindsight" in resolved(algo="a3c", hindsight=True).unused
    shaped = resolved(env_kwargs={"bonus": 0.5})
    assert not shaped.values["hindsight"] and "does not give the rewards" in shaped.remarks[0]
    for values, words in (({"env_id": "CartPole-v1"}, "compute_reward"), ({"n_step": 3}, "n-step")):
        with pytest.raises(a3c_trainer.UsageError, match=words):
            resolved(hindsight=True, **values)


def test_it_learns_to_flip_ten_bits(tmp_path):
    options = {"algo": "apex", "mode": "serial", "env_kwargs": {"bits": 10}, "max_steps": 40_000}
    a3c_trainer.fit("aimed:Bits", tmp_path, **options)
    assert a3c_trainer.evaluate(tmp_path, 100).info["is_success"] > 0.9


def test_an_element_in_which_true_goals_never_vary_is_not_magnified():
    agent = Agent("aimed:Bits", algo="apex", hindsight=True, env_kwargs={"bits": 2})
    variance = np.float32([1, 1, 1, 0, 1, 1e-12])  # Achieved, desired, and the rest.
    params = agent.params()._replace(observation_variance=variance)
    inputs = agent.network(params, np.full((1, 1, 6), 0.01, np.float32)).inputs[0, 0]
    assert inputs[3] < 0.02 and inputs[5] == 10


def test_goals_that_were_met_already_are_seldom_drawn():
    sampler = TransitionSampler(1000, 10, 0, Layout(vector=4), np.random.default_rng(0))
    sampler.relabel_with(Clock(), 0.9)
    seen = np.zeros((11, 5, 4), np.float32) - [0, 0, 1, 1]
    seen[:, 0, 1] = np.arange(11)  # Only one copy in five moves.
    steps = trajectory_of(seen.astype(np.float32))
    sampler.add(steps, *n_step_returns(steps.rewards, steps.valid, steps.valid, 1), steps.valid)
    drawn = sampler.draw(2000)[1].observations
    assert np.mean(drawn[drawn[:, 2] >= 0, 3] > 0) > 0.7
