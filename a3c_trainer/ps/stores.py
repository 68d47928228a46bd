"""A store for each policy: one, unless the run is of a game with several roles."""

from typing import Any

from a3c_trainer.logdir.checkpoint import Checkpoint
from a3c_trainer.ps.messages import BadMessage
from a3c_trainer.ps.store import MISFIT, Shapes, Store
from a3c_trainer.rl.trajectory import Floats, Params
from a3c_trainer.settings.groups import Settings

OPPONENTS, FIRST_OPPONENT = 8, 50  # At most so many, and at least so many updates apart.


class Stores(dict[int, Store]):
    """By the role's number. A store is made when the first process joins with its weights."""

    def __init__(self, settings: Settings, saved: Checkpoint | None) -> None:
        self.follow(settings)
        for role, part in enumerate(saved.by_role() if saved else []):
            if role >= len(self._settings):
                break
            own = self._settings[role]
            self[role] = Store.restore(part, own.optimiser, own.learning)

    @property
    def are_complete(self) -> bool:
        return len(self) == len(self._settings)

    def follow(self, settings: Settings) -> None:
        self._settings = settings.by_role()
        for role, store in self.items():
            store.settings = self._settings[role].optimiser

    def join(self, role: int, shapes: Shapes, flat: Floats) -> Store:
        if role not in self and role < len(self._settings):
            own = self._settings[role]
            self[role] = Store(shapes, flat.copy(), own.optimiser, own.learning)
        elif role not in self or shapes != self[role].shapes:
            raise BadMessage(f"{MISFIT}, or choose another --log-dir")
        return self[role]

    def checkpoint(self, counts: dict[str, Any]) -> Checkpoint:
        parts = [self[role].checkpoint({} if role else counts) for role in range(len(self))]
        return Checkpoint.of_roles(parts)

    def keep_opponent(self) -> None:
        """After an update of the first role, whose version all get.

        They are spread evenly over the whole run: when the pool is full, every other one goes.
        """
        version, gap = self[0].version, FIRST_OPPONENT
        while version > OPPONENTS * gap:
            gap *= 2
        for store in self.values() if version % gap == 0 else []:
            kept = {earlier: x for earlier, x in store.opponents.items() if earlier % gap == 0}
            store.opponents = kept | {version: store.published._replace(version=version)}

    def shown(self, opponent: int | None = None) -> list[Params]:
        """Each role's, if there are any yet. Any number picks an earlier `opponent`."""
        stores = [self[role] for role in range(len(self))] if self.are_complete else []
        if opponent is None:
            return [store.published for store in stores]
        pool = sorted(stores[0].opponents) if stores else []
        return [store.opponents[pool[opponent % len(pool)]] for store in stores if pool]
