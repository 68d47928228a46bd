"""Tiny games of several agents, whose values are known in closed form."""

import functools

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv


class Shifts(ParallelEnv):
    """Agent n works from round `STARTS[n]` to `ENDS[n]`, and earns 10 n + the round for each.

    It sees its own number and the round. The last one is cut off, and the others terminate.
    """

    STARTS, ENDS = (0, 0, 2), (2, 3, 5)
    possible_agents = [0, 1, 2]

    def __init__(self, unlike=False):
        self._unlike = unlike

    def observation_space(self, agent):
        return Box(0, 9, (2,))

    def action_space(self, agent):
        return Discrete(2 + agent * self._unlike)

    def reset(self, seed=None, options=None):
        self._round, self.agents = 0, [0, 1]
        return self._show(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert sorted(actions) == self.agents and None not in actions.values()
        rewards = {agent: 10 * agent + self._round for agent in self.agents}
        self._round += 1
        self.agents = [n for n in range(3) if self.STARTS[n] <= self._round < self.ENDS[n]]
        everyone = sorted({*rewards, *self.agents})
        ends = [{n: n not in self.agents and (n == 2) == cut for n in everyone} for cut in (0, 1)]
        rewards = dict.fromkeys(everyone, 0) | rewards
        return self._show(everyone), rewards, *ends, {agent: {} for agent in everyone}

    def _show(self, agents):
        return {agent: np.float32([agent, self._round]) for agent in agents}


class Deserted(Shifts):
    def reset(self, seed=None, options=None):
        self.agents = []
        return {}, {}


class Secrets(ParallelEnv):
    """Each agent is shown a cue of its own, and earns 1 for repeating it two rounds later."""

    possible_agents = ["a", "b"]

    def observation_space(self, agent):
        return Discrete(3)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self._round, self.agents = 0, ["a", "b"]
        self._cues = {agent: int(self._rng.integers(2)) for agent in self.agents}
        return self._cues, {agent: {} for agent in self.agents}

    def step(self, actions):
        self._round += 1
        is_due, each = self._round == 3, functools.partial(dict.fromkeys, self.possible_agents)
        self.agents = [] if is_due else self.agents
        rewards = {n: float(is_due and actions[n] == cue) for n, cue in self._cues.items()}
        return each(2), rewards, each(is_due), each(False), each({})


class Fenced(Secrets):
    """Each agent may take only one action. A method tells which, in the way that `how` names."""

    MASKS = {"a": [1, 0], "b": [0, 1]}

    def __init__(self, how):
        methods = {"agent": lambda agent: self.MASKS[agent], "each": lambda: self.MASKS}
        self.action_masks = methods[how]

    def step(self, actions):
        assert actions == {"a": 0, "b": 1}
        return super().step(actions)
