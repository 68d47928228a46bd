"""The messages of Universe's rewarder: one JSON object in each text frame of a WebSocket."""

import base64
import itertools
import json
import logging
import time
from typing import Annotated, Any

import msgspec
from msgspec import defstruct

from a3c_trainer.errors import RemoteError

MAX_MESSAGE_BYTES = 2**20
MAX_NUMBER = 1e15
PING, PONG = "v0.control.ping", "v0.reply.control.ping"
RESET, RESET_DONE, ERROR = "v0.env.reset", "v0.reply.env.reset", "v0.reply.error"
DESCRIBE, REWARD, CLOSE = "v0.env.describe", "v0.env.reward", "v0.connection.close"
TRUNCATED = "TimeLimit.truncated"  # In a reward's info: the episode was only cut short.

# We report failures ourselves, and the library's debug lines would show the password.
QUIET = logging.Logger("websockets", logging.CRITICAL + 1)

Number: Any = Annotated[float, msgspec.Meta(ge=-MAX_NUMBER, le=MAX_NUMBER)]
Digits = Annotated[str, msgspec.Meta(pattern=r"\A[0-9]{1,15}\Z")]
_BODIES: dict[str, type] = {
    RESET: defstruct("Reset", [("env_id", str), ("fps", Number), ("seed", int | None, None)]),
    DESCRIBE: defstruct("Describe", [("env_state", str | None, None)]),
    REWARD: defstruct("Reward", [("reward", Number), ("done", bool), ("info", dict)]),
    **dict.fromkeys([ERROR, CLOSE], defstruct("Words", [("message", str)])),
}


class Message(msgspec.Struct, rename={"parent": "parent_message_id"}):
    method: str
    body: dict[str, Any]
    message_id: int
    sent_at: Number  # By the sender's wall clock.
    episode_id: Annotated[int, msgspec.Meta(ge=0)] | Digits | None = None
    parent: int | None = None  # The `message_id` that it answers.

    @property
    def episode(self) -> int | None:
        return None if self.episode_id is None else int(self.episode_id)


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
        envelope = json.loads(frame)  # Unlike msgspec's, it reads the NaN that an `info` may hold.
        message = msgspec.convert({**envelope["headers"], **envelope}, Message)
        msgspec.convert(message.body, _BODIES.get(message.method, dict))
    except json.JSONDecodeError:
        raise RemoteError("it sent a rewarder message that is not JSON") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise RemoteError(f"it sent a malformed rewarder message ({error!s:.100})") from None
    return message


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
