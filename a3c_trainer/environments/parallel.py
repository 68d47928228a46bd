"""A parallel PettingZoo game, turn by turn.

PettingZoo's own conversion loses the last reward of an agent that has no last observation, and
trips over entries that belong to no agent, such as "common".
"""

from collections.abc import Hashable
from typing import Any

from a3c_trainer.errors import EnvError


class InTurns:
    """As much of PettingZoo's turn-based interface as a `MultiAgentAdapter` uses."""

    def __init__(self, game: Any) -> None:
        self._game = game
        self.agents: list[Hashable] = []

    @property
    def agent_selection(self) -> Hashable:
        return self.agents[len(self._actions)]

    def reset(self, seed: int | None = None) -> None:
        observations, infos = self._game.reset(seed=seed, options=None)
        self._begin(list(self._game.agents), observations, infos or {})

    def take_over(self, first: Hashable) -> None:
        """Of a game that is under way. Every agent is yet to act, beginning with the `first`."""
        if not hasattr(self._game, "observe"):
            raise EnvError(
                "a parallel game with resample() also needs observe(agent), which returns what "
                "that agent sees now"
            )
        agents = list(dict.fromkeys([first, *self._game.agents]))
        self._begin(agents, {agent: self._game.observe(agent) for agent in agents}, {})

    def _begin(self, agents: list[Hashable], observations: Any, infos: Any) -> None:
        self.agents, self._observations, self.infos = agents, observations, infos
        self.rewards: dict[Hashable, Any] = {}
        self.terminations: dict[Hashable, Any] = {}
        self.truncations: dict[Hashable, Any] = {}
        self._actions: dict[Hashable, Any] = {}
        self._gone: set[Hashable] = set()

    def observe(self, agent: Hashable) -> Any:
        return self._observations.get(agent)

    def step(self, action: Any) -> None:
        """Agents leave `agents` as they end, and the adapter gives them their last turns."""
        self._actions[self.agent_selection], self.rewards = action, {}
        if len(self._actions) < len(self.agents):
            return
        outcome, self._actions = self._game.step(self._actions), {}
        self._observations, self.rewards, self.terminations, self.truncations, infos = outcome
        self.infos = infos or {}
        # A game may go on listing an agent that has ended. It is back once it has an observation.
        ended = {a for flags in (self.terminations, self.truncations) for a in flags if flags[a]}
        self._gone = (self._gone - self._observations.keys()) | ended
        self.agents = [agent for agent in self._game.agents if agent not in self._gone]
