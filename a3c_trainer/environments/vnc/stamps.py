"""Two times in the pixels, from which an agent learns how late its frames and its keys are.

As in Universe's gym-core: a 2x2 anchor, and to the right of its top row the time of drawing and
the time of the last probe key. Each is Unix milliseconds in the six bytes of two pixels.
"""

import time
from typing import NamedTuple

import numpy as np

from a3c_trainer.environments.vnc.rfb import Pixels

WIDTH, HEIGHT = 6, 2
ANCHOR = np.frombuffer(bytes.fromhex("123456 7890ab 234567 890abc"), np.uint8).reshape(2, 2, 3)
PROBE_SECONDS = 0.25
PROBE_EXPIRY = 10.0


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


class Lags:
    """Lags are in seconds. Two clocks compare only to within a ping, so each has two bounds."""

    def __init__(self) -> None:
        self._stamp: Stamp | None = None
        self._probe_sent_at: float | None = None
        self._next_probe = 0.0
        self._action_lag: float | None = None
        self._frame: tuple[float, float] | None = None  # When it was picked up, and how late.

    def should_probe(self) -> bool:
        """If true, the probe key must be sent now."""
        if not self._stamp or time.monotonic() < self._next_probe:
            return False
        self._probe_sent_at, self._next_probe = time.time(), time.monotonic() + PROBE_EXPIRY
        return True

    def on_action(self) -> dict[str, float]:
        """The reaction time runs from the drawing of a frame to the arrival of its answer."""
        frame, self._frame = self._frame, None
        if frame is None or self._action_lag is None:
            return {}
        picked_up_at, lateness = frame
        return {"reaction_time": lateness + time.monotonic() - picked_up_at + self._action_lag}

    def on_frame(self, stamp: Stamp | None, offset: tuple[float, float]) -> dict[str, float]:
        """`offset` bounds the remote's clock minus ours."""
        low, high = offset
        lags = {"clock_skew_lb": -high, "clock_skew_ub": -low}
        previous, self._stamp = self._stamp, stamp
        if stamp and previous and stamp.drawn_ms != previous.drawn_ms:
            age = time.time() - stamp.drawn_ms / 1000
            lags |= {"observation_lag_lb": age + low, "observation_lag_ub": age + high}
            self._frame = time.monotonic(), age + high
        if stamp and previous and stamp.probed_ms > previous.probed_ms and self._probe_sent_at:
            # The stamp is rounded down, so the key came up to a millisecond later.
            transit = stamp.probed_ms / 1000 - self._probe_sent_at
            self._action_lag = transit + 0.001 - low
            lags |= {"action_lag_lb": transit - high, "action_lag_ub": self._action_lag}
            self._probe_sent_at, self._next_probe = None, time.monotonic() + PROBE_SECONDS
        return lags
