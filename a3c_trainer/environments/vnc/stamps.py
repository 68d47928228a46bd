"""Two times in the pixels, from which an agent learns how late its frames and its keys are.

As in Universe's gym-core: a 2x2 anchor, and to the right of its top row the time of drawing and
the time of the last probe key. Each is Unix milliseconds in the six bytes of two pixels.
"""

from typing import NamedTuple

import numpy as np

from a3c_trainer.environments.vnc.rfb import Pixels

WIDTH, HEIGHT = 6, 2
ANCHOR = np.frombuffer(bytes.fromhex("123456 7890ab 234567 890abc"), np.uint8).reshape(2, 2, 3)


class Stamp(NamedTuple):
    drawn_ms: int
    probed_ms: int  # 0 before the first probe.


def draw(screen: Pixels, x: int, y: int, stamp: Stamp) -> None:
    screen[y : y + 2, x : x + 2, :3] = ANCHOR
    times = b"".join(time.to_bytes(6) for time in stamp)
    screen[y, x + 2 : x + WIDTH, :3] = np.frombuffer(times, np.uint8).reshape(4, 3)


def read(screen: Pixels, x: int, y: int) -> Stamp | None:
    place = screen[y : y + HEIGHT, x : x + WIDTH, :3]
    if place.shape[1] < WIDTH or place[:, :2].tobytes() != ANCHOR.tobytes():
        return None
    times = place[0, 2:].tobytes()
    return Stamp(int.from_bytes(times[:6]), int.from_bytes(times[6:]))


def find(screen: Pixels) -> tuple[int, int] | None:
    candidates = np.argwhere((screen[..., :3] == ANCHOR[0, 0]).all(axis=2))[-1000:]
    return next(((x, y) for y, x in candidates.tolist() if read(screen, x, y)), None)
