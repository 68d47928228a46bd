"""What the launch finds out about an environment by playing it at random."""

import contextlib
import copy
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from gymnasium.spaces import Box

from a3c_trainer.environments.actions import WIDE_ACTIONS, Actions
from a3c_trainer.environments.cast import mean_of
from a3c_trainer.environments.multi_agent import MultiAgentAdapter
from a3c_trainer.environments.rewards import as_number
from a3c_trainer.environments.seeds import Reseeded
from a3c_trainer.environments.spaces import Env, leaves_of, parts_of, rows_of
from a3c_trainer.environments.statistics import Statistics
from a3c_trainer.envs import encoder_of, make_vector
from a3c_trainer.errors import EnvError
from a3c_trainer.rl.score import is_higher
from a3c_trainer.rl.sides import is_settled, sides_of
from a3c_trainer.settings.groups import Environment
from a3c_trainer.system.seeding import seeded

STEPS = 12
ROUNDS = 6  # Chance alone may spoil one trial, but not all of these.
SEED_SECONDS = 1.0  # After these, a trial of the seed makes do with the rounds that it has had.
TIMED_COPIES, TIMED_SECONDS = 128, 0.1
MAX_BATCHED_SECONDS = 5e-4  # Where one copy takes longer, a batch of them is not worth making.
FEW_GAMES, GAMES, GAME_STEPS, GAME_SECONDS = 25, 400, 40_000, 8.0  # To find the sides.
MAX_STATE = 4096  # Numbers. More are likely a picture.
BASELINE_EPISODES, BASELINE_STEPS, BASELINE_SECONDS = 100, 20_000, 5.0


class Opening(NamedTuple):
    """The first steps of an episode. Some of these may repeat though others do not."""

    observations: list[bytes]
    rewards: list[str]
    length: tuple[int, bool]  # And whether it has ended.


