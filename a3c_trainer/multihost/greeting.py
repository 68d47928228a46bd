"""The messages between a host and a run's gate: a mark, then one JSON object."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

MARK = b"host"  # A worker's messages begin with JSON instead.
MAX_BYTES = 2**21


def fingerprint() -> str:
    """Hash our source. It is there to be edited, so a version number would not tell."""
    package, digest = Path(__file__).absolute().parents[1], hashlib.sha256()
    for path in sorted(package.rglob("[!.]*.py")):
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:12]


def encode(message: dict[str, Any]) -> list[bytes]:
    return [MARK, json.dumps(message).encode()]


def decode(frames: Sequence[Any]) -> dict[str, Any] | None:
    if len(frames) != 2 or bytes(frames[0]) != MARK or len(frames[1]) > MAX_BYTES:
        return None
    try:
        return msgspec.convert(json.loads(bytes(frames[1])), dict[str, Any])
    except (ValueError, RecursionError):
        return None
