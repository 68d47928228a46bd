"""Which parts an observation has, and how they are packed into one array."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, get_args

import msgspec

if TYPE_CHECKING:  # Settings hold a layout, and reading them must not import NumPy.
    from numpy.typing import NDArray

Shape = tuple[int, int, int]  # Height, width and channels.
Rule = Literal[
    "bounds",  # A space's bounds give its black and white, and the middle of its actions.
    "stacks",  # An array of several frames is an image.
    "codes",  # The bytes of a small grid are seen as their bits.
    "emulator",  # An Atari game is known through any wrappers, and greyed as the emulator does.
    "planes",  # A small grid of zeros and ones goes through convolutions.
    "history",  # Where there is no image, the numbers are stacked.
    "bytes",  # Pixels stay bytes beside other parts.
]


class Layout(msgspec.Struct, frozen=True, dict=True):
    """A packed observation has its images' pixels, its grids, its vector, and what is `unseen`.

    The last `depth` steps are stacked in the images or, if there are none, in the grids and the
    vector. An element's values lie side by side, oldest first. The sizes here are of one step.

    With no image, it is float32. With any, it is bytes, and each other number takes four of them.
    """

    images: tuple[Shape, ...] = ()
    grids: tuple[Shape, ...] = ()
    vector: int = 0
    state: int = 0  # Of a game. Only the critic takes it.
    seats: int = 0  # Of the agent's role: 1 for its own.
    mask: int = 0  # For each output of the policy, 1 if it is allowed. It is no input.
    depth: int = 1
    goals: tuple[
        int, ...
    ] = ()  # With hindsight: where both goals begin in the vector, and their size.
    rules: tuple[Rule, ...] = get_args(Rule)  # By which a space is read. A run keeps its own.

    @cached_property
    def parts(self) -> list[tuple[int, ...]]:
        """The shapes of a network's inputs."""
        depth = 1 if self.images else self.depth
        return [
            *((height, width, colours * self.depth) for height, width, colours in self.images),
            *((height, width, planes * depth) for height, width, planes in self.grids),
            *[(self.vector * depth,)] * bool(self.vector),
        ]

    @cached_property
    def pixels(self) -> int:
        return self.depth * sum(map(math.prod, self.images))

    @cached_property
    def cells(self) -> slice:
        """Where the grids are, in an unpacked observation."""
        end = sum(math.prod(shape) for shape in self.parts if len(shape) == 3)
        return slice(self.pixels, end)

    @cached_property
    def goal_places(self) -> list[slice]:
        """Of the achieved goal and the desired one, in an unpacked observation."""
        starts = (self.cells.stop + start for start in self.goals[:2])
        return [slice(start, start + self.goals[2]) for start in starts]

    @cached_property
    def unseen(self) -> int:
        """How many of its last numbers the network's body does not take."""
        return self.state + self.seats + self.mask

    @cached_property
    def size(self) -> int:
        """Of an unpacked observation."""
        return sum(map(math.prod, self.parts)) + self.unseen

    @cached_property
    def is_bytes(self) -> bool:
        return self.pixels == self.size or (bool(self.pixels) and "bytes" in self.rules)

    @cached_property
    def is_mixed(self) -> bool:
        """Whether some of its bytes are those of float32 numbers."""
        return self.is_bytes and self.pixels < self.size

    @cached_property
    def nbytes(self) -> int:
        return 4 * self.size - 3 * self.pixels * self.is_bytes

    @cached_property
    def frame_bytes(self) -> int:
        """Of one step's own part of a stack."""
        return self.nbytes - (self.depth - 1) * (self.stacked // self.depth) * self._item_bytes

    @cached_property
    def unpacked_shape(self) -> tuple[int, ...]:
        """A lone image keeps its shape."""
        return self.parts[0] if len(self.images) == 1 and self.pixels == self.size else (self.size,)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (self.nbytes,) if self.is_mixed else self.unpacked_shape

    def pack(self, images: Sequence["NDArray[Any]"], numbers: "NDArray[Any]") -> "NDArray[Any]":
        """A frame for each of B rows, from each image's [B, ...] bytes and all other numbers."""
        import numpy as np

        numbers = np.ascontiguousarray(numbers, np.float32)
        if not images:
            return numbers
        rest = numbers.view(np.uint8) if self.is_bytes else numbers
        return np.concatenate([*(x.reshape(len(x), -1) for x in images), rest], 1)

    def unpack(self, observations: "NDArray[Any]") -> "NDArray[Any]":
        """Each element as one number."""
        import numpy as np

        if not self.is_mixed:
            return observations
        numbers = np.ascontiguousarray(observations[..., self.pixels :]).view(np.float32)
        return np.concatenate([observations[..., : self.pixels], numbers], -1)

    def stack(self, frames: Sequence["NDArray[Any]"]) -> "NDArray[Any]":
        """B observations, from `depth` batches of frames, oldest first."""
        import numpy as np

        end, newest = self.stacked, frames[-1]
        stacks = np.empty((len(newest), self.nbytes // self._item_bytes), newest.dtype)
        for age, frame in enumerate(frames):
            stacks[:, age : end : self.depth] = frame[:, : end // self.depth]
        stacks[:, end:] = newest[:, end // self.depth :]
        return stacks.reshape(len(newest), *self.shape)

    def frame_of(self, observations: "NDArray[Any]", age: int = -1) -> "NDArray[Any]":
        """The inverse of `stack`, for any leading axes."""
        import numpy as np

        flat = observations.reshape(*observations.shape[: -len(self.shape)], -1)
        stacked = flat[..., age % self.depth : self.stacked : self.depth]
        return np.concatenate([stacked, flat[..., self.stacked :]], -1)

    def picture_in(self, observation: "NDArray[Any]") -> "NDArray[Any]":
        """The newest frame of its first image, in one colour."""
        stack = observation.ravel()[: math.prod(self.parts[0])].reshape(self.parts[0])
        return stack[..., -1].astype("uint8")

    @cached_property
    def stacked(self) -> int:
        """How many of its first elements are."""
        return self.pixels or self.size - self.unseen

    @cached_property
    def _item_bytes(self) -> int:
        return 1 if self.is_bytes else 4
