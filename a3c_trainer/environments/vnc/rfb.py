"""What both ends of VNC's protocol share (RFC 6143)."""

import struct
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives.ciphers import Cipher, modes
from numpy.typing import NDArray

from a3c_trainer.errors import RemoteError

Pixels = NDArray[np.uint8]

MAX_SIDE = 4096
MAX_TEXT_BYTES = 2**20  # Of a name, a reason or a clipboard.
NO_SECURITY, VNC_PASSWORD = 1, 2
RAW, TIGHT, CURSOR = 0, 7, -239
# The kinds of message from a client, and from a server.
SET_PIXEL_FORMAT, SET_ENCODINGS, REQUEST, KEY, POINTER, CLIENT_TEXT = 0, 2, 3, 4, 5, 6
UPDATE, COLOUR_MAP, BELL, SERVER_TEXT = 0, 1, 2, 3


class Region(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    def of(self, screen: Pixels) -> Pixels:
        return screen[self.y : self.y + self.height, self.x : self.x + self.width]

    def fits(self, screen: Pixels) -> bool:
        height, width, _ = screen.shape
        return bool(self.y + self.height <= height and self.x + self.width <= width)


class PixelFormat(NamedTuple):
    """The defaults put the bytes in the order red, green, blue, unused."""

    bits: int = 32
    depth: int = 24
    is_big_endian: bool = False
    is_true_colour: bool = True
    red_max: int = 255
    green_max: int = 255
    blue_max: int = 255
    red_shift: int = 0
    green_shift: int = 8
    blue_shift: int = 16


PIXEL_FORMAT = struct.Struct(">BB??HHHBBB3x")


def minor_version(banner: bytes) -> int:
    """Return the latest minor version that both ends speak: 3, 7 or 8."""
    major, minor = banner[4:7], banner[8:11]
    if banner[:4] != b"RFB " or not (major.isdigit() and minor.isdigit()):
        raise RemoteError(f"it does not speak VNC: it began with {banner!r}")
    version = int(major), int(minor)
    return 8 if version >= (3, 8) else 7 if version == (3, 7) else 3


def text_length(length: int) -> int:
    if length > MAX_TEXT_BYTES:
        raise RemoteError(f"it sent a text of {length:,} bytes, and the limit is 1 MiB")
    return length


def des_key(password: str) -> bytes:
    """Only eight bytes of a password count."""
    return password.encode(errors="replace")[:8].ljust(8, b"\0")


def encrypted(data: bytes, key: bytes) -> bytes:
    """VNC's DES reads each byte of its key backwards. Triple DES with one key is DES."""
    mirrored = bytes(int(f"{byte:08b}"[::-1], 2) for byte in key)
    return Cipher(TripleDES(mirrored * 3), modes.ECB()).encryptor().update(data)
