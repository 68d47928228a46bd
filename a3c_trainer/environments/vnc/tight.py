"""Decoding VNC's Tight encoding, which saves most of the bytes on a network."""

import io
import zlib
from collections.abc import Callable

import numpy as np
from PIL import Image

from a3c_trainer.environments.vnc.rfb import Pixels
from a3c_trainer.errors import RemoteError

_FILL, _JPEG = 8, 9
_HAS_FILTER = 4
_COPY, _PALETTE = 0, 1
_UNCOMPRESSED_BELOW = 12


class Tight:
    """A decoder serves one connection, whose four zlib streams go on across rectangles."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self._streams = [zlib.decompressobj() for _ in range(4)]

    def rectangle(self, width: int, height: int) -> Pixels:
        """Decode a rectangle to [height, width, 3], or to [3] for a single colour."""
        kind, resets = divmod(self._byte(), 16)
        for i in range(4):
            if resets >> i & 1:
                self._streams[i] = zlib.decompressobj()
        if kind == _FILL:
            return np.frombuffer(self._read(3), np.uint8)
        if kind == _JPEG:
            return self._jpeg(width, height)
        method = self._byte() if kind & _HAS_FILTER else _COPY
        if kind > _JPEG or method not in (_COPY, _PALETTE):
            raise RemoteError(f"it sent a Tight rectangle of unknown kind {kind}, filter {method}")
        if method == _COPY:
            return self._inflated(kind % 4, height * width * 3).reshape(height, width, 3)

        palette = np.frombuffer(self._read(3 * (self._byte() + 1)), np.uint8).reshape(-1, 3)
        row = (width + 7) // 8 if len(palette) == 2 else width
        indices = self._inflated(kind % 4, height * row).reshape(height, row)
        if len(palette) == 2:
            indices = np.unpackbits(indices, axis=1, count=width)
        if indices.max(initial=0) >= len(palette):
            raise RemoteError("it sent a colour that is not in its palette")
        return palette.take(indices, axis=0)

    def _inflated(self, stream: int, size: int) -> Pixels:
        if size < _UNCOMPRESSED_BELOW:
            return np.frombuffer(self._read(size), np.uint8)
        try:
            data = self._streams[stream].decompress(self._chunk(), size + 1)
        except zlib.error as error:
            raise RemoteError(f"it sent bad zlib data ({error})") from None
        if len(data) != size:
            raise RemoteError("it sent zlib data that does not fit its rectangle")
        return np.frombuffer(data, np.uint8)

    def _jpeg(self, width: int, height: int) -> Pixels:
        data = self._chunk()
        try:
            image = Image.open(io.BytesIO(data), formats=["JPEG"])
            if image.size != (width, height):  # Before decoding, so the size stays bounded.
                raise ValueError("it does not fit its rectangle")
            return np.asarray(image.convert("RGB"))
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise RemoteError(f"it sent a bad JPEG ({error})") from None

    def _chunk(self) -> bytes:
        """Its length has 7, 14 or 22 bits, so it is under 4 MiB."""
        length = 0
        for shift in (0, 7):
            byte = self._byte()
            length |= (byte & 127) << shift
            if byte < 128:
                return self._read(length)
        return self._read(length | self._byte() << 14)

    def _byte(self) -> int:
        return self._read(1)[0]
