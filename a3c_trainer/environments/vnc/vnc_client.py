"""A VNC client on NumPy, with no thread: pixels come when they are asked for."""

import collections
import select
import socket
import struct
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from a3c_trainer.environments.vnc import rfb
from a3c_trainer.environments.vnc.rfb import MAX_SIDE, Region
from a3c_trainer.environments.vnc.tight import Tight
from a3c_trainer.errors import Refusal, RemoteError

LOSSLESS = (rfb.TIGHT, -256 + 1)  # With the lightest compression.
LOSSY = (*LOSSLESS, -512 + 50, -768 + 2)  # JPEG of quality 50, with half of the colour samples.


class VncClient:
    """The connection's timeout bounds every read and write."""

    def __init__(self, connection: socket.socket, password: str, encodings: Iterable[int]) -> None:
        """`encodings` come before Raw, which is always accepted."""
        self.counts = collections.Counter[str]()  # Updates as "n", bytes, pixels and rectangles.
        self.updated_at = time.monotonic()
        self._connection = connection
        self._buffer = bytearray()
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)
        self._tight = Tight(self._read)
        self._authenticate(password)
        self._send(b"\1")  # Shared, so that people can watch.
        width, height, _, length = self._unpack(">HH16sI")
        self._text(length)
        if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
            raise RemoteError(f"its desktop is {width}x{height}; the limit is {MAX_SIDE} a side")
        self.screen = np.zeros((height, width, 4), np.uint8)  # The fourth channel is unused.
        wanted = [*encodings, rfb.RAW, rfb.CURSOR]  # The last keeps the pointer out of the pixels.
        self._send(
            struct.pack(">B3x", rfb.SET_PIXEL_FORMAT)
            + rfb.PIXEL_FORMAT.pack(*rfb.PixelFormat())
            + struct.pack(f">BxH{len(wanted)}i", rfb.SET_ENCODINGS, len(wanted), *wanted)
        )

    def press(self, down: Iterable[int], up: Iterable[int]) -> None:
        events = [*((False, key) for key in up), *((True, key) for key in down)]
        self._send(b"".join(struct.pack(">B?2xI", rfb.KEY, *event) for event in events))

    def point(self, x: int, y: int, buttons: int) -> None:
        self._send(struct.pack(">BBHH", rfb.POINTER, buttons, x, y))

    def request(self, region: Region, whole: bool = False) -> None:
        """Unless it is for the `whole` region, the answer waits until something has changed."""
        self._send(struct.pack(">B?4H", rfb.REQUEST, not whole, *region))

    def receive(self, until: float) -> int | None:
        """Draw the next update, and return its count of pixels. None if none has begun in time."""
        while self._buffer or self._poll.poll(max(0.0, until - time.monotonic()) * 1000):
            match self._read(1)[0]:
                case rfb.UPDATE:
                    (count,) = self._unpack(">xH")
                    pixels = sum(self._rectangle() for _ in range(count))
                    self.counts.update(n=1, pixels=pixels, rectangles=count)
                    self.updated_at = time.monotonic()
                    return pixels
                case rfb.COLOUR_MAP:
                    self._read(6 * self._unpack(">3xH")[0])
                case rfb.SERVER_TEXT:
                    self._text(*self._unpack(">3xI"))
                case kind if kind != rfb.BELL:
                    raise RemoteError(f"it sent a VNC message of unknown kind {kind}")
            if time.monotonic() > until:
                break
        return None

    def _authenticate(self, password: str) -> None:
        minor = rfb.minor_version(self._read(12))
        self._send(b"RFB 003.00%d\n" % minor)
        offered = list(self._unpack(">I") if minor == 3 else self._read(self._read(1)[0]))
        if not any(offered):
            raise RemoteError(f"its VNC server turned us away: {self._text(*self._unpack('>I'))}")
        kind = next((k for k in (rfb.VNC_PASSWORD, rfb.NO_SECURITY) if k in offered), None)
        if kind is None:
            raise Refusal(f"its VNC server has security types {offered}, and not VncAuth or None")
        if minor > 3:
            self._send(bytes([kind]))
        if kind == rfb.VNC_PASSWORD:
            self._send(rfb.encrypted(self._read(16), rfb.des_key(password)))
        if (kind == rfb.VNC_PASSWORD or minor == 8) and self._unpack(">I")[0]:
            raise Refusal("its VNC server refused the password")

    def _rectangle(self) -> int:
        x, y, width, height, encoding = self._unpack(">4Hi")
        region = Region(x, y, width, height)
        if encoding == rfb.CURSOR and max(width, height) <= MAX_SIDE:
            self._read(height * (4 * width + (width + 7) // 8))
            return 0
        if not region.fits(self.screen):
            raise RemoteError(f"it sent a rectangle outside its desktop: {tuple(region)}")
        if encoding == rfb.RAW:
            raw = np.frombuffer(self._read(height * width * 4), np.uint8)
            region.of(self.screen)[:] = raw.reshape(height, width, 4)
        elif encoding == rfb.TIGHT:
            region.of(self.screen)[..., :3] = self._tight.rectangle(width, height)
        else:
            raise RemoteError(f"it sent encoding {encoding}, which we did not ask for")
        return region.width * region.height

    def _text(self, length: int) -> str:
        return repr(self._read(rfb.text_length(length))[:200].decode("latin-1"))

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self._read(struct.calcsize(layout)))

    def _read(self, size: int) -> bytes:
        while len(self._buffer) < size:
            try:
                data = self._connection.recv(2**16)
            except OSError as error:
                raise _lost(error) from None
            if not data:
                raise RemoteError("its VNC server closed the connection")
            self._buffer += data
        data = bytes(memoryview(self._buffer)[:size])
        del self._buffer[:size]
        self.counts["bytes"] += size
        return data

    def _send(self, data: bytes) -> None:
        try:
            self._connection.sendall(data)
        except OSError as error:
            raise _lost(error) from None


def _lost(error: OSError) -> RemoteError:
    if isinstance(error, TimeoutError):
        return RemoteError("its VNC server does not answer")
    return RemoteError(f"its VNC server closed the connection ({error.strerror})")
