"""The clock and the stopping rule of every peer, and the outcome that follows from its report.

It runs in the peers' virtual environments, so it may import only NumPy. A peer reports a line of
JSON for each episode or evaluation as it goes, so one that is killed still has a score.
"""

import contextlib
import json
import runpy
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

# Our own rule. The package itself is not installed beside a peer.
score = runpy.run_path(str(Path(__file__).parents[1] / "a3c_trainer" / "rl" / "score.py"))

MET, TIMED_OUT, FINISHED = "the target was reached", "time ran out", "its steps ran out"


class Referee:
    def __init__(self, report: str, launched: float, target: float, seconds: float) -> None:
        """`launched` is on the monotonic clock, which all processes of a machine share."""
        self.target, self.seconds = target, seconds
        self._report, self._launched = Path(report), launched
        self._uncounted = 0.0
        self._returns: list[float] = []
        self._lengths: list[int] = []
        self._is_met = False

    def elapsed(self) -> float:
        return time.monotonic() - self._launched - self._uncounted

    def goes_on(self) -> bool:
        return not self._is_met and self.elapsed() < self.seconds

    @contextlib.contextmanager
    def clock_stopped(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._uncounted += time.monotonic() - started

    def episode(self, steps: int, total: float, length: int) -> None:
        """A peer has few copies, so its training episodes end nearly in the order they began."""
        at = self.elapsed()
        with self.clock_stopped():
            self._returns.append(float(total))
            self._lengths.append(int(length))
            found = score["estimate"](self._returns, self._lengths, len(self._returns))
            self._judge(at, steps, found.at_least, {"score": found.mean, "return": float(total)})

    def evaluation(self, steps: int, returns: Sequence[float]) -> None:
        """For a peer that does not report its training episodes."""
        if len(returns) < score["FEWEST"]:
            raise ValueError(f"an evaluation needs at least {score['FEWEST']} episodes")
        mean = float(sum(returns) / len(returns))
        self._judge(self.elapsed(), steps, mean, {"score": mean})

    def end(self, steps: int) -> None:
        if not self._is_met:
            reason = FINISHED if self.goes_on() else TIMED_OUT
            self._write(self.elapsed(), steps, {"reason": reason})

    def _judge(self, at: float, steps: int, merit: float | None, about: dict[str, Any]) -> None:
        if self._is_met or at > self.seconds:
            return
        self._is_met = merit is not None and merit >= self.target
        self._write(at, steps, about | ({"reason": MET} if self._is_met else {}))

    def _write(self, at: float, steps: int, about: dict[str, Any]) -> None:
        line = {"seconds": at, "step": int(steps), "uncounted": self._uncounted, **about}
        with self._report.open("a") as file:
            file.write(json.dumps(line) + "\n")


def from_command_line() -> tuple[Referee, dict[str, Any]]:
    """The referee, and the task that the peer is to train on."""
    rules, task = map(json.loads, sys.argv[1:])
    return Referee(**rules), task


def read(report: Path) -> list[dict[str, Any]]:
    """A kill may have cut the last line short."""
    text = report.read_text() if report.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def outcome(lines: list[dict[str, Any]], seconds: float) -> dict[str, Any]:
    """A peer that did not meet the target in its `seconds` took longer than those."""
    last = lines[-1] if lines else {"step": 0, "uncounted": 0.0}
    reason = last.get("reason", TIMED_OUT)
    return {
        "reason": reason,
        "steps": last["step"],
        "seconds": round(last["seconds"] if reason == MET else seconds, 1),
        "uncounted_seconds": round(last["uncounted"], 1),
        "score": next((line["score"] for line in reversed(lines) if "score" in line), None),
    }
