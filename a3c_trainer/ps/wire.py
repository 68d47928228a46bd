"""The format between workers and the server: a JSON header, then raw arrays. No pickle."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from a3c_trainer.rl.trajectory import Arrays

MAX_FRAME_BYTES = 2**29  # 134M weights. ZeroMQ drops the connection of whoever sends more.
MAX_HEADER_BYTES = 2**22

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**48)]
T = TypeVar("T")


class BadMessage(Exception):
    pass


class _Layout(msgspec.Struct):
    arrays: list[
        tuple[str, Literal["float32", "float64", "uint8", "int32", "int64", "bool"], list[Count]]
    ]


def encode(header: Any, arrays: Arrays | None = None) -> list[Any]:
    arrays = arrays or {}
    layout = [[name, array.dtype.name, array.shape] for name, array in arrays.items()]
    text = msgspec.json.encode({**msgspec.to_builtins(header), "arrays": layout})
    return [text, *(np.ascontiguousarray(array) for array in arrays.values())]


def decode(frames: Sequence[Any]) -> tuple[dict[str, Any], Arrays]:
    """The arrays are views of `frames`, which may be any buffers."""
    if not frames or len(frames[0]) > MAX_HEADER_BYTES:
        raise BadMessage(f"the header is missing, or longer than {MAX_HEADER_BYTES} bytes")
    try:
        header = msgspec.json.decode(frames[0])
        pairs = zip(read(header, _Layout).arrays, frames[1:], strict=True)
        return header, {
            n: np.frombuffer(data, kind).reshape(shape) for (n, kind, shape), data in pairs
        }
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise BadMessage(f"it is malformed ({error!s:.100})") from None


def read(header: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(header, kind)
    except msgspec.ValidationError as error:
        raise BadMessage(f"it is malformed ({error!a:.150})") from None


def array(arrays: Arrays, name: str, dtype: type, shape: tuple[int, ...]) -> NDArray[Any]:
    found = arrays.get(name)
    if found is None or found.dtype != dtype or found.shape != shape:
        raise BadMessage(f"its {name!r} is not {np.dtype(dtype).name} of shape {shape}")
    return found
