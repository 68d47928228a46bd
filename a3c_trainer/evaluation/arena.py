"""Playing a policy in many copies of an environment at once."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from a3c_trainer import envs
from a3c_trainer.environments import ids, spaces
from a3c_trainer.environments.actions import Actions
from a3c_trainer.environments.copies import IS_IDLE, Copies
from a3c_trainer.environments.monitor import Monitor, Shown
from a3c_trainer.environments.native import Single
from a3c_trainer.environments.statistics import Statistics
from a3c_trainer.errors import UsageError
from a3c_trainer.evaluation.policy import Policy
from a3c_trainer.evaluation.recording import Recorder
from a3c_trainer.settings.groups import Environment
from a3c_trainer.settings.playing import Playing
from a3c_trainer.system.seeding import seeded

CAP = 27_000  # Steps of an episode, if nothing says that it would end later by itself.
NOT_BY_SEED = "unknown", "out of reach"  # Several copies might play the same episodes.

Baseline = str | Callable[[Any], Any] | None  # "random", or a function of an observation.


@dataclasses.dataclass
class Episode:
    """An episode so far."""

    number: int
    score: float = 0.0
    length: int = 0
    has_ended: bool = False
    is_cut: bool = False
    lead: float = 0.0  # Over the opponent.
    roles: dict[str, float] = dataclasses.field(default_factory=dict)  # Their mean returns.
    info: dict[str, float] = dataclasses.field(default_factory=dict)


class Arena(contextlib.ExitStack):
    """Episode n is played in copy n mod the number of copies, from seeds of its own.

    So it is the same episode whether or not the other copies play meanwhile. A native vector
    environment takes one seed for all of its copies.
    """

    def __init__(
        self, policy: Policy, how: Playing, opponent: Policy | None, baseline: Baseline = None
    ) -> None:
        """A `baseline` plays in the policy's place."""
        super().__init__()
        self._baseline, self._spare = baseline, np.random.default_rng(0)
        self.recorder: Recorder | None = None
        self._policy, self._how, self._opponent = policy, how, opponent
        self._actors = [
            [player.actor.another() for player in side._players]
            for side in (policy, opponent or policy)
        ]

    def fill(self, count: int, on_step: Callable[[], None], **kwargs: Any) -> None:
        """With up to `count` copies. `kwargs` may have a render mode."""
        policy, how = self._policy, self._how
        settings, count = how.conditions(policy._settings), min(count, how.episodes)
        is_native = settings.is_vector and isinstance(policy._players[0].env.unwrapped, Single)
        may_repeat = settings.env_id != policy.env_id or settings.seeding in NOT_BY_SEED
        if may_repeat or (is_native and (how.video or how.visualise)):
            count, is_native = 1, False
        self.envs: list[Any] = []
        env: Any
        for _ in range(1 if is_native else count):
            with seeded(how.seed):  # Its constructor may seed the global generators.
                env = (
                    envs.make_vector(settings, count)
                    if is_native
                    else envs.make(settings, **kwargs)
                )
            self.callback(env.close)
            Statistics.restored(env, policy._statistics).freeze()
            self.envs.append(env)
            on_step()
        self._require_fit(policy, env, settings.env_id)
        self._cap = how.max_episode_steps or max(CAP, ids.time_limit(env) or 2 * policy._longest)
        encoders = [player.encoder for player in policy._players]
        if is_native:
            self._monitor = Monitor(env, encoders[0], settings, warn=None)
        else:
            self._monitor = envs.monitor_of(self.envs, encoders, settings, on_step, warn=None)
        self.batch: Any = self._monitor.env
        self._monitor.scored[:] = False

    def _require_fit(self, policy: Policy, env: Any, env_id: str) -> None:
        if self._how.opponent or self._how.role:
            flag = "an opponent" if self._how.opponent else "a role"
            raise UsageError(f"{flag} needs a game of several agents, and {env_id} has one")
        if envs.cast_of(env):
            raise UsageError(f"{env_id} is a game of several agents, and the policy is for one")
        spaces.require_fit(policy._players[0].env, env, env_id)

    def play(self, numbers: range) -> Iterator[list[Episode]]:
        """These episodes, side by side. After each step, it yields some: the first of those that go
        on, and all that have just ended.
        """
        monitor, count = self._monitor, self._monitor.count
        playing = {number % count: number for number in numbers}
        # A copy that has no episode yet must show something too, so the first round resets all.
        self._numbers = [playing.get(row, row) for row in range(count)]
        seeds = [_seed_of(self._how.seed, number) for number in self._numbers]
        self._rngs = [[np.random.default_rng([seed, side]) for seed in seeds] for side in (1, 2)]
        is_plain = isinstance(self.batch, Copies)
        self.batch.playing = list(playing) if numbers.start else range(count)
        monitor.reset(seeds if is_plain else seeds[0])
        is_playing = np.isin(np.arange(count), list(playing))
        self._record(playing, None, is_playing)
        while playing:
            actions, was_idle = self._actions(playing), monitor.info.get(IS_IDLE, ~is_playing)
            self.batch.playing = list(playing)
            monitor.step(actions)
            self._record(playing, actions, was_idle)
            due = np.flatnonzero(is_playing & (monitor.is_over | (monitor.lengths >= self._cap)))
            news = {row: self._so_far(row, playing[row]) for row in [min(playing), *due.tolist()]}
            for row in (row for row, episode in news.items() if episode.has_ended):
                if self.recorder:
                    self.recorder.end(
                        row, seeds[row] if is_plain else None, bool(monitor.outcome[1][row])
                    )
                del playing[row]
                is_playing[row] = False
            yield list(news.values())

    def _record(self, rows: Iterable[int], actions: Any, was_idle: Any) -> None:
        """A native copy may sit a step out, and then takes the action that it was given before."""
        monitor, recorder = self._monitor, self.recorder
        if not recorder:
            return
        seen, is_idle = self._observations(), monitor.info.get(IS_IDLE)
        taken = [] if actions is None else spaces.rows_of(self.batch.single_action_space, actions)
        for row in rows:
            if taken and (isinstance(self.batch, Copies) or not was_idle[row]):
                recorder.act(row, taken[row])
            if is_idle is None or not is_idle[row]:
                recorder.see(
                    row, seen[row], None if monitor.allowed is None else monitor.allowed[row]
                )
                if taken:
                    recorder.earn(row, float(monitor.outcome[0][row]))

    def _observations(self) -> list[Any]:
        if isinstance(self.batch, Copies):
            return self.batch.observations
        return spaces.rows_of(self.batch.single_observation_space, self._monitor.observations)

    def _random(self, side: int, shown: Shown) -> Any:
        decode = Actions(self._monitor.encoders[shown.role].decode.space, Environment())
        masks = [None] * self._monitor.count if shown.allowed is None else shown.allowed[:, None]
        rows = zip(masks, self._generators(side, shown), strict=True)
        return decode(np.concatenate([decode.random(1, *row) for row in rows]))

    def _generators(self, side: int, shown: Shown) -> list[np.random.Generator]:
        """A row that is another role's must not use up its own luck."""
        rngs, streams = self._rngs[side], shown.step.streams
        if streams is None or len(self._monitor.encoders) == 1:
            return rngs
        return [x if n >= 0 else self._spare for x, n in zip(rngs, streams, strict=True)]

    def _baselines_actions(self, shown: Shown, rows: Iterable[int]) -> Any:
        space, actions = self._monitor.encoders[shown.role].decode.space, self._random(0, shown)
        if not callable(self._baseline):
            return actions
        asked = np.isin(np.arange(self._monitor.count), list(rows))
        chosen = [
            self._baseline(x) if is_asked else None
            for x, is_asked in zip(self._observations(), asked, strict=True)
        ]
        try:
            actions = spaces.with_rows(space, actions, asked, chosen)
            is_sound = not isinstance(space, Discrete) or all(
                chosen[n] == actions[n] and actions[n] in space for n in np.flatnonzero(asked)
            )
            is_sound &= bool(np.isfinite(Actions(space, Environment()).inverse(actions)).all())
        except (ValueError, TypeError):
            is_sound = False
        if not is_sound:
            raise UsageError(
                f"the baseline returned {chosen[asked.argmax()]!r:.80}, which is no action in "
                f"{space!r:.80}"
            )
        return actions

    def _actions(self, rows: Iterable[int]) -> Any:
        [shown] = self._monitor.shown()
        if self._baseline:
            return self._baselines_actions(shown, rows)
        return self._actions_of(self._policy, 0, shown)

    def _actions_of(self, policy: Policy, side: int, shown: Shown) -> Any:
        player, actor, now = policy._players[shown.role], self._actors[side][shown.role], shown.step
        streams = np.arange(len(now.frames)) if now.streams is None else now.streams
        view = actor.look(now.frames, now.is_first, streams)
        actor.remember(view, decision := actor.decide(player.params, view))
        if self._how.greedy:
            return player.encoder.decode(actor.likeliest(decision))
        if isinstance(self.batch, Copies):
            return player.encoder.decode(
                actor.sample_apart(decision, self._generators(side, shown))
            )
        return player.encoder.decode(actor.sample(decision, self._rngs[side][0])[0])

    def _so_far(self, row: int, number: int) -> Episode:
        episode, is_over = Episode(number), self._monitor.is_over.item(row)
        episode.is_cut = self._measure(row, episode) and episode.length >= self._cap
        episode.has_ended = is_over or episode.is_cut
        if episode.has_ended:
            episode.info = self._monitor.numbers_of(row, episode.score)
        return episode

    def _measure(self, row: int, episode: Episode) -> bool:
        """Fill in its score and its length. Returns whether it goes on."""
        monitor = self._monitor
        episode.score, episode.length = monitor.scores.item(row), monitor.lengths.item(row)
        return not monitor.is_over.item(row)


def _seed_of(seed: int, episode: int) -> int:
    return int(np.random.default_rng([seed, episode, 4]).integers(2**31)) if episode else seed
