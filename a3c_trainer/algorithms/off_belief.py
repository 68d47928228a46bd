"""Off-belief learning, level 1 (Hu et al., 2021).

An action is judged in a fictitious game, whose hidden state is drawn as if every earlier move had
been random. A partner's move then tells only what it shows, so no private code can pay.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.algorithms.selfplay import SelfPlay
from a3c_trainer.environments.copies import WAS_RESET
from a3c_trainer.rl.trajectory import Arrays, Floats


class OffBelief(SelfPlay):
    def _step(self, rows: dict[int, Arrays]) -> None:
        targets = self._targets({role: row["actions"] for role, row in rows.items()})
        for row in rows.values():
            row["targets"] = targets
        super()._step(rows)

    def _targets(self, actions: dict[int, NDArray[Any]]) -> Floats:
        """What each mover earns until its next turn, plus the discounted value of that turn."""
        real = self._monitor.turns
        fiction, goes_on = self._monitor.resampled(self._rng), ~real.has_ended
        targets = np.zeros(fiction.count, np.float32)
        while goes_on.any():
            fiction.games.playing = np.flatnonzero(goes_on).tolist()
            now = fiction.step(self._decoded(actions))
            is_back = goes_on & (fiction.turns.agent == real.agent)
            is_spoilt = goes_on & fiction.info[WAS_RESET]  # By a bad number.
            goes_on &= ~(is_back | is_spoilt | fiction.is_over)
            for role, step, _ in fiction.shown():
                player = self._players[role]
                _, decision = player.look(step)
                later = player.algorithm.settings.gamma * ~now.terminated * decision.values
                is_due = (is_back | is_spoilt) & (fiction.turns.role == role)
                targets[is_due] = (now.rewards + later)[is_due]
                actions[role], _ = player.actor.sample(decision, self._rng)
            self._envs.on_step()
        return targets