class Trials:
    def __init__(self, env: Env, settings: Environment, on_step: Callable[[], None]) -> None:
        self.env, self._settings, self._on_step = env, settings, on_step
        self._encoder = encoder_of(env, settings)
        self._actions = Actions(env.action_space, Environment())

    def is_disturbed_by(self, other: Env) -> bool:
        """True if an episode repeats while the other copy rests, and changes while it plays.

        A simulator may keep its state in a module or a C library, so that all copies are one.
        """
        usual, suspects = self._opening(self.env), [0, 1, 2]
        for _ in range(ROUNDS):
            meanwhile = itertools.chain.from_iterable(self._play(other, 1) for _ in range(STEPS))
            alone, disturbed = self._opening(self.env), self._opening(self.env, 0, meanwhile)
            if not (suspects := [n for n in suspects if usual[n] == alone[n] != disturbed[n]]):
                return False
        return True

    def differs_from(self, other: Env) -> bool:
        """Whether it has other spaces or masks, or begins as the other does and then parts."""
        spaces = [(env.observation_space, env.action_space) for env in (self.env, other)]
        ours, theirs = self._opening(self.env), self._opening(other)
        if spaces[0] != spaces[1] or not theirs.rewards:
            return True
        if masks := self._encoder.masks:
            lacks = [masks.read(env, *env.reset(seed=0)) is None for env in (self.env, other)]
            if lacks[0] != lacks[1]:
                return True
        if ours.observations[:1] != theirs.observations[:1]:
            return False  # They draw their random numbers differently, so we cannot tell.
        if ours.length != theirs.length:
            return True
        one, two = (np.array(x.rewards, float) for x in (ours, theirs))
        if not self._encoder.images:
            one = np.append(one, np.frombuffer(ours.observations[-1], np.float32))
            two = np.append(two, np.frombuffer(theirs.observations[-1], np.float32))
        return not np.allclose(one, two, rtol=1e-3, atol=1e-4)

    def trouble_with_seeds(self, make: Callable[[], Env]) -> str:
        """A value of the setting `seeding`. `make` gives a new copy of the environment."""
        if self._repeats(self.env, [0]):
            return "" if self._repeats(self.env, [0, None]) else "forgotten"
        can_reseed = self._repeats(Reseeded(self.env, seeds_generators=True), [0])
        try:
            with seeded(0):
                one, other = make(), make()
        except Exception:  # Then we cannot tell whether they would be alike.
            return "fixed" if can_reseed else "unknown"
        ones = [self._opening(one, seed) for seed in range(ROUNDS)]
        if ones == [self._opening(other, ROUNDS + seed) for seed in range(ROUNDS)]:
            return "fixed" if can_reseed else "out of reach"
        return "ignored" if can_reseed else "unknown"

    def lasting_statistics(self) -> list[str]:
        """The names of those that it carries from one episode into the next."""
        if not Statistics(self.env).counts():
            return []

        def counts_after_an_episode() -> dict[str, float]:
            self._opening(self.env)
            with contextlib.suppress(Exception):
                self.env.reset(seed=0)
            return Statistics(self.env).counts()

        earlier, later = counts_after_an_episode(), counts_after_an_episode()
        return [name for name, count in earlier.items() if later.get(name, 0) > count]

    def can_be_seen(self) -> bool:
        """Whether its observations vary, before any wrapper has had them."""
        inner, seen = self.env.unwrapped, set[str]()
        if isinstance(inner, MultiAgentAdapter):
            # Its wrappers are inside. Few games have nothing to see.
            return inner.game is not inner.game.unwrapped
        mask = self._settings.mask_name
        parts = [part for part in parts_of(inner.observation_space) if mask not in part.path]
        actions = copy.deepcopy(inner.action_space)
        actions.seed(0)

        def look(observation: Any, *_: Any) -> None:
            seen.add(repr([np.asarray(part.of(observation)).tobytes() for part in parts]))

        for seed in itertools.takewhile(lambda _: len(seen) < 2, range(STEPS)):
            self._on_step()
            with contextlib.suppress(Exception):  # As for a forbidden action.
                look(*inner.reset(seed=seed))
                look(*inner.step(actions.sample()))
        return len(seen) > 1

    def step_seconds(self, is_vector: bool) -> float | None:
        """Of one copy. The quicker steps tell, since a busy machine only adds to some."""
        with contextlib.suppress(Exception):  # Workers will report the error.
            times = _timed(
                itertools.chain.from_iterable(self._play(self.env, n) for n in range(STEPS))
            )
            if not is_vector or times > MAX_BATCHED_SECONDS:
                return times
            with contextlib.closing(make_vector(self._settings, TIMED_COPIES)) as vector:
                return _timed(self._play_all(vector)) / TIMED_COPIES
        return None

    def teams(self) -> list[list[str]]:
        """The agents of each side of a game."""
        game: Any = self.env.unwrapped
        agents, returns, turns = game.cast.agents, list[list[float]](), list[list[int]]()
        for _ in itertools.islice(self._returns(self._actions, GAME_STEPS, GAME_SECONDS), GAMES):
            if all(map(math.isfinite, game.returns.values())):
                returns.append([game.returns.get(agent, 0.0) for agent in agents])
                turns.append([game.turns[agent] for agent in agents])
                if len(turns) % FEW_GAMES == 0 and is_settled(*np.array([returns, turns])):
                    break
        if not returns:
            return [agents]
        roles = [game.cast.place_of(agent).role for agent in agents]
        teams = sides_of(np.array(returns), np.array(turns, float), roles)
        return [[agents[n] for n in team] for team in teams]

    def state_size(self) -> int:
        """Of a game's `state()`. It is 0 if there is none that a critic can take."""
        game: Any = self.env.unwrapped
        plays = (itertools.islice(self._play(self.env, seed), STEPS) for seed in range(ROUNDS))
        states = [game.state() for _ in itertools.chain.from_iterable(plays) if not game.is_over]
        sizes = {0 if x is None or not np.isfinite(x).all() else x.size for x in states}
        return min(sizes) if len(sizes) == 1 and min(sizes) <= MAX_STATE else 0

    def trouble_with_resample(self) -> str:
        game: Any = self.env.unwrapped
        if not callable(getattr(game.game, "resample", None)):
            return "the game has no method resample"
        if self._settings.wrapper and not hasattr(type(game.game), "resample"):
            return "the outermost --wrapper has no resample of its own, so a copy would lack it"
        rng, encode = np.random.default_rng(0), self._encoder.one
        for seed in range(ROUNDS):
            for seen, _, is_over in itertools.islice(self._play(self.env, seed), STEPS):
                if is_over or game.turn.has_ended:
                    break
                try:
                    again = game.resampled(rng).rules.observe(game.mover)
                except EnvError as error:
                    return str(error)
                if not np.array_equal(encode(seen), encode(again)):
                    return f"resample() changes what {game.mover} sees"
        return ""

    def prefers_small_actions(self) -> bool:
        """Whether random play scores more if it keeps near 0, in spite of wide bounds."""
        small = copy.deepcopy(self.env.action_space)
        fine = Actions(small, msgspec.structs.replace(self._settings, fine_actions=True))
        if not fine.log_stretch:
            return False
        for path, box in leaves_of(small):
            if isinstance(box, Box):
                reach = np.where(fine.parts[path].is_wide, WIDE_ACTIONS, np.inf)
                box.low, box.high = box.low.clip(-reach), box.high.clip(max=reach)
        near = self.random_returns(actions=Actions(small, Environment()))
        anywhere = self.random_returns()
        return bool(near and anywhere) and is_higher(near, anywhere)

    def random_returns(
        self, teams: Sequence[list[str]] = (), actions: Actions | None = None
    ) -> list[float]:
        """As the score counts them. There are none if episodes take too long."""
        game, returns = self.env.unwrapped, []
        played = self._returns(actions or self._actions, BASELINE_STEPS, BASELINE_SECONDS)
        with contextlib.suppress(Exception):  # Workers will report the error.
            for number, total in enumerate(itertools.islice(played, BASELINE_EPISODES)):
                if isinstance(game, MultiAgentAdapter):
                    team = teams[number % len(teams)] if teams else game.returns
                    total = mean_of(game.returns, team.__contains__)
                returns += [total] * math.isfinite(total)
        return returns if len(returns) > 2 else []

    def _returns(self, actions: Actions, steps: int, seconds: float = math.inf) -> Iterator[float]:
        """Of one episode after another."""
        until = time.monotonic() + seconds
        for seed in itertools.count():
            total = 0.0
            for _, reward, _ in self._play(self.env, seed, actions):
                total, steps = total + as_number(reward), steps - 1
                if steps < 0 or time.monotonic() > until:
                    return
            yield total

    def _repeats(self, env: Env, seeds: list[int | None]) -> bool:
        until, first = time.monotonic() + SEED_SECONDS, [self._opening(env, s) for s in seeds]
        for _ in range(ROUNDS):
            if [self._opening(env, seed) for seed in seeds] != first:
                return False
            if time.monotonic() > until:
                break
        return True

    def _opening(
        self, env: Env, seed: int | None = 0, meanwhile: Iterator[Any] | None = None
    ) -> Opening:
        """Every one has the same actions, and the same draws from the global generators."""
        seen, rewards, has_ended = list[bytes](), list[str](), False
        steps = self._play(env, seed, rng=np.random.default_rng(0))
        with contextlib.suppress(Exception):  # Then it is shorter. Workers will report the error.
            while not has_ended and len(rewards) <= STEPS:
                with seeded(len(rewards)):
                    observation, reward, has_ended = next(steps)
                rewards.append(repr(as_number(reward)))
                seen.append(self._encoder.one(observation).tobytes())
                if meanwhile:
                    next(meanwhile, None)
        return Opening(seen, rewards[1:], (len(rewards), has_ended))

    def _play_all(self, vector: Any) -> Iterator[None]:
        (observations, info), masks = vector.reset(seed=0), self._encoder.masks
        count, rng = vector.num_envs, np.random.default_rng(0)
        while True:
            allowed = (
                masks.flat(masks.read(vector, observations, info), (count,)) if masks else None
            )
            observations, *_, info = vector.step(
                self._actions(self._actions.random(count, allowed, rng))
            )
            yield

    def _play(
        self, env: Env, seed: int | None, actions: Actions | None = None, rng: Any = None
    ) -> Iterator[tuple[Any, Any, bool]]:
        """One episode. Each observation comes with its reward, and whether it is the last."""
        actions, masks = actions or self._actions, self._encoder.masks
        rng, has_ended = rng or np.random.default_rng(seed), False
        observation, info = env.reset(seed=seed)
        yield observation, 0.0, False
        while not has_ended:
            self._on_step()
            allowed = masks.row_of(env, observation, info) if masks else None
            [action] = rows_of(env.action_space, actions(actions.random(1, allowed, rng)))
            observation, reward, *endings, info = env.step(action)
            yield observation, reward, (has_ended := any(endings))


def _timed(steps: Iterator[Any]) -> float:
    """The lower quartile of their seconds."""
    times = [time.perf_counter()]
    for _ in itertools.islice(steps, 3 * STEPS):
        times.append(time.perf_counter())
        if len(times) > 4 and times[-1] - times[0] > TIMED_SECONDS:
            break
    return float(np.sort(np.diff(times))[len(times) // 4])
