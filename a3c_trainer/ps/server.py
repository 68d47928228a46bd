"""The parameter server: one message at a time, so no update is ever half applied."""

import collections
import time
import uuid
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from a3c_trainer.errors import RunError
from a3c_trainer.logdir.checkpoint import Checkpoint
from a3c_trainer.logdir.metrics import Metrics
from a3c_trainer.logdir.rundir import Launch, Mark, RunDir
from a3c_trainer.ps import messages
from a3c_trainer.ps.evaluations import Evaluations
from a3c_trainer.ps.health import Health
from a3c_trainer.ps.messages import BadMessage, Examine, Fetch, Join, Peek, Push, Reply
from a3c_trainer.ps.peers import Peer, Peers, for_playing
from a3c_trainer.ps.progress import Progress
from a3c_trainer.ps.router import Router
from a3c_trainer.ps.saver import Saver
from a3c_trainer.ps.scoreboard import Scoreboard
from a3c_trainer.ps.store import Store
from a3c_trainer.ps.stores import Stores
from a3c_trainer.ps.waiting import Inbox, Pace, Turns
from a3c_trainer.rl.trajectory import MAX_INFO_KEYS, Arrays, Census, Episode, Floats, unprefixed
from a3c_trainer.settings.groups import Settings
from a3c_trainer.settings.scopes import OF_A_NEW_TASK
from a3c_trainer.system.heartbeat import Heartbeat

REPORT_SECONDS = 0.25
FLUSH_SECONDS = 1.0
WARN_SECONDS = 60.0  # Between two warnings about the same thing.
MAX_WARNINGS = 20  # Of one process, in that time.
SETTLED_SECONDS = 10.0  # A server that has stood this long is not in a crash loop.
MAX_NON_FINITE = 200  # Gradients in a row, until the run counts as diverged.
Tell = Callable[..., None]  # Sends the supervisor a message: its kind, and its fields.


class Request(NamedTuple):
    address: bytes
    message: Any


