"""Playing games of several agents, in which an opponent may have some of the seats."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from a3c_trainer import envs
from a3c_trainer.environments import spaces
from a3c_trainer.environments.cast import Group, mean_of
from a3c_trainer.environments.games import GameMonitor
from a3c_trainer.environments.monitor import Shown
from a3c_trainer.errors import UsageError
from a3c_trainer.evaluation.arena import Arena, Episode
from a3c_trainer.evaluation.policy import Policy


class GameArena(Arena):
    _monitor: GameMonitor

    def fill(self, count: int, on_step: Callable[[], None], **kwargs: Any) -> None:
        super().fill(count, on_step, **kwargs)
        self._cast = cast = self._monitor.games.cast
        self._role = role = self._how.role or self._policy.role
        is_contest = self._policy._settings.competitive
        self._groups: list[Group] = [lambda _: True]  # The policy plays each in turn.
        if role:
            self._groups = [cast.group(role, "--role")]
        elif self._how.opponent:
            sides = [*map(cast.side, range(len(cast.teams)))]
            self._groups = sides if is_contest else [agent.__eq__ for agent in cast.agents]
        self._scores_all = not (role or is_contest)
        if self._opponent:
            self._require_fit(self._opponent, self.envs[0], self._policy.env_id)

    def _require_fit(self, policy: Policy, env: Any, env_id: str) -> None:
        if not (cast := envs.cast_of(env)):
            raise UsageError(f"{env_id} has one agent, and the policy is for a game of several")
        for agent in cast.agents:
            view: Any = cast.spaces[cast.place_of(agent).role]
            spaces.require_fit(policy._player_for(agent)[0].env, view, env_id)

    def _actions(self, rows: Iterable[int]) -> Any:
        games: list[Any] = [env.unwrapped for env in self.envs]
        self._movers = [str(game.mover) for game in games]
        is_ours = np.array([self._group_of(row)(x) for row, x in enumerate(self._movers)])
        asked = np.isin(np.arange(len(games)), list(rows)) & ~self._monitor.turns.has_ended
        actions: list[Any] = [None] * len(self._cast.roles)
        for shown in self._monitor.shown():
            is_own = self._monitor.turns.role == shown.role
            space = self._cast.spaces[shown.role].action_space
            if self._baseline:
                ours = self._baselines_actions(shown, np.flatnonzero(asked & is_own & is_ours))
            else:
                ours = self._actions_of(self._policy, 0, shown)
            if not (self._how.opponent or (self._baseline and self._role)):
                theirs = ours
            elif self._opponent or not self._how.opponent:
                theirs = self._rivals_actions(self._opponent or self._policy, shown)
            else:
                theirs = self._random(1, shown)
            actions[shown.role] = spaces.with_rows(space, theirs, is_ours, ours)
        return actions

    def _rivals_actions(self, rival: Policy, shown: Shown) -> Any:
        """It may have other roles than the policy has, and see the game in another way."""
        space, actions = self._cast.spaces[shown.role].action_space, self._random(1, shown)
        rows = np.flatnonzero(self._monitor.turns.role == shown.role)
        places = {row: rival._player_for(self._movers[row]) for row in rows.tolist()}
        for player in dict.fromkeys(player for player, _ in places.values()):
            own = np.array([row for row, place in places.items() if place[0] is player])
            is_own = np.isin(np.arange(self._monitor.count), own)
            filled, encoder = own[np.maximum(is_own.cumsum() - 1, 0)], player.encoder
            seen = encoder.batch_of([encoder.leaves_of(self.batch.observations[n]) for n in filled])
            allowed = None if shown.allowed is None else shown.allowed[filled]
            frames = encoder.checked(seen, allowed, [places[row][1] for row in filled])
            streams = np.where(is_own, shown.step.streams, -1)  # type: ignore[arg-type]
            step = shown.step._replace(frames=frames, streams=streams)
            theirs = self._actions_of(rival, 1, Shown(player.settings.role, step, allowed))
            actions = spaces.with_rows(space, actions, is_own, theirs)
        return actions

    def _group_of(self, row: int) -> Group:
        return self._groups[self._numbers[row] % len(self._groups)]

    def _measure(self, row: int, episode: Episode) -> bool:
        returns, episode.length = self._monitor.games.so_far(row)
        ours = self._group_of(row)
        episode.score = mean_of(returns, None if self._scores_all else ours)
        episode.lead = mean_of(returns, ours) - mean_of(returns, lambda agent: not ours(agent))
        episode.roles = self._cast.role_means(returns, ours)
        return not self.envs[row].unwrapped.is_over  # Last turns may be left.
