"""Off-belief learning on the toy game of Hu et al. (2021): python examples/cat_or_dog.py [DIR]

Two runs learn apart, and then one's Alice plays with the other's Bob.
"""

import copy
import sys

import numpy as np
from gymnasium.spaces import Discrete
from pettingzoo import AECEnv

import a3c_trainer

LIGHT_ON, LIGHT_OFF, ALICE_BAILS, LIFT_BARRIER = range(4)
CAT, DOG, BOB_BAILS = range(3)


class CatOrDog(AECEnv):
    """Alice sees a pet, and Bob must name it. Both get 10 if he is right, and lose 10 if not.

    Alice may set a light for nothing, or pay 5 to let Bob see the pet. If she bails out they get
    1, and if he does 0.5. A code with the light earns 10, but no stranger can know which it is.
    """

    metadata = {"name": "cat_or_dog"}
    possible_agents = ["alice", "bob"]

    def observation_space(self, agent):
        return Discrete(2 if agent == "alice" else 4)  # The pet; either light, or either pet.

    def action_space(self, agent):
        return Discrete(4 if agent == "alice" else 3)

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "rng"):
            self.rng = np.random.default_rng(seed)
        self.pet, self.signal = int(self.rng.integers(2)), LIGHT_OFF
        self.agents, self.agent_selection = [*self.possible_agents], "alice"
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        if agent == "alice":
            return self.pet
        return 2 + self.pet if self.signal == LIFT_BARRIER else int(self.signal == LIGHT_ON)

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        if mover == "alice":
            self.signal, is_over = action, action == ALICE_BAILS
            reward = {ALICE_BAILS: 1, LIFT_BARRIER: -5}.get(action, 0)
        else:
            reward, is_over = {BOB_BAILS: 0.5, self.pet: 10}.get(action, -10), True
        self.agent_selection = "bob" if mover == "alice" else "alice"
        self.rewards = dict.fromkeys(self.agents, reward)
        self.terminations = dict.fromkeys(self.agents, is_over)
        self._cumulative_rewards[mover] = 0
        self._accumulate_rewards()

    def resample(self, agent, rng):
        """Had Alice moved at random, the light would say nothing of the pet."""
        game = copy.deepcopy(self)
        if agent == "bob" and self.signal != LIFT_BARRIER:
            game.pet = int(rng.integers(2))
        return game


if __name__ == "__main__":
    runs = [f"{sys.argv[1] if len(sys.argv) > 1 else '/tmp/cat-or-dog'}/{seed}" for seed in (1, 2)]
    for seed, run in enumerate(runs, 1):
        a3c_trainer.fit(
            "cat_or_dog:CatOrDog", run, mode="serial", off_belief=True, seed=seed, max_steps=60_000
        )
    result = a3c_trainer.evaluate(runs[0], 100, greedy=True, opponent=runs[1])
    print(f"Strangers score {result.mean:g} together")
