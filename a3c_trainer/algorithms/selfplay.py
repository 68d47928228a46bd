"""Acting in games of several agents. Each one's steps form a stream, as if it were alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.algorithms.runner import Runner
from a3c_trainer.environments.cast import Group, mean_of
from a3c_trainer.environments.games import GameMonitor
from a3c_trainer.environments.masks import Flags
from a3c_trainer.environments.monitor import Shown
from a3c_trainer.rl.trajectory import Arrays, Census, Episode


class SelfPlay(Runner):
    """Every agent plays with the current parameters of its role, and learns."""

    _monitor: GameMonitor

    def _take_envs(self) -> None:
        super()._take_envs()
        self._cast = self._monitor.games.cast
        self._episodes: list[Episode] = []

    def _act_for_streams(self) -> None:
        monitor, now = self._monitor, self._monitor.now
        shown = list(monitor.shown())
        rows = {one.role: self._row_for(one) for one in shown}
        never_acted = now.is_first & (now.terminated | now.truncated)
        learns = self._learners() & ~never_acted
        self._step(rows)
        for role, step, _ in shown:
            assert step.streams is not None
            self._players[role].keep(np.where(learns, step.streams, -1), rows[role])
        for game, episode in monitor.take_episodes():
            self._end(game, episode)
        self._envs.on_step()

    def _row_for(self, shown: Shown) -> Arrays:
        player = self._players[shown.role]
        return player.act(shown.step, *player.look(shown.step), self._rng)

    def _learners(self) -> Flags:
        """The games whose movers learn from this step."""
        return np.ones(self._monitor.count, bool)

    def _step(self, rows: dict[int, Arrays]) -> None:
        self._monitor.step(self._decoded({role: row["actions"] for role, row in rows.items()}))

    def _decoded(self, actions: dict[int, NDArray[Any]]) -> list[Any]:
        each = enumerate(self._monitor.encoders)
        return [x.decode(actions[role]) if role in actions else None for role, x in each]

    def _scored(self, game: int) -> Group | None:
        """The agents whose mean return is a game's score. None if it does not count."""
        return lambda _: True

    def _end(self, game: int, episode: Episode) -> None:
        if group := self._scored(game):
            returns, length = self._monitor.games.so_far(game)
            roles = self._cast.role_means(returns, group)
            score = mean_of(returns, group)
            ended = episode._replace(score=score, length=length, returns=returns, roles=roles)
            self._episodes.append(ended)

    def _take_episodes(self) -> tuple[list[Episode], Census]:
        ended, self._episodes, running = self._episodes, [], []
        games, census = self._monitor.take_census()
        for game, (number, *_) in zip(games.tolist(), census.running, strict=True):
            if group := self._scored(game):
                returns, length = self._monitor.games.so_far(game)
                running.append((number, mean_of(returns, group), length))
        return ended, census._replace(running=running)
