"""A web page as a game: Chromium on a TigerVNC desktop, with the score read from the page."""

import asyncio
import contextlib
import itertools
import json
import math
import os
import select
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from a3c_trainer.environments.vnc import rfb
from a3c_trainer.environments.vnc.games import Game
from a3c_trainer.errors import RunError, UsageError
from a3c_trainer.logdir import passwords
from a3c_trainer.supervisor import processes

START_SECONDS = 30.0
MARGIN = 8  # Chromium keeps a window from covering the whole desktop.
PASSWORD_FILE_KEY = bytes([23, 82, 107, 6, 35, 78, 88, 7])  # Every VNC server's. It hides nothing.
TWO_FRAMES = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
CHROMIUM_FLAGS = [
    *("--kiosk", "--window-position=0,0", "--ozone-platform=x11", "--no-first-run", "--test-type"),
    # One pixel of the page is one of the screen, in exactly its colour.
    *("--force-device-scale-factor=1", "--force-color-profile=srgb", "--hide-scrollbars"),
    *("--disable-gpu", "--disable-dev-shm-usage", "--mute-audio", "--password-store=basic"),
    # It fetches the page, and nothing for itself.
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-extensions", "--disable-crash-reporter", "--disable-domain-reliability"),
    "--disable-features=Translate,OptimizationHints,NetworkTimeServiceQuerying,MediaRouter",
]
ANSWER_SECONDS = 60.0


