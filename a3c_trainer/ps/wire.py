"""The format between workers and the server: a JSON header, then raw arrays. No pickle."""

import json
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

MAX_FRAME_BYTES = 2**29  # 134M weights. ZeroMQ drops the connection of whoever sends more.
MAX_HEADER_BYTES = 2**22
MAX_NUMBER = 1e30

Header = dict[str, Any]
Arrays = dict[str, NDArray[Any]]
_DTYPES = ("float32", "float64", "uint8", "int32")
T = TypeVar("T")


class BadMessage(Exception):
    pass


def encode(header: Header, arrays: Arrays | None = None) -> list[Any]:
    arrays = arrays or {}
    layout = [[name, array.dtype.name, array.shape] for name, array in arrays.items()]
    text = json.dumps({**header, "arrays": layout}).encode()
    return [text, *(np.ascontiguousarray(array) for array in arrays.values())]


def decode(frames: Sequence[Any]) -> tuple[Header, Arrays]:
    """The arrays are views of `frames`, which may be any buffers."""
    if not frames or len(frames[0]) > MAX_HEADER_BYTES:
        raise BadMessage(f"the header is missing, or longer than {MAX_HEADER_BYTES} bytes")
    try:
        header = json.loads(bytes(frames[0]))
        arrays = {}
        for (name, dtype, shape), frame in zip(header.pop("arrays"), frames[1:], strict=True):
            if dtype not in _DTYPES or min(shape, default=0) < 0:
                raise ValueError(f"an array of {dtype!r:.40} with shape {shape!r:.40}")
            arrays[name] = np.frombuffer(frame, dtype).reshape(shape)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as e:
        raise BadMessage(f"it is malformed ({type(e).__name__}: {e!s:.100})") from None
    return header, arrays


def field(header: Header, name: str, kind: type[T]) -> T:
    value = header.get(name)
    if type(value) is not kind:
        raise BadMessage(f"its {name!r} is not of type {kind.__name__}")
    return value


def count(header: Header, name: str) -> int:
    value = field(header, name, int)
    if not 0 <= value < 2**48:
        raise BadMessage(f"its {name!r} is out of range")
    return value


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) <= MAX_NUMBER  # NaN fails this too.


def array(arrays: Arrays, name: str, dtype: type, shape: tuple[int, ...]) -> NDArray[Any]:
    found = arrays.get(name)
    if found is None or found.dtype != dtype or found.shape != shape:
        raise BadMessage(f"its {name!r} is not {np.dtype(dtype).name} of shape {shape}")
    return found
