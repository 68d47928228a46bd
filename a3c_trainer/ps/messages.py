"""What workers may send the server, checked in full before any of it is used."""

import dataclasses
import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.ps import wire
from a3c_trainer.ps.store import Shapes, Store
from a3c_trainer.ps.wire import Arrays, BadMessage, Header
from a3c_trainer.rl.normaliser import Doubles, Normaliser
from a3c_trainer.rl.trajectory import Episode, Floats

MAX_STEPS = 10**8
MAX_IMAGE_SIDE = 1024
MAX_VARIANCE = 1e32
FOR_LEARNER = "rollout/"  # Arrays whose names begin so are passed on.


@dataclasses.dataclass(frozen=True)
class Offer:
    """A joining worker's initial weights."""

    shapes: Shapes
    flat: Floats

    @classmethod
    def read(cls, header: Header, arrays: Arrays) -> "Offer":
        shapes = wire.field(header, "shapes", dict)
        weights = [_shape(shape) for shape in wire.field(shapes, "weights", list)]
        observation = _shape(shapes.get("observation"))
        flat = wire.array(arrays, "flat", np.float32, (sum(map(math.prod, weights)),))
        if not flat.size or not np.isfinite(flat).all():
            raise BadMessage("its weights are missing or not finite")
        return cls({"weights": weights, "observation": observation}, flat)


@dataclasses.dataclass(frozen=True)
class Push:
    serial: int
    version: int  # Of the weights that the gradient belongs to.
    gradient: Floats | None  # A push has either this,
    rollout: Arrays  # or this.
    is_finite: bool
    steps: int  # New ones: replayed steps are not counted again.
    dropped_steps: int
    episodes: list[Episode]
    moments: Doubles | None
    reward_moments: Doubles | None
    scalars: dict[str, float]
    warnings: list[str]
    image: NDArray[np.uint8] | None

    @classmethod
    def read(cls, header: Header, arrays: Arrays, store: Store) -> "Push":
        version, steps = wire.count(header, "version"), wire.count(header, "steps")
        dropped_steps = wire.count(header, "dropped_steps")
        if version > store.version or steps + dropped_steps > MAX_STEPS:
            raise BadMessage("its version or its count of steps is impossible")
        names = [n for n in arrays if isinstance(n, str) and n.startswith(FOR_LEARNER)]
        rollout = {name.removeprefix(FOR_LEARNER): arrays[name] for name in names}
        gradient, is_finite = None, True
        if not rollout:
            gradient = wire.array(arrays, "gradient", np.float32, store.weights.shape)
            with np.errstate(all="ignore"):  # One pass finds NaN, infinity and overflow alike.
                is_finite = bool(np.isfinite(gradient @ gradient))
        scalars = wire.field(header, "scalars", dict)
        if len(scalars) > 32 or not all(re.fullmatch(r"[\w/]{1,64}", t, re.A) for t in scalars):
            raise BadMessage("its scalars are too many, or badly named")
        return cls(
            serial=wire.count(header, "serial"),
            version=version,
            gradient=gradient,
            rollout=rollout,
            is_finite=is_finite,
            steps=steps,
            dropped_steps=dropped_steps,
            episodes=[_episode(episode) for episode in wire.field(header, "episodes", list)],
            moments=_moments(arrays, "moments", store.normaliser),
            reward_moments=_moments(arrays, "reward_moments", store.rewards),
            scalars={tag: value for tag, value in scalars.items() if wire.is_number(value)},
            warnings=[ascii(w)[1:-1][:300] for w in wire.field(header, "warnings", list)[:10]],
            image=_image(arrays["image"]) if "image" in arrays else None,
        )


def _shape(shape: Any) -> list[int]:
    is_shape = type(shape) is list and len(shape) <= 8
    if not is_shape or not all(type(n) is int and n > 0 for n in shape):
        raise BadMessage("one of its shapes is not a short list of positive numbers")
    if 4 * math.prod(shape) > wire.MAX_FRAME_BYTES:
        raise BadMessage(f"one of its arrays is larger than {wire.MAX_FRAME_BYTES} bytes")
    return list(shape)


def _episode(episode: Any) -> Episode:
    if type(episode) is not list or len(episode) != 3 or not all(map(wire.is_number, episode)):
        raise BadMessage("one of its episodes is not three finite numbers")
    return Episode(float(episode[0]), int(episode[1]), float(episode[2]))


def _moments(arrays: Arrays, name: str, normaliser: Normaliser) -> Doubles | None:
    if name not in arrays:
        return None
    moments = wire.array(arrays, name, np.float64, (2, *normaliser.mean.shape))
    # Comparisons with NaN are false, so it fails these too.
    is_sound = np.abs(moments[0]).max() <= MAX_VARIANCE**0.5 and moments[1].max() <= MAX_VARIANCE
    if not is_sound or moments[1].min() < 0:
        raise BadMessage(f"its {name} are not finite, or impossible")
    return moments


def _image(image: NDArray[Any]) -> NDArray[np.uint8]:
    if image.dtype != np.uint8 or image.ndim != 2 or not image.size:
        raise BadMessage("its image is not a grid of bytes")
    return image[:MAX_IMAGE_SIDE, :MAX_IMAGE_SIDE]
