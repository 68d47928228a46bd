"""Commands to one Chromium tab, as JSON over the browser's debugging pipe."""

import itertools
import json
import socket
from collections.abc import Callable
from typing import Any

from a3c_trainer.errors import RunError

ANSWER_SECONDS = 60.0


class ScriptError(Exception):
    """The page could not evaluate an expression."""


class DevTools:
    def __init__(self, pipe: socket.socket, last_words: Callable[[], str]) -> None:
        pipe.settimeout(ANSWER_SECONDS)
        self._pipe, self._last_words = pipe, last_words
        self._ids = itertools.count()
        self._received = b""
        self._session: dict[str, str] = {}
        self.call("Target.setDiscoverTargets", discover=True, filter=[{"type": "page"}], wait=False)
        while (event := self._receive()).get("method") != "Target.targetCreated":
            pass
        tab = event["params"]["targetInfo"]["targetId"]
        self._session = self.call("Target.attachToTarget", targetId=tab, flatten=True)

    def evaluate(self, expression: str) -> Any:
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        if problem := answer.get("exceptionDetails"):
            text = problem.get("exception", {}).get("description") or problem["text"]
            raise ScriptError(text.partition("\n")[0])
        return answer["result"].get("value")

    def call(self, method: str, wait: bool = True, **params: Any) -> dict[str, Any]:
        command = {"id": next(self._ids), "method": method, "params": params, **self._session}
        try:
            self._pipe.sendall(json.dumps(command).encode() + b"\0")
        except OSError:
            raise RunError(f"Chromium has ended: {self._last_words()}") from None
        while wait:
            message = self._receive()
            if message.get("method") == "Page.javascriptDialogOpening":  # It would stop the game.
                self.call("Page.handleJavaScriptDialog", accept=True, wait=False)
            elif message.get("method") in ("Target.targetCrashed", "Target.detachedFromTarget"):
                raise RunError("Chromium's tab has crashed, or was closed")
            elif message.get("id") == command["id"]:
                if "error" in message:
                    raise ScriptError(message["error"]["message"])
                return dict(message["result"])
        return {}

    def _receive(self) -> dict[str, Any]:
        while b"\0" not in self._received:
            try:
                data = self._pipe.recv(2**16)
            except TimeoutError:
                raise RunError(f"Chromium has not answered for {ANSWER_SECONDS:.0f} s") from None
            except OSError:
                data = b""
            if not data:
                raise RunError(f"Chromium has ended: {self._last_words()}")
            self._received += data
        text, _, self._received = self._received.partition(b"\0")
        return dict(json.loads(text))