class BrowserStage:
    def __init__(
        self, game: Game, listener: socket.socket, scratch: str, closing: contextlib.ExitStack
    ) -> None:
        """TigerVNC takes over the address of `listener`. `closing` ends both programs."""
        assert game.page
        self.game, self._page, self.steps_owed = game, game.page, 0
        self._scratch, self._closing = Path(scratch), closing
        x, y, width, height = game.region
        size = x + width + MARGIN, y + height + MARGIN
        display = self._start_desktop(listener, size)
        self._start_browser(display, size)
        overlay = Path(__file__).with_name("stamps.js").read_text()
        self._tools.call("Page.enable")
        script = f"({overlay})({x}, {y + height})"
        self._tools.call("Page.addScriptToEvaluateOnNewDocument", source=script)
        self._is_loaded = False
        self._score = self._ends_at = 0.0

    async def reset(self, seed: int | None) -> None:
        await asyncio.to_thread(self._reset)

    async def step(self) -> tuple[float, bool, bool]:
        if self._desktop.poll() is not None:
            raise RunError(f"TigerVNC has ended: {self._last_words('Xtigervnc')}")
        try:
            score, is_done = await asyncio.to_thread(self._read)
        except ScriptError as error:  # As when a click has led to another page.
            print(f"the episode ends, since the page can no longer be read: {error}")
            score, is_done, self._is_loaded = self._score, True, False
        reward, self._score = score - self._score, score
        return reward, is_done, time.monotonic() >= self._ends_at

    def show(self) -> float:
        return time.time()

    def _reset(self) -> None:
        page = self._page
        try:
            if page.reset and self._is_loaded:
                self._tools.evaluate(page.reset)
            else:
                self._load()
                self._tools.call("Page.bringToFront")  # No window manager gives it the keyboard.
            self._tools.evaluate(TWO_FRAMES)
            self._score, _ = self._read()
        except ScriptError as error:
            # If it has worked before, a new browser may mend it.
            raise (RunError if self._ends_at else UsageError)(f"in {page.url}: {error}") from None
        self._ends_at = time.monotonic() + page.seconds

    def _load(self) -> None:
        """Load the page until its score can be read, since a game may start after its page."""
        self._tools.evaluate("window.a3cIsStale = true")
        navigation = self._tools.call("Page.navigate", url=self._page.url)
        if error := navigation.get("errorText"):
            raise RunError(f"cannot load {self._page.url}: {error}")
        if "loaderId" not in navigation:  # Only the address's fragment was looked at.
            self._tools.call("Page.reload")
        until = time.monotonic() + START_SECONDS
        while True:
            try:
                if self._tools.evaluate("document.readyState == 'complete' && !window.a3cIsStale"):
                    self._read()
                    self._is_loaded = True
                    return
                raise ScriptError(f"it has not loaded in {START_SECONDS:.0f} s")
            except ScriptError:
                if time.monotonic() > until:
                    raise
            time.sleep(0.02)

    def _read(self) -> tuple[float, bool]:
        sources = [json.dumps(source) for source in (self._page.score, self._page.done)]
        # In one call, so that the last reward comes with the ending.
        score, is_done = self._tools.evaluate("[(0, eval)({}), !!(0, eval)({})]".format(*sources))
        with contextlib.suppress(TypeError, ValueError):
            if math.isfinite(number := float(score)):
                return number, is_done
        raise ScriptError(f"the score {self._page.score!r:.80} is {score!r:.80}, not a number")

    def _start_desktop(self, listener: socket.socket, size: tuple[int, int]) -> str:
        host, port = listener.getsockname()
        listener.close()
        password_file, cookie_file = self._scratch / "password", self._scratch / "cookie"
        password = rfb.des_key(passwords.default())
        password_file.write_bytes(rfb.encrypted(password, PASSWORD_FILE_KEY))
        # An Xauthority entry for any display, so that other users cannot connect to ours.
        entry = struct.pack(">4H18sH", 0xFFFF, 0, 0, 18, b"MIT-MAGIC-COOKIE-1", 16)
        cookie_file.write_bytes(entry + os.urandom(16))
        ours, theirs = os.pipe()
        command = ["Xtigervnc", "-displayfd", str(theirs), "-geometry", "{}x{}".format(*size)]
        command += ["-depth", "24", "-pixelformat", "bgr888", "-auth", str(cookie_file)]
        command += ["-nolisten", "tcp", "-interface", host, "-rfbport", str(port), "-UseIPv6=0"]
        command += ["-SecurityTypes", "VncAuth", "-PasswordFile", str(password_file)]
        command += ["-AlwaysShared", "-AcceptSetDesktopSize=0", "-desktop", self.game.env_id]
        self._desktop = self._start("Xtigervnc", command, pass_fds=[theirs])
        os.close(theirs)
        with open(ours) as pipe:
            number = pipe.readline() if select.select([pipe], [], [], START_SECONDS)[0] else ""
        if not number:
            raise RunError(f"TigerVNC did not start: {self._last_words('Xtigervnc')}")
        return f":{number.strip()}"

    def _start_browser(self, display: str, size: tuple[int, int]) -> None:
        # Commands go through a pipe, since anybody on the machine could use a debugging port.
        ours, theirs = socket.socketpair()
        command = ["chromium", *CHROMIUM_FLAGS, "--remote-debugging-pipe", "about:blank"]
        command += ["--window-size={},{}".format(*size), f"--user-data-dir={self._scratch}/profile"]
        command += ["--no-sandbox"] if os.geteuid() == 0 else []  # As root, it has no other way.
        env = {**os.environ, "DISPLAY": display, "XAUTHORITY": str(self._scratch / "cookie")}
        env |= dict.fromkeys(["XDG_CONFIG_HOME", "XDG_CACHE_HOME", "TMPDIR"], str(self._scratch))
        if len(os.fsencode(self._scratch)) > 60:  # Too long for the socket that it makes there.
            env["TMPDIR"] = "/tmp"
        with_pipe = ["sh", "-c", 'exec "$@" 3<&0 4<&0 </dev/null', "sh", *command]
        with theirs:
            self._start("chromium", with_pipe, stdin=theirs, env=env)
        self._tools = DevTools(ours, last_words=partial(self._last_words, "chromium"))

    def _start(self, name: str, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        with (self._scratch / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(
                command,
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **options},
                preexec_fn=partial(processes.signal_when_parent_dies, signal.SIGTERM),
            )
        self._closing.callback(_end, process)
        return process

    def _last_words(self, name: str) -> str:
        lines = (self._scratch / f"{name}.log").read_text(errors="replace").strip().splitlines()
        return " ".join(lines[-3:])[-400:] or "it printed nothing"


def _end(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(2)
    process.kill()


class ScriptError(Exception):
    """The page could not evaluate an expression."""


class DevTools:
    """Commands to one tab, as JSON over the browser's debugging pipe."""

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
