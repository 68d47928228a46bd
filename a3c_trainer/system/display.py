"""What `fit` prints: everything, nothing, or in a notebook one line of progress that updates."""

import contextlib
import io
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, TextIO

PROGRESS = re.compile(r"(\d+ days?, )?\d+:\d\d:\d\d  [\d,]+ steps  ")


class _OneLine(io.TextIOBase):
    """Each line of progress takes the place of the last."""

    def __init__(self, target: TextIO) -> None:
        self._target, self._unfinished, self._width = target, "", 0

    def write(self, text: str) -> int:
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        for line in lines:
            is_progress = bool(PROGRESS.match(line))
            if is_progress:
                self._target.write("\r" * bool(self._width) + line.ljust(self._width))
            else:
                self._target.write("\n" * bool(self._width) + line + "\n")
            self._width = len(line) * is_progress
        self._target.flush()
        return len(text)

    def finish(self) -> None:
        self._target.write("\n" * bool(self._width) + self._unfinished)


@contextlib.contextmanager
def stream(quiet: bool) -> Iterator[Any]:
    if quiet:
        with open(os.devnull, "w", errors="replace") as nowhere:
            yield nowhere
    elif "ipykernel" in sys.modules:
        line = _OneLine(sys.stdout)
        try:
            yield line
        finally:
            line.finish()
    else:
        yield sys.stdout
