"""The messages of Universe's rewarder: one JSON object in each text frame of a WebSocket."""

import base64
import itertools
import json
import logging
import re
import time
from typing import Any, NamedTuple

from a3c_trainer.errors import RemoteError

MAX_MESSAGE_BYTES = 2**20
MAX_NUMBER = 1e15
PING, PONG = "v0.control.ping", "v0.reply.control.ping"
RESET, RESET_DONE, ERROR = "v0.env.reset", "v0.reply.env.reset", "v0.reply.error"
DESCRIBE, REWARD, CLOSE = "v0.env.describe", "v0.env.reward", "v0.connection.close"
TRUNCATED = "TimeLimit.truncated"  # In a reward's info: the episode was only cut short.

# We report failures ourselves, and the library's debug lines would show the password.
QUIET = logging.Logger("websockets", logging.CRITICAL + 1)

_NUMBER, _NULL = (int, float), type(None)
_BODIES: dict[str, dict[str, tuple[type, ...]]] = {
    RESET: {"env_id": (str,), "seed": (int, _NULL), "fps": _NUMBER},
    DESCRIBE: {"env_state": (str, _NULL)},
    REWARD: {"reward": _NUMBER, "done": (bool,), "info": (dict,)},
    ERROR: {"message": (str,)},
    CLOSE: {"message": (str,)},
}


class Message(NamedTuple):
    method: str
    body: dict[str, Any]
    message_id: int
    sent_at: float  # By the sender's wall clock.
    episode: int | None
    parent: int | None  # The `message_id` that it answers.


class Envelopes:
    """Numbers and dates the messages of one connection."""

    def __init__(self) -> None:
        self._ids = itertools.count()

    def seal(self, method: str, body: dict[str, Any], **headers: Any) -> tuple[int, str]:
        """The message's id, and its text."""
        headers = {"message_id": next(self._ids), "sent_at": time.time(), **headers}
        if "episode_id" in headers:
            headers["episode_id"] = str(headers["episode_id"])
        text = json.dumps({"method": method, "headers": headers, "body": body})
        return headers["message_id"], text


def parse(frame: str | bytes) -> Message:
    """The fields that we use are checked. An unknown method passes, for the caller to ignore."""
    if not isinstance(frame, str):
        raise RemoteError("it sent a binary frame to or from the rewarder")
    try:
        envelope = json.loads(frame)
    except (ValueError, RecursionError):
        raise RemoteError("it sent a rewarder message that is not JSON") from None
    method = _field(envelope, "method", (str,))
    headers, body = _field(envelope, "headers", (dict,)), _field(envelope, "body", (dict,))
    for name, kinds in _BODIES.get(method, {}).items():
        _field(body, name, kinds)
    episode = _field(headers, "episode_id", (str, int, _NULL))
    if episode is not None and not re.fullmatch("[0-9]{1,15}", str(episode)):
        raise RemoteError(f"it sent the episode id {episode!r:.40}, which is not a whole number")
    return Message(
        method,
        body,
        _field(headers, "message_id", (int,)),
        _field(headers, "sent_at", _NUMBER),
        None if episode is None else int(episode),
        _field(headers, "parent_message_id", (int, _NULL)),
    )


def authorization(password: str) -> str:
    """The password goes where the user's name would."""
    return "Basic " + base64.b64encode(f"{password}:".encode(errors="replace")).decode()


def password_in(header: str) -> bytes | None:
    scheme, _, encoded = header.partition(" ")
    try:
        password, _ = base64.b64decode(encoded, validate=True).split(b":")
    except ValueError:
        return None
    return password if scheme == "Basic" else None


def _field(parent: Any, name: str, kinds: tuple[type, ...]) -> Any:
    value: Any = parent.get(name) if isinstance(parent, dict) else None
    is_bounded = kinds != _NUMBER or (type(value) in kinds and abs(value) <= MAX_NUMBER)
    if type(value) not in kinds or not is_bounded:
        raise RemoteError(f"it sent a rewarder message whose {name!r} is {value!r:.40}")
    return value
