"""The messages between workers and the server: a JSON header, then raw arrays. No pickle."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from a3c_trainer.rl.normaliser import Doubles
from a3c_trainer.rl.trajectory import MAX_INFO_KEY, MAX_INFO_KEYS, Arrays, Floats
from a3c_trainer.settings.roles import MAX_ROLES

MAX_FRAME_BYTES = 2**29  # ZeroMQ drops the connection of whoever sends more.
MAX_WEIGHTS = MAX_FRAME_BYTES // 4
MAX_HEADER_BYTES = 2**25

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**48)]
T = TypeVar("T")
MAX_IMAGE_SIDE = 1024
MAX_NUMBER = 1e30
MAX_VARIANCE = 1e32
MAX_SCALARS = 64
TAG = r"\A[A-Za-z0-9_/]{1,64}\Z"
SATURATION = "diagnostics/saturated_fraction"
# Arrays whose names begin so are passed on, or kept.
FOR_LEARNER, STATE, STATISTICS = "trajectory/", "state/", "wrappers/"

Number = Annotated[float, Meta(ge=-MAX_NUMBER, le=MAX_NUMBER)]
Steps = Annotated[int, Meta(ge=0, le=10**8)]
InfoKey = Annotated[str, Meta(min_length=1, max_length=MAX_INFO_KEY)]
Info = Annotated[dict[InfoKey, bool | Number], Meta(max_length=MAX_INFO_KEYS + 1)]
Shape = Annotated[list[Annotated[int, Meta(gt=0)]], Meta(max_length=8)]


class BadMessage(Exception):
    pass


class _Layout(msgspec.Struct):
    arrays: list[
        tuple[str, Literal["float32", "float64", "uint8", "int32", "int64", "bool"], list[Count]]
    ]


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy works it out slowly.


def encode(header: Any, arrays: Arrays | None = None) -> list[Any]:
    arrays = arrays or {}
    layout = [[name, _name_of(array.dtype), array.shape] for name, array in arrays.items()]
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


class Shapes(Struct):
    weights: list[Shape]
    observation: Shape


class Ended(NamedTuple):
    """An `Episode`, with what it may hold."""

    score: Number
    length: Count
    seconds: Number
    info: Info = {}
    number: Count = 0
    returns: dict[str, Number] = {}
    roles: dict[str, Number] = {}
    side: str = ""


class Census(NamedTuple):
    """A trajectory's `Census`, with what it may hold."""

    first: Count
    running: list[tuple[Count, Number, Count]]


class Played(Struct):
    step: Count  # Of the checkpoint.
    returns: Annotated[list[Number], Meta(min_length=1)]
    info: Info
    cut: list[bool] = []


class Request(Struct, tag_field="kind", tag=str.lower, kw_only=True):
    """The client fills these in."""

    run: str = ""
    name: Annotated[str, Meta(pattern=r"\A(w-[0-9]{1,4}|learner|view|eval)\Z")] = "view"
    token: str = ""  # Names one process's line.
    role: Annotated[int, Meta(ge=0, lt=MAX_ROLES)] = 0  # Whose policy that line is for.
    epoch: str = ""  # Names one life of the server.
    serial: int = 0
    revision: int = 0  # Of the `Changes` that it knows.


class Peek(Request):
    """For one who only watches, or who wants earlier parameters to play against."""

    opponent: Count | None = None


class Examine(Request):
    """The `eval` process hands in its last result, and asks for the next checkpoint to play."""

    played: Played | None = None


class StillPlaying(Request):
    """The `eval` process makes progress. It gets no reply."""


class Join(Request):
    """It offers initial weights, as the array "flat"."""

    shapes: Shapes
    host: Count | None = None  # The same for all that take turns on another machine's CPUs.
    cpus: Count = 0
    outputs: list[Count] = []  # Which of the shapes are those of the heads' last matrices.


class Pull(Request):
    version: Count  # Of the parameters that it holds.
    can_read_shared: bool = False


class Fetch(Request):
    """The learner asks for a trajectory."""


class Push(Request):
    """Its arrays may be a gradient, a trajectory, moments, an image, state and statistics."""

    version: Count  # Of the parameters that the gradient belongs to.
    steps: Steps  # New ones: replayed steps are not counted again.
    dropped_steps: Steps
    episodes: list[Ended]
    scalars: Annotated[
        dict[Annotated[str, Meta(pattern=TAG)], Number], Meta(max_length=MAX_SCALARS)
    ]
    warnings: list[str]
    gradients: Annotated[int, Meta(ge=1, le=10**6)] = 1  # How many its gradient is the mean of.
    census: Census | None = None  # If it has steps.
    demonstrated: Steps = 0  # Steps behind its moments, where it has played none.
    task: Count | None = None  # That its steps are of, if it may not be the run's.
    matches: list[tuple[Count, Annotated[float, Meta(ge=0, le=1)]]] = []  # As a `Rollout`'s.
    in_mailbox: bool = False  # The gradient.


class AnyRequest(Struct):
    """msgspec would prepare a bare union anew for each message."""

    request: Peek | Examine | StillPlaying | Join | Pull | Fetch | Push


class Changes(Struct):
    """The settings that `a3c set` can change in a worker, as they are now."""

    values: dict[str, Any] = {}
    task: int = 0
    revision: int = 0


class Reply(Struct):
    kind: Literal["params", "unchanged", "trajectory", "unknown", "refused"]
    serial: Any = None  # The request's.
    epoch: str = ""
    version: int = 0
    age: float = 0.0
    cooling: float = 1.0
    contributed: bool = False  # Whether the server has taken a push of this process.
    pace: float = 0.0  # The seconds that it must leave between two pushes.
    reason: str = ""
    steps: int = 0  # Behind the parameters, if they are to be evaluated.
    longest: int = 0  # Of their recent episodes.
    mailbox: str = ""  # The paths of shared memory, for one who has just joined.
    shared_params: str = ""
    slot: int | None = None  # Of the shared parameters, if the parameters are there.
    changes: Changes | None = None  # Unless the request knew them.


def offered(join: Join, arrays: Arrays) -> Floats:
    if 4 * math.prod(join.shapes.observation) > MAX_FRAME_BYTES:
        raise BadMessage(f"its observations are larger than {MAX_FRAME_BYTES} bytes")
    flat = array(arrays, "flat", np.float32, (sum(map(math.prod, join.shapes.weights)),))
    if not flat.size or not np.isfinite(flat).all():
        raise BadMessage("its weights are missing or not finite")
    return flat


def moments(arrays: Arrays, name: str, shape: tuple[int, ...]) -> Doubles | None:
    if name not in arrays:
        return None
    mean, variance = found = array(arrays, name, np.float64, (2, *shape))
    # Comparisons with NaN are false, so it fails these too.
    is_sound = np.abs(mean).max() <= MAX_VARIANCE**0.5 and variance.max() <= MAX_VARIANCE
    if not is_sound or variance.min() < 0:
        raise BadMessage(f"its {name} are not finite, or impossible")
    return found


def image(arrays: Arrays) -> NDArray[np.uint8] | None:
    if (pixels := arrays.get("image")) is None:
        return None
    if pixels.dtype != np.uint8 or pixels.ndim != 2 or not pixels.size:
        raise BadMessage("its image is not a grid of bytes")
    return pixels[:MAX_IMAGE_SIDE, :MAX_IMAGE_SIDE].copy()
