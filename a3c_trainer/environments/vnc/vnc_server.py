"""A VNC server for pictures that a program makes. It sends the rows that changed, raw."""

import asyncio
import contextlib
import hmac
import os
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from a3c_trainer.environments.vnc import rfb
from a3c_trainer.environments.vnc.rfb import PixelFormat, Pixels, Region
from a3c_trainer.errors import RemoteError

MAX_VIEWERS = 32
MAX_HELD_KEYS = 64
LOGIN_SECONDS = 120.0  # A person may be typing the password.


class VncServer:
    def __init__(
        self, title: str, screen: Pixels, password: str, on_key: Callable[[int], None]
    ) -> None:
        """`screen` is [height, width, 4]. `on_key` is told of each key that goes down."""
        self.title, self.screen, self.password, self.on_key = title, screen, password, on_key
        self._viewers: set[_Viewer] = set()

    @property
    def held_keys(self) -> set[int]:
        return {key for viewer in self._viewers for key in viewer.held_keys}

    def show(self, screen: Pixels) -> None:
        """The array must not change afterwards."""
        self.screen = screen
        for viewer in self._viewers:
            viewer.update()

    async def attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        viewer = _Viewer(self, reader, writer)
        try:
            if len(self._viewers) >= MAX_VIEWERS:
                raise RemoteError(f"there are {MAX_VIEWERS} already")
            await asyncio.wait_for(viewer.log_in(), LOGIN_SECONDS)
            self._viewers.add(viewer)
            while True:
                await viewer.obey()
        except RemoteError as error:
            print(f"closed a VNC connection: {error}")
        except (EOFError, OSError):
            pass
        finally:
            self._viewers.discard(viewer)
            writer.close()


class _Viewer:
    def __init__(
        self, server: VncServer, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.held_keys: set[int] = set()
        self._server, self._reader, self._writer = server, reader, writer
        self._format = PixelFormat()
        self._wanted: Region | None = None
        self._seen: tuple[Region, Pixels] | None = None

    async def log_in(self) -> None:
        server, write = self._server, self._writer.write
        write(b"RFB 003.008\n")
        minor = rfb.minor_version(await self._reader.readexactly(12))
        if minor == 3:
            write(struct.pack(">I", rfb.VNC_PASSWORD))
        else:
            write(bytes([1, rfb.VNC_PASSWORD]))
            if await self._unpack("B") != (rfb.VNC_PASSWORD,):
                raise RemoteError("it chose a security type that we did not offer")
        write(challenge := os.urandom(16))
        right = rfb.encrypted(challenge, rfb.des_key(server.password))
        if not hmac.compare_digest(await self._reader.readexactly(16), right):
            write(struct.pack(">I", 1) + (_counted(b"wrong password") if minor == 8 else b""))
            raise RemoteError("wrong password")
        write(struct.pack(">I", 0))
        await self._unpack("B")  # Whether to share the desktop, which we always do.
        height, width, _ = server.screen.shape
        write(struct.pack(">HH", width, height) + rfb.PIXEL_FORMAT.pack(*self._format))
        write(_counted(server.title.encode()))

    async def obey(self) -> None:
        match (await self._unpack("B"))[0]:
            case rfb.SET_PIXEL_FORMAT:
                self._format = _checked(rfb.PIXEL_FORMAT.unpack(*await self._unpack("3x16s")))
                self._seen = None
            case rfb.SET_ENCODINGS:
                await self._reader.readexactly(4 * (await self._unpack(">xH"))[0])
            case rfb.REQUEST:
                is_incremental, *region = await self._unpack(">?4H")
                await self._writer.drain()  # A viewer that does not read gets no more.
                self._wanted = Region(*region)
                self._seen = self._seen if is_incremental else None
                self.update()
            case rfb.KEY:
                is_down, key = await self._unpack(">?2xI")
                if not is_down:
                    self.held_keys.discard(key)
                elif key not in self.held_keys and len(self.held_keys) < MAX_HELD_KEYS:
                    self.held_keys.add(key)
                    self._server.on_key(key)
            case rfb.POINTER:
                await self._unpack("5x")
            case rfb.CLIENT_TEXT:
                await self._reader.readexactly(rfb.text_length(*await self._unpack(">3xI")))
            case kind:
                raise RemoteError(f"it sent a VNC message of unknown kind {kind}")

    def update(self) -> None:
        """Answer the open request, if there is one and there is news."""
        if self._wanted is None:
            return
        region, pixels = self._wanted, self._wanted.of(self._server.screen)
        changed = np.full(len(pixels), pixels.size > 0)
        if self._seen and self._seen[0] == region:
            changed = (pixels.view(np.uint32) != self._seen[1].view(np.uint32)).any(axis=(1, 2))
            if not changed.any():
                return
        bands = np.flatnonzero(np.diff(changed, prepend=False, append=False)).reshape(-1, 2)
        parts = [struct.pack(">BxH", rfb.UPDATE, len(bands))]
        for top, end in bands.tolist():
            corner = region.x, region.y + top
            parts.append(struct.pack(">4Hi", *corner, pixels.shape[1], end - top, rfb.RAW))
            parts.append(in_format(pixels[top:end], self._format))
        with contextlib.suppress(OSError):
            self._writer.write(b"".join(parts))
        self._wanted, self._seen = None, (region, pixels)

    async def _unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, await self._reader.readexactly(struct.calcsize(layout)))


def in_format(pixels: Pixels, wanted: PixelFormat) -> bytes:
    if wanted == PixelFormat():
        return pixels.tobytes()
    levels = (pixels[..., :3] * np.array(wanted[4:7]) + 127) // 255
    packed = np.bitwise_or.reduce(levels << np.array(wanted[7:]), axis=-1)
    return bytes(packed.astype(f"{'<>'[wanted.is_big_endian]}u{wanted.bits // 8}").tobytes())


def _checked(fields: tuple[Any, ...]) -> PixelFormat:
    wanted = PixelFormat(*fields)
    if not wanted.is_true_colour or wanted.bits not in (8, 16, 32) or max(wanted[7:]) > 31:
        raise RemoteError("it wants a pixel format other than true colour in 8, 16 or 32 bits")
    return wanted


def _counted(text: bytes) -> bytes:
    return struct.pack(">I", len(text)) + text
