"""How late an agent's frames and keys are, by Universe's definitions. All is in seconds.

Two clocks can be compared only to within a ping, so each lag has a lower and an upper bound.
"""

import time

from a3c_trainer.environments.vnc.stamps import Stamp

PROBE_SECONDS = 0.25
PROBE_EXPIRY = 10.0


class Lags:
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
