"""Self-play on a two-player game of your own: python examples/own_game.py [LOG_DIR]"""

import sys

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary
from pettingzoo import AECEnv

import a3c_trainer


class Nim(AECEnv):
    """Players take one to three stones in turn, and whoever takes the last one wins.

    The way to win is to leave a multiple of four.
    """

    metadata = {"name": "nim"}
    possible_agents = ["first", "second"]

    def __init__(self, stones=10):
        self._most = stones
        self._seen = Dict(stones=Discrete(stones + 1), action_mask=MultiBinary(3))
        self._actions = Discrete(3)

    def observation_space(self, agent):
        return self._seen

    def action_space(self, agent):
        return self._actions

    def reset(self, seed=None, options=None):
        self.stones = self._most
        self.agents, self.agent_selection = [*self.possible_agents], "first"
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return {"stones": self.stones, "action_mask": np.int8(np.arange(3) < self.stones)}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.stones -= action + 1
        self.agent_selection = "second" if mover == "first" else "first"
        if self.stones == 0:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()


if __name__ == "__main__":
    log_dir = sys.argv[1] if len(sys.argv) > 1 else "/tmp/nim"
    a3c_trainer.fit("own_game:Nim", log_dir, max_steps=30_000)
    result = a3c_trainer.evaluate(log_dir, 200, greedy=True, opponent="random")
    print(f"{result.wins} wins and {result.losses} losses against random moves")