class Server:
    def __init__(
        self, run: RunDir, launch: Launch, heartbeat: Heartbeat, tell: Tell, cpus: int
    ) -> None:
        """`cpus` is how many gradients the workers can compute at once."""
        self._turns: dict[int | None, Turns[Request]] = {None: Turns(cpus)}  # Of each host.
        self._inbox, self._pace = Inbox[Request](), Pace()
        self._launch, self._heartbeat, self._tell = launch, heartbeat, tell
        self._settings = settings = run.read_settings()
        self.next_settings: Settings | None = None  # From `a3c set`.
        self._changes = _changes_in(settings)  # For each role.
        self._epoch = uuid.uuid4().hex  # Gradients of an earlier server's weights are refused.
        self._warned: dict[str, dict[str, float]] = {}  # When, of each subject and its details.
        self._saver = Saver(run, settings, self._warn)
        saved = self._saver.restore()
        self._stores = Stores(settings, saved)
        self._metrics = Metrics(run)
        counts = saved.state if saved else {}
        self._progress = Progress(
            settings.limits,
            launch,
            self._metrics,
            counts,
            Mark.read(run),
            settings.env.has_time_limit,
        )
        self._health = Health(settings, self._progress, self._store)
        steps = self._progress.steps
        self.evaluations = Evaluations(settings.run, steps, self._metrics, self._saver)
        self._peers = collections.defaultdict[int, Peers](lambda: Peers(self._epoch))  # By role.
        self._contributors: set[str] = set()  # To the update that is being summed.
        self._has_updated = False
        self._non_finite = 0
        self._router = Router(launch.server_address)

    @property
    def _store(self) -> Store | None:
        """The first role's, which speaks for the run."""
        return self._stores[0] if self._stores.are_complete else None

    def serve(self, until: Callable[[], bool]) -> None:
        """Until a limit is met, or `until()` holds. Either way, the last step is saved."""
        print(f"ps serves from step {self._progress.steps:,}")
        started = flushed = reported = time.monotonic()
        while not (until() or self._is_over()):
            sender, received = self._router.receive()
            for frames in received:
                self._receive(sender, frames)
            if not received:
                self._pace.idle_seconds += self._router.wait()
            self._answer_waiting()
            self._heartbeat.tick()
            self._progress.check_clock()
            now = time.monotonic()
            if now - reported >= REPORT_SECONDS:
                self._pace.adjust(now - reported)
                reported = now
                self._report()
                if self.next_settings:
                    self._take_up(self.next_settings)
                if self._has_updated or now - started > SETTLED_SECONDS:
                    self._heartbeat.worked()
                if self._store and self._has_updated and self._saver.is_due(self._progress.steps):
                    self._saver.save_soon(self._snapshot())
            if now - flushed >= FLUSH_SECONDS:
                flushed = now
                self._flush()
        self._router.close()
        for peers in self._peers.values():
            peers.close()
        self._progress.board.finish()
        self._flush()
        self._report(is_last=True)
        try:
            if self._store and self._progress.steps:
                self._saver.save_now(self._snapshot())
        finally:
            if lost := self._metrics.close():
                self._warn(f"{lost:,} lines of episodes.jsonl could not be written", about="loss")
        self._saver.close()

    def _is_over(self) -> bool:
        """Once a limit is met, the last evaluations go on for as long as they make progress."""
        progress, evaluations = self._progress, self.evaluations
        if not (progress.limit_met and evaluations.are_pending):
            return bool(progress.limit_met)
        if evaluations.make_progress and not progress.is_out_of_time():
            return False
        if "--max-seconds" not in progress.limit_met:  # That promises no last evaluation.
            why = "--max-seconds was reached" if evaluations.make_progress else "it has stalled"
            self._warn(f"the last evaluation is missing from `best`, since {why}", about="eval")
        return True

    def _take_up(self, new: Settings) -> None:
        old, progress, store = self._settings, self._progress, self._store
        self._settings, self._changes, self.next_settings = new, _changes_in(new), None
        progress.limits = new.limits
        self._stores.follow(new)
        if new.run.task != old.run.task:
            progress.board = Scoreboard({}, new.env.has_time_limit)
            self._saver.begin_task(new)
            self.evaluations = Evaluations(new.run, progress.steps, self._metrics, self._saver)
            # The new rewards may have any scale, so the next push outweighs the past.
            for own in self._stores.values():
                own.rewards.count = min(own.rewards.count, 1)
            self._health = Health(new, progress, store)
        self._health.settings = new

    def _snapshot(self) -> Checkpoint:
        return self._stores.checkpoint({**self._progress.state(), "task": self._settings.run.task})

    def _answer_waiting(self) -> None:
        if delivery := self._inbox.deliver():
            self._reply(delivery[0], Reply("trajectory"), delivery[1])
        for turns in self._turns.values() if self._inbox.has_room else []:
            for request in turns.grant():
                self._send_params(request)

    def _receive(self, address: bytes, frames: list[Any]) -> None:
        header: dict[str, Any] = {}
        try:
            header, arrays = messages.decode(frames)
            message = messages.read({"request": header}, messages.AnyRequest).request
            self._handle(Request(address, message), arrays)
        except BadMessage as error:
            self._warn(f"ps refused a message: {error}", about="refusals")
            serial = header["serial"] if type(header.get("serial")) is int else 0
            self._reply(Request(address, Peek(serial=serial)), Reply("refused", reason=str(error)))

    def _handle(self, request: Request, arrays: Arrays) -> None:
        message, store = request.message, self._stores.get(request.message.role)
        if message.run != self._launch.run_id:
            raise BadMessage("it comes from another run")
        peer = self._peers[message.role].get(message.name)
        if peer and peer.token == message.token and message.serial > peer.answered:
            peer.slot = None
        if isinstance(message, Peek):
            self._peek(request)
        elif isinstance(message, messages.StillPlaying):
            self.evaluations.note_progress()
        elif isinstance(message, Examine):
            self._examine(request)
        elif self._progress.limit_met:
            return  # Workers wait, so that the last evaluations have the CPUs.
        elif isinstance(message, Join):
            self._join(message, messages.offered(message, arrays))
            self._send_params(request)
        elif not (store and peer and (peer.token, self._epoch) == (message.token, message.epoch)):
            if not isinstance(message, Push):  # This process must join this life of the server.
                self._reply(request, Reply("unknown"))
        elif isinstance(message, Push):
            self._turns[peer.host].finish(message.name)
            if not self._stores.are_complete:
                return  # No checkpoint could hold what it brings.
            before = self._progress.steps
            self._take(message, arrays, peer, store)
            self._saver.keep_if_due(before, self._progress.steps, self._snapshot)
            is_last = bool(self._progress.limit_met)
            self.evaluations.offer(self._progress.steps, is_last, self._snapshot)
        elif isinstance(message, Fetch):
            self._inbox.ask(request, (message.token, message.serial))
        elif message.name == "learner":  # All the others are waiting for it.
            self._send_params(request)
        else:
            self._turns[peer.host].ask(message.name, request)

    def _peek(self, request: Request) -> None:
        reply, opponent = Reply("params"), request.message.opponent
        if shown := self._stores.shown(opponent):
            reply.version, reply.age = shown[0].version, shown[0].age
        self._reply(request, reply, for_playing(self._stores, opponent), is_current=False)

    def _examine(self, request: Request) -> None:
        reply, arrays = Reply("unchanged"), {}
        if saved := self.evaluations.exchange(request.message.played):
            reply.steps, arrays = saved.state["steps"], for_playing(Stores(self._settings, saved))
            reply.longest = saved.longest_episode
        self._reply(request, reply, arrays)

    def _join(self, join: Join, flat: Floats) -> None:
        store = self._stores.join(join.role, msgspec.to_builtins(join.shapes), flat)
        store.mark_outputs(join.outputs)
        self._peers[join.role].admit(join, store)
        self._progress.board.forget(join.name)
        self._turns.setdefault(join.host, Turns(max(1, join.cpus)))

    def _pace_of(self, peer: Peer, store: Store) -> float:
        """The seconds between its pushes that the server and the network can bear."""
        run = self._settings.run
        if peer.host is None:
            # Only where the server would average the pushes anyway.
            may_sum = store.gradients_per_update > 2 and not run.has_learner
            return self._pace.seconds if may_sum else 0.0
        return self._peers[0].count_active_guests() / run.max_push_rate

    def _send_params(self, request: Request) -> None:
        asked = request.message
        peers, store = self._peers[asked.role], self._stores[asked.role]
        peer, only_acts = peers[asked.name], self._settings.run.has_learner
        peer.pulled_at, peer.heard_at = peers.gradients, time.monotonic()
        self._reply(request, *peers.supply(asked, store, self._pace_of(peer, store), only_acts))

    def _reply(
        self, request: Request, reply: Reply, arrays: Arrays | None = None, is_current: bool = True
    ) -> None:
        asked = request.message
        reply.serial, changes = asked.serial, self._changes[asked.role % len(self._changes)]
        if asked.revision != changes.revision:
            reply.changes = changes
        if is_current and (store := self._stores.get(asked.role)):
            reply.version, reply.age, reply.cooling = store.version, store.age, store.cooling
        self._router.send(request.address, reply, arrays)

    def _take(self, push: Push, arrays: Arrays, peer: Peer, store: Store) -> None:
        name, staleness, gradient = push.name, store.version - push.version, None
        if staleness < 0 or name in ("view", "eval") or (name == "learner" and push.episodes):
            raise BadMessage("its version or its sender is impossible")
        if push.in_mailbox and peer.mailbox:
            gradient = peer.mailbox.array
        elif "gradient" in arrays:
            gradient = messages.array(arrays, "gradient", np.float32, store.weights.shape)
        observed = messages.moments(arrays, "moments", store.normaliser.mean.shape)
        rewarded = messages.moments(arrays, "reward_moments", store.rewards.mean.shape)
        image, state = messages.image(arrays), unprefixed(messages.STATE, arrays)
        if push.serial <= peer.serial:
            return  # A duplicate.
        peer.serial = push.serial  # All of it has been checked, so all of it will be used.

        if push.task not in (None, self._settings.run.task):  # Its steps count, but not its scores.
            push.episodes, push.matches, push.census, rewarded = [], [], None, None
        if (
            observed is not None
            and rewarded is not None
            and (seen := push.steps or push.demonstrated)
        ):
            self._health.take_steps(name, observed, rewarded, push.role)
            store.normaliser.add(observed, seen)
            store.rewards.add(rewarded, seen)
        statistics = unprefixed(messages.STATISTICS, arrays)
        if all(np.isfinite(x).all() for x in statistics.values()):
            store.statistics |= statistics
        self._count(push)
        if image is not None:
            self._metrics.image(image)
        if gradient is not None:
            self._metrics.scalar("diagnostics/gradient_staleness", staleness)
            with np.errstate(all="ignore"):  # One pass finds NaN, infinity and overflow alike.
                checked = gradient @ gradient, *state.values()
            is_finite = all(np.isfinite(x).all() for x in checked)
            self._non_finite = 0 if is_finite else self._non_finite + 1
            if not is_finite:
                self._refuse_non_finite(name)
                return
            store.state |= state
        peer.contributed = True
        self._log(push)
        self._health.take_scalars(push.scalars)
        if trajectory := unprefixed(messages.FOR_LEARNER, arrays):
            self._contributors.add(name)
            self._inbox.put(trajectory | {"role": np.array([push.role])})
        elif gradient is not None:
            is_late = staleness > self._settings.optimiser.max_staleness
            self._health.take_gradient(name, staleness, is_dropped=is_late)
            if is_late:
                self._progress.count_dropped_gradient(name)
            else:
                self._contributors.add(name)
                self._apply(gradient, push, peer, store)

    def _log(self, push: Push) -> None:
        roles = self._settings.env.roles
        for tag, value in push.scalars.items():
            self._metrics.scalar(tag, value)
            if len(roles) > 1 and tag.startswith("model/"):
                self._metrics.scalar(f"roles/{roles[push.role].name}/{tag[6:]}", value)

    def _count(self, push: Push) -> None:
        name, progress = push.name, self._progress
        for warning in push.warnings:
            self._warn(f"{name}: {warning:.300}", about=name, detail=warning[:300])
        episodes = [*map(Episode._make, push.episodes)]
        census = push.census and Census(*push.census)
        scored = progress.board.total
        progress.count(name, push.steps + push.dropped_steps, episodes, census)
        if self._settings.env.is_real_time and push.steps:
            progress.count_dropped(name, push.dropped_steps)
        for match in push.matches:
            progress.rating.take(*match)
        if episodes:
            self._health.take_episodes()
        has_news = episodes or progress.board.total > scored
        if has_news and self._saver.is_best(progress.board.merit):
            self._saver.best = self._snapshot()

    def _apply(self, gradient: Floats, push: Push, peer: Peer, store: Store) -> None:
        peers, count = self._peers[push.role], push.gradients
        store.cooling = store.settings.schedule.cooling(self._progress.spent)
        norm = store.add_gradient(gradient, peers.gradients - peer.pulled_at, count)
        peers.gradients += count
        self._progress.gradients += count
        if norm is not None:
            self._metrics.scalar("diagnostics/pushes_per_update", store.gradients_per_update)
            self._metrics.scalar("diagnostics/learning_rate", store.learning_rate)
            self._metrics.scalar("model/grad_global_norm", norm)
            for contributor in self._contributors:
                self._progress.of_worker(contributor)["updates"] += 1
            self._contributors.clear()
            if self._settings.env.competitive and not push.role:
                self._stores.keep_opponent()
                self._progress.rating.follow(store.opponents)
            if not self._has_updated:  # At once: from now on, a crash does not fail the launch.
                self._has_updated = True
                self._report()

    def _refuse_non_finite(self, name: str) -> None:
        self._progress.count_dropped_gradient(name)
        self._warn(f"{name} sent a gradient with NaN or infinity; it was dropped", about=name)
        if self._non_finite >= MAX_NON_FINITE:
            self._flush()
            self._metrics.close()
            raise RunError(
                f"training has diverged: {MAX_NON_FINITE} gradients in a row held NaN or infinity, "
                f"the last from {name}. Is --learning-rate too high?"
            )

    def _flush(self) -> None:
        if self._store and self._progress.has_news:
            norm = float(np.linalg.norm(self._store.weights.astype(np.float64)))
            self._metrics.scalar("model/var_global_norm", norm)
            self._progress.flush()
        if trouble := self._metrics.trouble():
            self._warn(trouble, about="metrics")
        if (key := self._metrics.refused_key) and "info" not in self._warned:
            self._warn(f"only {MAX_INFO_KEYS} keys of info are logged, so {key!r} is not", "info")

    def _report(self, is_last: bool = False) -> None:
        report = {
            **self._progress.counts(),
            "steps_per_second": self._progress.steps_per_second(),
            "limit_met": self._progress.limit_met if is_last or self._is_over() else None,
            "updates": self._store.version if self._store else 0,
            "has_updated": self._has_updated,
            "towards_limit": self._progress.towards_limit(),
            "diagnoses": self._health.diagnose(self._store),
            "verdict": self._health.verdict(self._saver.record),
            **self._health.shown(),
        }
        self._tell("report", report=report)

    def _warn(self, text: str, about: str, detail: str = "") -> None:
        now, earlier = time.monotonic(), self._warned.get(about, {})
        self._warned[about] = recent = {d: t for d, t in earlier.items() if now - t < WARN_SECONDS}
        if detail not in recent and len(recent) < MAX_WARNINGS:
            recent[detail] = now
            print(f"warning: {text}")
            self._tell("notice", text=text)


def _changes_in(settings: Settings) -> list[messages.Changes]:
    """Their revision is a checksum, so that it holds from one server to the next."""
    each, task = [], settings.run.task
    for own in settings.by_role():
        values = {n: x for n, x in own.flat().items() if n in ("entropy_weight", *OF_A_NEW_TASK)}
        each.append(messages.Changes(values, task, zlib.crc32(ascii([values, task]).encode()) + 1))
    return each
