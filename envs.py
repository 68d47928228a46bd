"""Making a run's environments: one as its user knows it, or a worker's copies as one batch.

Plain environments, games and remotes become a Gymnasium `VectorEnv` in `Copies`, and a native one
is taken as it is. A `Monitor` then checks and counts what it gives, and an `Encoder` preprocesses
that. Both work on whole arrays.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from a3c_trainer.environments import hanabi, ids, seeds, wrapping
from a3c_trainer.environments.cast import Cast
from a3c_trainer.environments.copies import Copies
from a3c_trainer.environments.encoder import Encoder
from a3c_trainer.environments.frames import Warn
from a3c_trainer.environments.games import GameCopies, GameMonitor
from a3c_trainer.environments.hanabi_batch import Hanabi
from a3c_trainer.environments.kind import game_in
from a3c_trainer.environments.monitor import Monitor
from a3c_trainer.environments.multi_agent import MultiAgentAdapter
from a3c_trainer.environments.native import NextStep
from a3c_trainer.environments.one_role import OneRole
from a3c_trainer.environments.spaces import Env
from a3c_trainer.environments.statistics import Statistics
from a3c_trainer.rl.trajectory import Arrays
from a3c_trainer.settings.groups import Environment
from a3c_trainer.system.seeding import seeded

SKIPPING_SECONDS = 5.0


def make(settings: Environment, **more: Any) -> Env:
    """The user's environment, with their wrappers."""
    if settings.is_remote:
        from a3c_trainer.environments.vnc import env  # Here, since few runs need its imports.

        return wrapping.wrapped(env.for_run(settings, more), settings)
    spec, kwargs = ids.find_spec(settings), dict(settings.env_kwargs)
    sees_ram = ids.sees_ram(spec) and "emulator" in settings.layout.rules
    wants_grey = settings.grey_emulator and not (settings.colour or settings.wrapper)
    if ids.game_of(spec) and wants_grey and not sees_ram:
        kwargs.setdefault("obs_type", "grayscale")  # The emulator does that faster than we can.
    return wrapping.wrapped(ids.make(spec, kwargs, **more), settings)


def make_for_role(settings: Environment, **more: Any) -> Env:
    """As one policy meets it: in a game of several roles, the others play at random."""
    env = make(settings, **more)
    return OneRole(env, settings) if (cast := cast_of(env)) and len(cast.roles) > 1 else env


def cast_of(env: Any) -> Cast | None:
    """None unless it is a game."""
    return env.unwrapped.cast if isinstance(env.unwrapped, MultiAgentAdapter) else None


def make_vector(settings: Environment, count: int) -> NextStep:
    """The native vector environment, where `settings.is_vector`."""
    vector = ids.make_vector(ids.find_spec(settings), count, settings.env_kwargs)
    return NextStep(vector, seeds_generators=settings.seeding in ("ignored", "fixed"))


def encoder_of(env: Env, settings: Environment, warn: Warn | None = None) -> Encoder:
    return Encoder(env.observation_space, env.action_space, settings, game_in(env, settings), warn)


def encoders_of(env: Env, settings: Environment, warn: Warn | None = None) -> list[Encoder]:
    """One for each role."""
    if not (cast := cast_of(env)):
        return [encoder_of(env, settings, warn)]
    each = zip(cast.spaces, settings.by_role(), strict=True)
    return [Encoder(*spaces, own, "", warn) for spaces, own in each]


def monitor_of(
    copies: list[Env],
    encoders: list[Encoder],
    settings: Environment,
    on_step: Callable[[], None],
    warn: Warn | None,
) -> Monitor:
    """With `warn`, it outlasts bad numbers and lost remotes."""
    if cast_of(copies[0]):
        return GameMonitor(GameCopies(copies, encoders, on_step), encoders, settings, warn)
    batch = Copies(copies, encoders[0], on_step, outlasts_remotes=bool(warn))
    return Monitor(batch, encoders[0], settings, warn)


