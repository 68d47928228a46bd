"""The game's end of the rewarder: one agent, any observers, and the same news for all."""

import contextlib
import hmac
import socket
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from websockets.asyncio.server import ServerConnection, broadcast, serve
from websockets.exceptions import ConnectionClosed

from a3c_trainer.environments.vnc import rewarder
from a3c_trainer.environments.vnc.games import MAX_FPS
from a3c_trainer.environments.vnc.rewarder import Message
from a3c_trainer.errors import RemoteError

KEEPALIVE_SECONDS = 10.0  # An agent that has vanished frees its place within two of these.


class Request(NamedTuple):
    connection: ServerConnection
    message: Message
    received_at: float


class RewarderServer:
    def __init__(
        self, env_id: str, fps: float, password: str, on_reset: Callable[[], None]
    ) -> None:
        self.fps = fps
        self.episode = 0
        self.resets: dict[ServerConnection, list[Request]] = {}  # Asked for, and not yet begun.
        self._env_id, self._password, self._on_reset = env_id, password.encode(), on_reset
        self._state: str | None = None
        self._connections: dict[ServerConnection, rewarder.Envelopes] = {}
        self._agent: ServerConnection | None = None

    async def start(self, listener: socket.socket) -> None:
        await serve(
            self._attend,
            sock=listener,
            compression=None,
            max_size=rewarder.MAX_MESSAGE_BYTES,
            ping_interval=KEEPALIVE_SECONDS,
            ping_timeout=KEEPALIVE_SECONDS,
            close_timeout=1,
            logger=rewarder.QUIET,
        )

    def begin_reset(self) -> list[Request]:
        """Start the next episode. Returns the requests that this will satisfy."""
        requests = [request for asked in self.resets.values() for request in asked]
        self.resets = {}
        self.episode = max([self.episode, *(r.message.episode or 0 for r in requests)]) + 1
        self.fps = requests[-1].message.body["fps"] if requests else self.fps
        self._describe("resetting")
        return requests

    def end_reset(self, requests: list[Request]) -> None:
        self._describe("running")
        for request in requests:
            self._reply(request, rewarder.RESET_DONE, {}, episode_id=self.episode)

    def reward(self, reward: float, terminated: bool, truncated: bool, sent_at: float) -> None:
        info = {rewarder.TRUNCATED: True} if truncated and not terminated else {}
        body = {"reward": reward, "done": terminated or truncated, "info": info}
        for connection in self._connections:
            self._send(connection, rewarder.REWARD, body, episode_id=self.episode, sent_at=sent_at)

    def _describe(self, state: str | None) -> None:
        self._state = state
        body = {"env_id": self._env_id, "env_state": state, "fps": self.fps}
        for connection in self._connections:
            self._send(connection, rewarder.DESCRIBE, body, episode_id=self.episode)

    async def _attend(self, connection: ServerConnection) -> None:
        assert connection.request
        headers = connection.request.headers
        self._connections[connection] = envelopes = rewarder.Envelopes()
        try:
            given = rewarder.password_in("".join(headers.get_all("authorization")))
            if given is None or not hmac.compare_digest(given, self._password):
                raise RemoteError("the password is missing or wrong")
            self._describe(self._state)
            async for frame in connection:
                if headers.get_all("openai-observer") != ["true"]:
                    if self._agent not in (None, connection):
                        raise RemoteError("there is already an active client")
                    self._agent = connection
                self._answer(Request(connection, rewarder.parse(frame), time.monotonic()))
        except RemoteError as error:
            del self._connections[connection]
            print(f"closed a rewarder connection: {error}")
            with contextlib.suppress(ConnectionClosed):
                await connection.send(envelopes.seal(rewarder.CLOSE, {"message": str(error)})[1])
                await connection.close(reason=ascii(str(error))[1:-1][:123])
        except ConnectionClosed as closed:
            if closed.sent and not closed.rcvd_then_sent:
                print(f"closed a rewarder connection: {closed.sent}")
        finally:
            self._connections.pop(connection, None)
            self.resets.pop(connection, None)
            self._agent = None if self._agent is connection else self._agent

    def _answer(self, request: Request) -> None:
        message, connection = request.message, request.connection
        if message.method == rewarder.PING:
            self._send(connection, rewarder.PONG, {}, parent_message_id=message.message_id)
        elif message.method == rewarder.RESET:
            if problem := self._problem_with(message.body):
                self._reply(request, rewarder.ERROR, {"message": problem})
            else:
                self.resets.setdefault(connection, []).append(request)
                self._on_reset()

    def _problem_with(self, reset: dict[str, Any]) -> str | None:
        if reset["env_id"] != self._env_id:
            return f"this server hosts {self._env_id}, not {reset['env_id']:.80}"
        if not 1 <= reset["fps"] <= MAX_FPS:
            return f"fps must be from 1 to {MAX_FPS}"
        return "the seed must not be negative" if (reset.get("seed") or 0) < 0 else None

    def _reply(self, request: Request, method: str, body: dict[str, Any], **headers: Any) -> None:
        headers["parent_message_id"] = request.message.message_id
        headers["parent_runtime"] = time.monotonic() - request.received_at
        self._send(request.connection, method, body, **headers)

    def _send(
        self, connection: ServerConnection, method: str, body: dict[str, Any], **headers: Any
    ) -> None:
        """It never waits, so a slow client cannot hold up the game."""
        if envelopes := self._connections.get(connection):
            broadcast([connection], envelopes.seal(method, body, **headers)[1])
