"""The bonus for novelty, and when it ends."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.novelty import ENOUGH_REWARDS, Novelty, telling_rewards
from a3c_trainer.rl.trajectory import Params
from tests.support.agent import Agent
from tests.support.made import trajectory_of


@given(st.integers(1, 50), st.integers(1, 50), st.floats(1e-3, 1e3))
def test_the_bonus_follows_the_visits_at_any_scale_and_averages_zero(left, right, scale):
    params = Params(None, np.full(3, 7 * scale), np.full(3, scale**2), None, None, 0)
    seen = scale * np.repeat([[5.0] * 3, [9.0] * 3], [left, right], axis=0)
    bonus = Novelty(Layout(vector=3), np.random.default_rng(0)).visit(seen, params)
    assert bonus[0] - bonus[-1] == pytest.approx(left**-0.5 - right**-0.5, abs=1e-6)
    assert bonus.mean() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("rewards", "terminated", "expected"),
    [
        ([0, 0, 0, 0, 0], [0, 1, 0, 0, 0], 0),  # A hole in a lake says nothing of the goal.
        ([0, 0, 0, 1, 0], [0, 0, 0, 1, 0], 1),
        ([-1, -1, -1, -1, -1], [0, 0, 0, 0, 0], 0),
        ([-1, -1, -1, -1, -1], [0, 1, 0, 0, 0], 1),
        ([1, 2, 3, 4, 5], [0, 0, 0, 0, 0], 4),
    ],
)
def test_only_a_reward_that_stands_out_is_telling(rewards, terminated, expected):
    columns = {"rewards": np.float32(rewards)[:, None], "terminated": np.c_[terminated]}
    assert telling_rewards(trajectory_of(np.zeros((6, 1, 1)), **columns)) == expected


@pytest.mark.parametrize(("rewarded", "has_bonus"), [(0, True), (ENOUGH_REWARDS, False)])
def test_the_bonus_is_learned_from_but_not_scored_and_stays_over_after_a_restart(
    rewarded, has_bonus
):
    agent = Agent("MountainCar-v0", novelty=1, rollout_length=200, reuse=1)
    agent.optimiser.keep(rewarded=rewarded)
    rollout = agent.runner.roll_out()
    agent.algorithm.learn(rollout.trajectory, agent.optimiser)
    assert (agent.algorithm.replay.replay["rewards"] != -1).any() == has_bonus
    assert [episode.score for episode in rollout.episodes] == [-200, -200]
    assert (rollout.trajectory.rewards == -1).all()


def test_dense_rewards_soon_end_the_bonus():
    agent = Agent("Pendulum-v1", ["vector"], novelty=1, rollout_length=90, num_workers=3, reuse=1)
    for _ in range(2):
        assert agent.server.state.get("rewarded", 0) < ENOUGH_REWARDS
        agent.update()
    assert agent.server.state["rewarded"] >= ENOUGH_REWARDS