class Environments:
    """A worker's copies."""

    def __init__(
        self, settings: Environment, on_step: Callable[[], None] = lambda: None, warn: Warn = print
    ) -> None:
        self.settings, self._on_step, self._warn = settings, on_step, warn
        self._is_awaited = True

    def fill(
        self, count: int, rng: np.random.Generator, make: Callable[..., Env] = make
    ) -> "Environments":
        self._fill_again = functools.partial(self.fill, count, rng, make)
        settings, own = self.settings, [int(rng.integers(2**31)) for _ in range(count)]
        if settings.is_vector:
            with seeded(own[0]):  # Its constructor may seed the global generators.
                vector = make_vector(settings, count)
            if settings.seeding == "out of reach":
                seeds.skip_episodes(vector, own[0], SKIPPING_SECONDS, self.on_step)
            spaces = vector.single_observation_space, vector.single_action_space
            self.members: Sequence[Any] = [vector]
            self.monitor = Monitor(
                vector, Encoder(*spaces, settings, "", self._warn), settings, self._warn
            )
        else:
            self._fill_with_copies(own, make)
        names = settings.statistics
        self._statistics = [Statistics(env, names) for env in self.members if names]
        self.monitor.reset(own if isinstance(self.monitor.env, Copies) else own[0])
        self.monitor.must_reset = settings.is_real_time  # It runs on while the network is built.
        self.encoder, self.spaces = self.monitor.encoder, self.monitor.encoder.spaces
        return self

    def change(self, settings: Environment) -> None:
        """New copies, of another task, take the place of these."""
        statistics, self.settings = self.statistics(), settings
        self.close(self.on_step, self._warn)
        self._fill_again()
        self.restore_statistics(statistics)

    def statistics(self) -> Arrays:
        """The mean over the copies."""
        each = [one.arrays() for one in self._statistics] or [{}]
        return {name: np.array(np.mean([x[name] for x in each], 0)) for name in each[0]}

    def restore_statistics(self, saved: Arrays) -> None:
        for own in self._statistics if saved else []:
            own.restore(saved)
            self.monitor.must_reset = True  # The first observations were scaled without them.

    @contextlib.contextmanager
    def awaited(self) -> Iterator[None]:
        """Steps are progress only while the worker waits for them. In real time they go on anyway,
        and would hide a hang of the thread that learns.
        """
        self._is_awaited = True
        try:
            yield
        finally:
            self._is_awaited = False

    def on_step(self) -> None:
        if self._is_awaited:
            self._on_step()

    def close(self, on_closed: Callable[[], None] = lambda: None, warn: Warn = print) -> None:
        self.monitor.busy.acquire()  # For good: the runner must not step a closed environment.
        failures = set()
        for env in self.members:
            try:
                env.close()
            except Exception as error:  # The others must still be closed.
                failures.add(f"{type(error).__name__}: {error}")
            on_closed()
        for failure in sorted(failures)[:3]:
            warn(f"{self.settings.env_id} raised in close(): {failure}")

    def _fill_with_copies(self, own_seeds: list[int], make: Callable[..., Env]) -> None:
        settings, count = self.settings, len(own_seeds)
        self.members = copies = [first := self._copy(make, own_seeds[0], count)]
        encoders = encoders_of(first, settings, self._warn)
        if (cast := cast_of(first)) and (rules := hanabi.rules_of(first, settings)):
            games = Hanabi(rules, count, cast)
            self.monitor = GameMonitor(games, encoders, settings, self._warn)
        else:
            copies += [self._copy(make, seed, count) for seed in own_seeds[1:]]
            self.monitor = monitor_of(copies, encoders, settings, self.on_step, self._warn)

    def _copy(self, make: Callable[..., Env], seed: int, count: int) -> Env:
        with seeded(seed):
            env = make(self.settings)
        if self.settings.seeding == "out of reach":
            seeds.skip_episodes(env, seed, SKIPPING_SECONDS / count, self.on_step)
        if isinstance(env.unwrapped, MultiAgentAdapter):
            env.unwrapped.state_size = self.settings.critics_state
        self.on_step()
        return env
