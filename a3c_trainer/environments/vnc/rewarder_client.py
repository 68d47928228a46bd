"""The agent's end of the rewarder: rewards by episode, resets, and the remote's clock."""

import collections
import contextlib
import dataclasses
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from a3c_trainer.environments.vnc import rewarder
from a3c_trainer.environments.vnc.rewarder import Message
from a3c_trainer.errors import Refusal, RemoteError

PINGS = 10  # The quickest of this many gives the clock's offset.
PING_SECONDS = 1.0


@dataclasses.dataclass
class Episode:
    """Whoever plays one holds on to it, so no later episode's news can mix with its own."""

    number: int
    has_begun: bool = False
    is_over: bool = False
    is_truncated: bool = False
    reward: float = 0.0  # Not yet taken.
    messages: int = 0  # That made up `reward`.
    sent_at: float = 0.0  # Of the last of them.

    def after(self, message: Message) -> "Episode":
        """Take in a message. Returns the newest episode, which may be this one."""
        if message.episode is None or message.episode < self.number:
            return self
        if message.episode > self.number:
            self.is_over = True  # Some servers end an episode only by starting the next.
            return Episode(message.episode).after(message)
        if message.method == rewarder.DESCRIBE:
            self.has_begun |= message.body.get("env_state") == "running"
        elif message.method == rewarder.REWARD and not self.is_over:
            self.reward += message.body["reward"]
            self.messages, self.sent_at = self.messages + 1, message.sent_at
            self.is_over = message.body["done"]
            is_cut_short = message.body["info"].get(rewarder.TRUNCATED) is True
            self.is_truncated = self.is_over and is_cut_short
        return self


class RewarderClient:
    """A thread receives, so that replies are timed well whatever the agent is doing."""

    def __init__(self, connection: socket.socket, uri: str, password: str) -> None:
        self.newest = Episode(-1)
        self.reset_to: int | None = None  # The episode that our last reset started.
        self._patience = connection.gettimeout() or 0.0
        self._news = threading.Condition()
        self._envelopes = rewarder.Envelopes()
        self._failure: RemoteError | None = None
        self._ping: tuple[int, float] | None = None  # The id and wall time of the one in flight.
        self._pinged_at = 0.0
        self._offsets = collections.deque[tuple[float, float]](maxlen=PINGS)
        headers = {"authorization": rewarder.authorization(password), "openai-observer": "false"}
        connection.settimeout(None)
        try:
            self._socket = connect(
                uri,
                sock=connection,
                additional_headers=headers,
                compression=None,
                max_size=rewarder.MAX_MESSAGE_BYTES,
                open_timeout=self._patience,
                ping_interval=None,
                close_timeout=0.5,
                logger=rewarder.QUIET,
            ).__enter__()
        except (OSError, WebSocketException) as error:
            raise RemoteError(f"its rewarder did not open a WebSocket ({error})") from None
        threading.Thread(target=self._listen, name="rewarder", daemon=True).start()

    @property
    def is_calibrated(self) -> bool:
        return len(self._offsets) == PINGS

    @property
    def offset(self) -> tuple[float, float]:
        """Bounds on the remote's clock minus ours."""
        with self._news:
            return min(self._offsets, key=lambda bounds: bounds[1] - bounds[0])

    def reset(self, env_id: str, seed: int | None, fps: float) -> None:
        self.reset_to = None
        body = {"env_id": env_id, "seed": seed, "fps": fps}
        self._send(rewarder.RESET, body, episode_id=max(0, self.newest.number))

    def take(self, episode: Episode) -> Episode:
        """A copy, with the reward that has come since the last call."""
        with self._news:
            taken = dataclasses.replace(episode)
            episode.reward, episode.messages = 0.0, 0
        return taken

    def wait(self, condition: Callable[[], object], seconds: float) -> bool:
        with self._news:
            is_met = self._news.wait_for(lambda: self._failure or condition(), seconds)
        self.check()
        return bool(is_met)

    def check(self) -> None:
        """Raises if the rewarder has failed. Call it often: it also sends the pings."""
        if self._failure:
            raise self._failure
        waited = time.monotonic() - self._pinged_at
        if self._ping and waited > self._patience:
            raise RemoteError(f"its rewarder has not answered a ping for {waited:.0f} s")
        if not self._ping and waited > PING_SECONDS:
            self._send_ping()

    def close(self) -> None:
        self._socket.close()

    def _send_ping(self) -> None:
        with self._news:  # Or the reply might be read before `_ping` is set.
            self._pinged_at, now = time.monotonic(), time.time()
            self._ping = self._send(rewarder.PING, {}), now

    def _send(self, method: str, body: dict[str, Any], **headers: Any) -> int:
        message_id, text = self._envelopes.seal(method, body, **headers)
        # If this fails, the other thread finds out why, from the server's last words.
        with contextlib.suppress(OSError, WebSocketException):
            self._socket.send(text)
        return message_id

    def _listen(self) -> None:
        try:
            while True:
                frame, arrived_at = self._socket.recv(), time.time()
                with self._news:
                    self._take_in(rewarder.parse(frame), arrived_at)
                    self._news.notify_all()
        except RemoteError as error:
            failure = error
        except (OSError, WebSocketException) as error:
            failure = RemoteError(f"its rewarder closed the connection ({error})")
        with self._news:
            self._failure = failure
            self._news.notify_all()

    def _take_in(self, message: Message, arrived_at: float) -> None:
        match message.method:
            case rewarder.PONG if self._ping and message.parent == self._ping[0]:
                pinged_at = self._ping[1]
                self._offsets.append((message.sent_at - arrived_at, message.sent_at - pinged_at))
                self._ping = None
                if not self.is_calibrated:
                    self._send_ping()
            case rewarder.RESET_DONE:
                self.reset_to = message.episode or 0
            case rewarder.DESCRIBE | rewarder.REWARD:
                self.newest = self.newest.after(message)
            case rewarder.ERROR:
                raise Refusal(f"its rewarder refused: {message.body['message']!r:.200}")
            case rewarder.CLOSE if "password" in message.body["message"].lower():
                # Universe's own server quotes the password, so its words stay out of our logs.
                raise Refusal("its rewarder refused the password")
            case rewarder.CLOSE:
                raise RemoteError(f"its rewarder hung up: {message.body['message']!r:.200}")
