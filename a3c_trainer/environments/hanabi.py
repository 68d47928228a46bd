"""PettingZoo's Hanabi, mended; and a faster road to it: OpenSpiel, with no layer between.

Those layers rebuild their spaces and every player's observation at each step, which costs several
times as much as the game.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from a3c_trainer.environments.multi_agent import MultiAgentAdapter
from a3c_trainer.environments.seeds import seeds_after
from a3c_trainer.settings.groups import Environment


def mend(game: Any) -> None:
    """Its layers count deals as moves, and so cut long games short. They also forget the seed."""
    if not (inner := getattr(game.unwrapped, "hanabi_env", None)):
        return
    reset, step = inner.reset, inner.step
    next_seed: Callable[[], int | None] = lambda: None  # noqa: E731

    def reset_from_seed(seed: int | None = None, options: Any = None) -> None:
        nonlocal next_seed
        if seed is not None:
            next_seed = seeds_after(seed)
        reset(next_seed() if seed is None else seed, options)

    def step_uncut(action: Any) -> None:
        inner.game_length = 0
        step(action)

    inner.reset, inner.step = reset_from_seed, step_uncut


def take_shortcut(adapter: MultiAgentAdapter, settings: Environment) -> None:
    """Only if the game is PettingZoo's own, with none of the user's code around it."""
    is_hanabi = settings.env_id.startswith("pettingzoo:classic/hanabi")
    if is_hanabi and settings.mask_source and not settings.wrapper:
        adapter.rules = Hanabi(adapter.game.unwrapped._config, adapter.game.possible_agents)


class Hanabi:
    """As much of PettingZoo's turn-based interface as a `MultiAgentAdapter` uses."""

    def __init__(self, config: dict[str, Any], agents: list[str]) -> None:
        import pyspiel
        from open_spiel.python.observation import make_observation

        self._game, self._all = pyspiel.load_game("hanabi", config), agents
        self._view, self._sample = make_observation(self._game), pyspiel.sample_action
        self._rng = np.random.default_rng()

    def reset(self, seed: int | None = None) -> None:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self._state, self.agents = self._game.new_initial_state(), [*self._all]
        self.truncations: dict[str, bool] = {}
        self.infos: dict[str, Any] = {}
        self._deal()

    def step(self, action: int) -> None:
        before = self._state.returns()[0]
        self._state.apply_action(action)
        self.rewards = dict.fromkeys(self.agents, self._state.returns()[0] - before)
        self._deal()

    def observe(self, agent: str) -> dict[str, Any]:
        state, seat = self._state, self._all.index(agent)
        self._view.set_from(state, seat)
        mask = np.array(state.legal_actions_mask(seat), np.int8)
        return {"observation": self._view.tensor.copy(), "action_mask": mask}

    def _deal(self) -> None:
        state = self._state
        while state.is_chance_node():
            card, _ = self._sample(state.chance_outcomes(), self._rng.random())
            state.apply_action(card)
        self.terminations = dict.fromkeys(self.agents, state.is_terminal())
        self.agent_selection: str = self.agents[max(0, state.current_player())]
