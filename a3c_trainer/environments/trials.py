"""What the launch finds out about an environment by playing it at random."""

import contextlib
import copy
import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from a3c_trainer.environments.actions import MASK, WIDE_ACTIONS, Actions
from a3c_trainer.environments.multi_agent import MultiAgentAdapter
from a3c_trainer.environments.seeds import Reseeded
from a3c_trainer.environments.spaces import Space, leaves_of, parts_of
from a3c_trainer.environments.statistics import Statistics
from a3c_trainer.envs import Preprocessed
from a3c_trainer.rl.score import is_higher
from a3c_trainer.settings.groups import Scaling
from a3c_trainer.system.seeding import seeded

STEPS = 12
ROUNDS = 6  # Chance alone may spoil one trial, but not all of these.
SEED_SECONDS = 1.0  # After these, a trial of the seed makes do with the rounds that it has had.
GAMES, GAME_STEPS = 20, 5000
BASELINE_EPISODES, BASELINE_STEPS, BASELINE_SECONDS = 100, 20_000, 5.0


class Trials:
    def __init__(self, seen: Preprocessed, on_step: Callable[[], None]) -> None:
        self.seen, self._on_step = seen, on_step
        self._space = copy.deepcopy(seen.action_space)
        self._space.seed(0)
        self._actions = [self._space.sample() for _ in range(STEPS)]

    def is_disturbed_by(self, other: Preprocessed) -> bool:
        """True if an episode repeats while the other copy rests, and changes while it plays.

        A simulator may keep its state in a module or a C library, so that all copies are one.
        """
        env = self.seen.env
        usual, suspects = self._opening(env), [0, 1, 2]
        for _ in range(ROUNDS):
            alone, disturbed = self._opening(env), self._opening(env, meanwhile=self._play(other))
            if not (suspects := [n for n in suspects if usual[n] == alone[n] != disturbed[n]]):
                return False
        return True

    def trouble_with_seeds(self, make: Callable[[], Any]) -> str:
        """A value of the setting `seeding`. `make` gives a new copy of the environment."""
        env = self.seen.env
        if self._repeats(env, [0]):
            return "" if self._repeats(env, [0, None]) else "forgotten"
        can_reseed = self._repeats(Reseeded(env, seeds_generators=True), [0])
        try:
            with seeded(0):
                copies = make(), make()
        except Exception:  # Then we cannot tell whether they would be alike.
            return "fixed" if can_reseed else ""
        one, other = (
            [self._opening(env, seed + n) for n in range(ROUNDS)]
            for env, seed in zip(copies, (0, ROUNDS), strict=True)
        )
        if one == other:
            return "fixed" if can_reseed else "out of reach"
        return "ignored" if can_reseed else ""

    def lasting_statistics(self) -> list[str]:
        """The names of those that it carries from one episode into the next."""
        env = self.seen.env
        if not Statistics(env).counts():
            return []

        def counts_after_an_episode() -> dict[str, float]:
            self._opening(env)
            with contextlib.suppress(Exception):
                env.reset(seed=0)
            return Statistics(env).counts()

        earlier, later = counts_after_an_episode(), counts_after_an_episode()
        return [name for name, count in earlier.items() if later.get(name, 0) > count]

    def can_be_seen(self) -> bool:
        """Whether its observations vary, before any wrapper has had them."""
        inner, seen = self.seen.unwrapped, set[bytes]()
        if isinstance(inner, MultiAgentAdapter):
            # Its wrappers are inside. Few games have nothing to see.
            return inner.game is not inner.game.unwrapped
        parts = [x for x in parts_of(inner.observation_space, Scaling()) if MASK not in x.path]
        actions = copy.deepcopy(inner.action_space)
        actions.seed(0)

        def look(observation: Any, *_: Any) -> None:
            seen.add(b"".join(part.flat(observation).tobytes() for part in parts))

        for seed in itertools.takewhile(lambda _: len(seen) < 2, range(STEPS)):
            self._on_step()
            with contextlib.suppress(Exception):  # As for a forbidden action.
                look(*inner.reset(seed=seed))
                look(*inner.step(actions.sample()))
        return len(seen) > 1

    def is_competitive(self) -> bool:
        """Whether the agents' returns differ while their sum stays the same."""
        table: Any = self.seen.unwrapped
        ends = itertools.islice(self._returns(self._space, GAME_STEPS), GAMES)
        games = [list(table.returns.values()) for _ in ends]
        sums, spread = list(map(sum, games)), max(map(np.ptp, games), default=0)
        return bool(spread and np.ptp(sums if len(sums) > 1 else [0, *sums]) < 1e-3 * spread)

    def prefers_small_actions(self) -> bool:
        """Whether random play scores more if it keeps near 0, in spite of wide bounds."""
        fine = Actions(self._space, Scaling(), is_fine=True)
        if not fine.log_stretch:
            return False
        parts = zip(fine.parts, leaves_of(small := copy.deepcopy(self._space)), strict=True)
        for part, (_, box) in parts:
            if isinstance(box, Box):
                box.low, box.high = (
                    np.where(part.is_wide, x.clip(-WIDE_ACTIONS, WIDE_ACTIONS), x)
                    for x in (box.low, box.high)
                )
        near, anywhere = self.random_returns(space=small), self.random_returns()
        return bool(near and anywhere) and is_higher(near, anywhere)

    def random_returns(
        self, is_competitive: bool = False, space: Space | None = None
    ) -> list[float]:
        """As the score counts them. There are none if episodes take too long."""
        table, returns = self.seen.unwrapped, []
        played = self._returns(space or self._space, BASELINE_STEPS, BASELINE_SECONDS)
        ends = itertools.islice(played, BASELINE_EPISODES)
        with contextlib.suppress(Exception):  # Workers will report the error.
            for number, total in enumerate(ends):
                if isinstance(table, MultiAgentAdapter):
                    total = table.score(number % table.seats if is_competitive else None)
                returns += [total] * math.isfinite(total)
        return returns if len(returns) > 2 else []

    def _returns(self, space: Space, steps: int, seconds: float = math.inf) -> Iterator[float]:
        """Of one episode after another."""
        seen, rng, until = self.seen, np.random.default_rng(0), time.monotonic() + seconds
        masks, has_ended = seen.encode.masks, True
        space.seed(0)
        for step in range(steps):
            self._on_step()
            if has_ended:
                (observation, info), total = seen.env.reset(seed=step), 0.0
            mask = seen.mask_of(observation, info)
            action = seen.decode(masks.pick(mask, rng)) if masks else space.sample()
            observation, reward, *endings, info = seen.env.step(action)
            total += np.asarray(reward, float).item()
            if has_ended := any(endings):
                yield total
            if time.monotonic() > until:
                return

    def _repeats(self, env: Any, seeds: list[int | None]) -> bool:
        until, first = time.monotonic() + SEED_SECONDS, [self._opening(env, s) for s in seeds]
        for _ in range(ROUNDS):
            if [self._opening(env, seed) for seed in seeds] != first:
                return False
            if time.monotonic() > until:
                break
        return True

    def _opening(
        self, env: Any, seed: int | None = 0, meanwhile: Iterator[None] | None = None
    ) -> list[Any]:
        """Its observations, its rewards and its length: some may repeat though others do not."""
        seen: list[bytes] = []
        rewards: list[str] = []
        has_ended = False
        with contextlib.suppress(Exception):  # Then it is shorter. Workers will report the error.
            with seeded(0):
                observation, info = env.reset(seed=seed)
            seen.append(self.seen.encode(observation, is_first=True).tobytes())
            while not has_ended and len(rewards) < STEPS:
                self._on_step()
                if meanwhile:
                    next(meanwhile)
                with seeded(len(rewards)):  # Sharing the global generators does no harm.
                    action = self._action(env, len(rewards), observation, info)
                    observation, reward, *endings, info = env.step(action)
                rewards.append(repr(reward))
                seen.append(self.seen.encode(observation, is_first=True).tobytes())
                has_ended = any(endings)
        return [seen, rewards, (len(rewards), has_ended)]

    def _play(self, other: Preprocessed) -> Iterator[None]:
        has_ended = True
        for number in itertools.count(-1, -1):
            if has_ended:
                observation, info = other.env.reset(seed=1)
            action = self._action(other.env, number, observation, info)
            observation, _, *endings, info = other.env.step(action)
            has_ended = any(endings)
            yield

    def _action(self, env: Any, number: int, observation: Any, info: Any) -> Any:
        if not (masks := self.seen.encode.masks):
            return self._actions[number]
        rng = np.random.default_rng(number % STEPS)
        return self.seen.decode(masks.pick(masks.read(env, observation, info), rng))
