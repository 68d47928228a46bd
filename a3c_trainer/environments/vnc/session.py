"""One connection to a remote, over both channels: its episodes, its pace, and its signs of life."""

import contextlib
import socket
import time
from collections.abc import Callable

import cv2

from a3c_trainer.environments.vnc import games, stamps, vnc_client
from a3c_trainer.environments.vnc.games import Game, Press
from a3c_trainer.environments.vnc.rewarder_client import Episode, RewarderClient
from a3c_trainer.environments.vnc.rfb import Pixels, Region
from a3c_trainer.environments.vnc.stamps import Lags
from a3c_trainer.errors import Refusal, RemoteError
from a3c_trainer.settings import addresses
from a3c_trainer.settings.addresses import Remote

ANSWER_SECONDS = 10.0  # For a connection, a ping, or the rest of a message.
WAIT_SECONDS = 0.1
VNC_COUNTS = ("n", "bytes", "pixels", "rectangles")


class Session:
    """Any failure raises RemoteError, and then it is of no more use."""

    def __init__(
        self, game: Game, remote: Remote, password: str, timeout: float, on_wait: Callable[[], None]
    ) -> None:
        """`timeout` is for a reset, a reward or a frame. `on_wait` is called while we wait."""
        self._game, self._timeout, self._on_wait = game, timeout, on_wait
        self._episode: Episode | None = None
        self._held = Press()
        with contextlib.ExitStack() as closing:
            self._connect(remote, password, closing)
            self._await(lambda: self._rewarder.is_calibrated, "its rewarder has not answered")
            self.close = closing.pop_all().close

    def _connect(self, remote: Remote, password: str, closing: contextlib.ExitStack) -> None:
        game, region = self._game, self._game.region
        connection, is_near = self._dial(remote.host, remote.vnc_port, closing)
        # Nearby, compression costs more than it saves. Elsewhere, stamps must arrive exactly.
        encodings = vnc_client.LOSSY if game.family == "flashgames" else vnc_client.LOSSLESS
        self._vnc = vnc_client.VncClient(connection, password, () if is_near else encodings)
        height, width, _ = self._vnc.screen.shape
        if not region.fits(self._vnc.screen):
            raise Refusal(f"its desktop of {width}x{height} lacks the region {list(region)}")
        # TigerVNC draws the pointer into the pixels until we have placed it ourselves.
        self._vnc.point(region.x + region.width - 1, region.y + region.height - 1, buttons=0)
        # Universe's own stamps may be anywhere, and ours are right under the game.
        rows = min(region.height + stamps.HEIGHT, height - region.y)
        self._watched = region._replace(height=rows)
        if game.family == "gym-core":
            self._watched = Region(0, 0, width, height)

        connection, _ = self._dial(remote.host, remote.rewarder_port, closing)
        uri = f"ws://{remote.host}:{remote.rewarder_port}/"
        self._rewarder = RewarderClient(connection, uri, password)
        closing.callback(self._rewarder.close)

    def _dial(
        self, host: str, port: int, closing: contextlib.ExitStack
    ) -> tuple[socket.socket, bool]:
        """The connection, and whether it is on loopback."""
        self._on_wait()
        try:
            # Half, so that the wait is over before a worker counts as hung.
            patience = min(ANSWER_SECONDS, self._timeout / 2)
            connection = closing.enter_context(socket.create_connection((host, port), patience))
            is_near = addresses.is_loopback(connection.getpeername()[0])
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise RemoteError(f"cannot connect to port {port}: {cause}") from None
        self._on_wait()
        return connection, is_near

    def reset(self, seed: int | None) -> Pixels:
        """The first picture of an episode. After an ending, the remote starts one by itself."""
        game, rewarder, last = self._game, self._rewarder, self._episode
        self._press(Press())
        if last and last.is_over and seed is None:
            rewarder.reset_to = last.number + 1
        else:
            # Flash games draw 60 frames a second, however few steps we take.
            rewarder.reset(game.env_id, seed, 60 if game.family == "flashgames" else game.fps)

        def is_running() -> bool:
            self._episode = newest = rewarder.newest
            is_ours = rewarder.reset_to is not None and newest.number >= rewarder.reset_to
            return is_ours and newest.has_begun and not newest.is_over

        self._await(is_running, "it has been stuck in resetting")
        self._refresh()
        self._stamp_at: tuple[int, int] | None = (0, game.region.height)  # Ours.
        if game.family == "gym-core":
            self._stamp_at = stamps.find(self._vnc.screen)
        self._lags = Lags()
        self._vnc.counts.clear()
        self._due = self._rewarded_at = time.monotonic()
        self._picture = self._cropped()
        return self._picture

    def step(self, press: Press) -> tuple[Pixels, Episode, dict[str, float]]:
        """The picture, the news of the episode, and diagnostics."""
        assert self._episode, "reset comes first"
        diagnostics = self._lags.on_action()
        self._press(press)
        if self._lags.should_probe():
            self._tap(games.PROBE_KEYS[self._game.family])
        if self._game.is_lockstep:
            self._advance_remote(self._episode)
        elif self._game.family == "gym-core" and self._stamp_at:
            self._follow_frames()
        else:
            self._follow_clock()
        self._check_signs_of_life()

        diagnostics |= self._lags.on_frame(self._stamp(), self._rewarder.offset)
        diagnostics |= {f"vnc_updates_{name}": self._vnc.counts.pop(name, 0) for name in VNC_COUNTS}
        picture = self._cropped()
        news = self._rewarder.take(self._episode)
        if not news.is_over:  # Else the screen may already show what lies between two episodes.
            self._picture = picture
        if news.messages:
            self._rewarded_at = time.monotonic()
        return self._picture, news, {**diagnostics, "reward_count": news.messages}

    def _follow_frames(self) -> None:
        """Act as soon as the next frame comes, so that the remote's next step has our answer."""
        self._catch_up()
        seen = self._drawn_ms()
        until = time.monotonic() + 1.5 / self._game.fps
        while self._drawn_ms() == seen and self._fetch(until):
            pass

    def _follow_clock(self) -> None:
        period = 1 / self._game.fps
        self._due = max(self._due + period, time.monotonic())  # Lost time is not made up.
        time.sleep(max(0.0, self._due - time.monotonic()))
        self._catch_up()
        self._fetch(self._due + period / 4)

    def _advance_remote(self, episode: Episode) -> None:
        self._tap(games.LOCKSTEP_KEY)
        self._await(lambda: episode.messages or episode.is_over, "it has sent no reward")
        if not self._stamp_at:
            self._refresh()
        until = time.monotonic() + self._timeout
        while self._stamp_at and not episode.is_over:
            if self._drawn_ms() + 1 > episode.sent_at * 1000 + 0.01:
                break
            self._await_pixels(until)
            self._fetch(time.monotonic() + WAIT_SECONDS)

    def _check_signs_of_life(self) -> None:
        self._rewarder.check()
        now = time.monotonic()
        if now - self._vnc.updated_at > self._timeout / 4:  # The picture may just be still.
            self._refresh()
        assert self._episode
        if now - self._rewarded_at > self._timeout and not self._episode.messages:
            raise RemoteError(
                f"it sends pixels, but has sent no reward message for {self._timeout:g} s"
            )

    def _catch_up(self) -> None:
        """Read any late answers to earlier requests."""
        while self._vnc.receive(until=0) is not None:
            pass

    def _fetch(self, until: float) -> bool:
        self._vnc.request(self._watched)
        return self._vnc.receive(until) is not None

    def _refresh(self) -> None:
        """Get every pixel anew, as the screen is from now on."""
        self._catch_up()
        pixels: int | None = 0
        until = time.monotonic() + self._timeout
        while (pixels or 0) < self._watched.width * self._watched.height:
            if pixels is not None:  # A smaller update, such as a new cursor, uses a request up.
                self._vnc.request(self._watched, whole=True)
            self._await_pixels(until)
            pixels = self._vnc.receive(time.monotonic() + WAIT_SECONDS)

    def _await_pixels(self, until: float) -> None:
        self._on_wait()
        self._rewarder.check()
        if time.monotonic() > until:
            raise RemoteError(f"it has sent no pixels for {self._timeout:g} s")

    def _await(self, condition: Callable[[], object], failure: str) -> None:
        until = time.monotonic() + self._timeout
        self._rewarder.check()
        while not self._rewarder.wait(condition, WAIT_SECONDS):
            self._on_wait()
            if time.monotonic() > until:
                raise RemoteError(f"{failure} for {self._timeout:g} s")

    def _press(self, press: Press) -> None:
        held, self._held, (x, y, *_) = self._held, press, self._game.region
        if press.keys != held.keys:
            self._vnc.press(down=press.keys - held.keys, up=held.keys - press.keys)
        if held.click:
            self._vnc.point(x + held.click[0], y + held.click[1], buttons=0)
        if press.click:
            self._vnc.point(x + press.click[0], y + press.click[1], buttons=1)

    def _tap(self, key: int) -> None:
        self._vnc.press(down=[key], up=[])
        self._vnc.press(down=[], up=[key])

    def _stamp(self) -> stamps.Stamp | None:
        return self._stamp_at and stamps.read(self._watched.of(self._vnc.screen), *self._stamp_at)

    def _drawn_ms(self) -> int:
        stamp = self._stamp()
        return stamp.drawn_ms if stamp else 0

    def _cropped(self) -> Pixels:
        pixels = cv2.cvtColor(self._game.region.of(self._vnc.screen), cv2.COLOR_RGBA2RGB)
        return pixels.astype("uint8", copy=False)
