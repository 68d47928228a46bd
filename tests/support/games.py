"""Tiny games of several agents, whose values are known in closed form."""

import copy
import functools

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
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


class Rounds(ParallelEnv):
    """Ten rounds, in each of which all see one of four cues. Subclasses say who earns what."""

    metadata = {}
    possible_agents = ["seat_0", "seat_1"]
    ROUNDS = 10

    def observation_space(self, agent):
        return Discrete(4)

    def action_space(self, agent):
        return Discrete(4)

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "rng"):
            self.rng = np.random.default_rng(seed)
        self.round, self.agents = 0, [*self.possible_agents]
        return self._deal(), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert all(self.action_space(agent).contains(x) for agent, x in actions.items())
        self.round += 1
        self.is_over, each = (
            self.round == self.ROUNDS,
            functools.partial(dict.fromkeys, self.agents),
        )
        rewards = self.pay(actions)
        self.agents = [] if self.is_over else self.agents
        return self._deal(), rewards, each(self.is_over), each(False), each({})

    def observe(self, agent):
        return self.cue

    def pay(self, actions):
        """The first must name the cue, and the second the next one."""
        each = enumerate(actions.items())
        return {agent: float(x == (self.cue + n) % 4) for n, (agent, x) in each}

    def _deal(self):
        self.cue = int(self.rng.integers(4))
        return {agent: self.observe(agent) for agent in self.possible_agents}


class PicturedRounds(Rounds):
    def observation_space(self, agent):
        return Box(0, 255, (16, 16), np.uint8)

    def observe(self, agent):
        return np.kron(np.arange(4).reshape(2, 2) == self.cue, np.full((8, 8), 255, np.uint8))


class Crew(PicturedRounds):
    """Two painters see a picture and name it, under a mask. A pilot steers to a number."""

    possible_agents = ["painter_0", "pilot", "painter_1"]

    def observation_space(self, agent):
        seen = Dict(picture=super().observation_space(agent), action_mask=MultiBinary(5))
        return Box(100, 104, (1,)) if agent == "pilot" else seen

    def action_space(self, agent):
        return Box(-2, 2, (1,)) if agent == "pilot" else Discrete(5)

    def observe(self, agent):
        seen = {"picture": super().observe(agent), "action_mask": np.int8([1, 1, 1, 1, 0])}
        return np.float32([100 + self.cue]) if agent == "pilot" else seen

    def pay(self, actions):
        assert 4 not in (actions["painter_0"], actions["painter_1"])
        rewards = {agent: float(np.all(x == self.cue)) for agent, x in actions.items()}
        return rewards | {"pilot": -100 * abs(actions["pilot"].item() - (self.cue - 1.5))}


class Duel(Rounds):
    """Whoever alone names the cue takes 1 from the other. Each step costs both `cost`."""

    def __init__(self, cost=0.01):
        self._cost = cost

    def pay(self, actions):
        hits = [x == self.cue for x in actions.values()]
        self.is_over |= bool(lead := int(hits[0]) - int(hits[1]))
        return dict(zip(actions, (lead - self._cost, -lead - self._cost), strict=True))


class Teams(Rounds):
    """Players 0 and 2 play 1 and 3. Those who name more cues get 1 each, and the losers 0."""

    possible_agents = [f"player_{n}" for n in range(4)]

    def __init__(self, signs=(1, -1, 1, -1)):
        self._signs = signs

    def pay(self, actions):
        hits = np.equal(list(actions.values()), self.cue) @ self._signs
        self.lead = hits + (self.lead if self.round > 1 else 0)
        each = zip(actions, self._signs, strict=True)
        return {agent: float(self.is_over and self.lead * sign > 0) for agent, sign in each}


class Hidden(Rounds):
    """Nobody sees the cue, which is also each one's reward. Only `state` has it."""

    ROUNDS = 1

    def observe(self, agent):
        return 0

    def state(self):
        return np.float32([self.cue])

    def pay(self, actions):
        return dict.fromkeys(actions, float(self.cue))

    def resample(self, agent, rng):
        other = copy.deepcopy(self)
        other.cue = 7  # No real game has it.
        return other


class Sized(Rounds):
    """Its arguments change one thing each. It has a state only while it lasts."""

    def __init__(self, seats=2, actions=4, numbers=1):
        self.possible_agents = [*(f"seat_{n}" for n in range(seats)), "boss"]
        self._actions, self._numbers = actions, numbers

    def action_space(self, agent):
        return Discrete(self._actions if agent == "boss" else 4)

    def state(self):
        return np.ones(self._numbers * len(self.agents))


class Careless(Rounds):
    def __init__(self, fault):
        self._fault = fault

    def resample(self, agent, rng):
        other = self if self._fault == "itself" else copy.deepcopy(self)
        other.cue = (self.cue + 1) % 4
        return other
