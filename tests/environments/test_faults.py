"""Environments as users really write them: their rewards, seeds, bounds and text."""

import functools

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo import AECEnv, ParallelEnv

import a3c_trainer
from a3c_trainer import UsageError, envs
from a3c_trainer.environments.actions import Actions
from a3c_trainer.launch.probe import Request
from a3c_trainer.launch.resolve import resolve
from a3c_trainer.settings.groups import Environment, Settings
from tests.support.agent import Agent
from tests.support.made import columns_of


class Game:
    possible_agents = ["a", "b"]

    def observation_space(self, agent):
        return Box(0, 99, (2,))

    def action_space(self, agent):
        return Discrete(2)

    def observe(self, agent):
        return np.float32([agent == "b", self.round])


class Leaver(Game, ParallelEnv):
    """Each round of ten pays 1. "a" leaves after the fifth with 5 more, in the way `how` names."""

    def __init__(self, how):
        self._how = how

    def reset(self, seed=None, options=None):
        self.round, self.agents = 0, ["a", "b"]
        return self._news(self.agents)

    def step(self, actions):
        assert all(action == 1 for action in actions.values())
        self.round += 1
        rewards = {agent: 1 + 5 * (agent == "a" and self.round == 5) for agent in actions}
        if self._how == "late" and self.round in (5, 10):
            rewards["a"] = 1 if self.round == 5 else 5
        ended = {agent: self.round == (5 if agent == "a" else 10) for agent in actions}
        staying, nobody = (
            [agent for agent in actions if not ended[agent]],
            dict.fromkeys(ended, False),
        )
        self.agents = self.agents if self._how == "listed" else staying
        observations, infos = self._news(staying)
        flags = {"cut": (nobody, ended), "silent": (nobody, nobody)}.get(self._how, (ended, nobody))
        return observations, rewards | {"common": 7}, *flags, infos

    def _news(self, agents):
        infos = {agent: {"action_mask": np.int8([0, 1])} for agent in agents} | {"common": {}}
        return {agent: self.observe(agent) for agent in agents} | {"common": "text"}, infos


class Hoarder(Game, AECEnv):
    """The same rewards, turn by turn. It never clears `_cumulative_rewards`."""

    def __init__(self, how):
        self._how = how

    def reset(self, seed=None, options=None):
        self.round, self.agents, self.agent_selection = 0, ["a", "b"], "a"
        each = functools.partial(dict.fromkeys, self.agents)
        self.rewards, self._cumulative_rewards = each(0), each(0)
        self.terminations, self.truncations = each(False), each(False)
        self.infos = each({"action_mask": np.int8([0, 1])})

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self.agents.remove(mover)  # And its last reward stays in `rewards`.
            self.agent_selection = "b"
            return
        is_last = self.round == (4 if mover == "a" else 9)
        self.rewards = {mover: 1 + 5 * (is_last and mover == "a")}
        self._accumulate_rewards()
        self.round += mover == "b"
        self.terminations[mover] = is_last
        if is_last and self._how == "removed":
            self.agents.remove(mover)
        if mover not in self.agents or not is_last:
            self.agent_selection = "a" if mover == "b" and "a" in self.agents else "b"


@pytest.mark.parametrize(
    ("game", "how"),
    [
        *[("Leaver", how) for how in ("ended", "cut", "silent", "listed", "late")],
        *[("Hoarder", how) for how in ("ended", "removed")],
    ],
)
def test_every_reward_of_a_game_counts_once_for_learning_and_for_the_score(game, how):
    values = {"env_id": f"{__name__}:{game}", "env_kwargs": {"how": how}, "total_envs": 1}
    values["shared_policy"] = True
    assert resolve(Request(values, is_new=True)).values["mask_source"] == "info"
    agent = Agent(**values, mask_source="info", rollout_length=66, clip_rewards=False)
    rollouts = [agent.runner.roll_out() for _ in range(2)]
    assert {episode[:2] for rollout in rollouts for episode in rollout.episodes} == {(10, 15)}
    earned = set()
    for piece in (piece for rollout in rollouts for piece in columns_of(rollout.trajectory)):
        [seat] = set(piece.observations[:, 0, 0])
        endings = piece.truncated if how == "cut" else piece.terminated
        earned.add((seat, piece.rewards.sum() / endings.sum()))
    assert earned == {(0, 10), (1, 10)}


@pytest.mark.parametrize(
    ("how", "is_named"),
    [
        *[(how, True) for how in ("generator", "legacy", "python", "hidden")],
        *[(how, False) for how in ("global", "forgetful", "right")],
    ],
)
def test_copies_play_different_episodes_whatever_is_done_with_the_seed(how, is_named):
    values = {"env_id": "scored:Dice", "env_kwargs": {"how": how}}
    found = resolve(Request(values, is_new=True))
    assert ["ignores the seed" in remark for remark in found.remarks] == [True] * is_named
    seen = []
    for worker in range(2):
        np.random.seed(worker)
        copies = envs.Environments(Settings.parse(found.values).env)
        seen += copies.fill(3, np.random.default_rng(worker)).monitor.now.frames.ravel().tolist()
    assert len(set(seen)) == 6


@given(st.floats(-1e9, -1e-3), st.floats(1e-3, 1e9), st.floats(-50, 50))
def test_the_policys_range_spans_any_bounds_in_order(low, high, x):
    decode = Actions(Box(low, high, (1,), np.float64), Environment(fine_actions=True))
    least, most, one, other = decode(np.array([-1, 1, x, x + 0.1]))[:, 0]
    assert [least, most] == pytest.approx([low, high], rel=1e-6) and low <= one <= other <= high


@pytest.mark.parametrize(
    ("algo", "steps"), [("sac", 5000), pytest.param("a3c", 100_000, marks=pytest.mark.slow)]
)
def test_small_actions_are_learned_between_wide_bounds(tmp_path, algo, steps):
    a3c_trainer.fit("scored:Aim", tmp_path, algo=algo, mode="serial", max_steps=steps)
    policy = a3c_trainer.load(tmp_path)
    assert a3c_trainer.evaluate(policy, 10, greedy=True).mean > 7
    policy.export(tmp_path / "policy.onnx")  # It checks itself against the checkpoint.


@pytest.mark.parametrize(
    ("bound", "scale", "is_fine"), [(100, 1, True), (100, 50, False), (2, 1, False)]
)
def test_a3c_acts_finely_only_where_small_actions_do_better(bound, scale, is_fine):
    values = {"env_id": "scored:Aim", "env_kwargs": {"bound": bound, "scale": scale}}
    found = resolve(Request(values, is_new=True))
    assert found.values["fine_actions"] == bool(found.remarks) == is_fine


@pytest.mark.parametrize(
    ("words", "message"),
    [("go left", r"\['words'\] has the character ' '.*charset"), ("a" * 9, "9 char.*max_length")],
)
def test_text_that_does_not_fit_its_space_is_named(words, message):
    with pytest.raises(UsageError, match=message):
        resolve(Request({"env_id": "scored:Sign", "env_kwargs": {"words": words}}, is_new=True))


def test_minigrids_own_time_limit_is_told():
    found = resolve(Request({"env_id": "MiniGrid-Empty-5x5-v0"}, is_new=True))
    assert "time limit 100 steps" in found.description and found.values["has_time_limit"]
