"""Our errors. The message of a RunError says it all, so the user sees no traceback."""

import contextlib
import difflib
import io
import sys
from collections.abc import Callable, Collection
from typing import Any, NoReturn

INTERRUPTED = 130
HOPELESS = 78  # How a process tells its keeper that starting it again will not help.


class RunError(Exception):
    """The run cannot go on, and trying again will not change that."""

    exit_code = 1


class UsageError(RunError):
    """The user asked for something that cannot be done."""

    exit_code = 2


class RemoteError(RunError):
    """The other end of a connection is gone or has broken the protocol. It may come back."""


class Refusal(RemoteError):
    """It is there, but will not have us."""


class EnvError(ValueError):
    """The environment broke Gymnasium's contract."""


class BadNumber(EnvError):
    """The environment gave a number that nothing can be learned from."""


def suggest(word: str, choices: Collection[str]) -> str:
    close = difflib.get_close_matches(word[:200], choices, n=1)
    return f"; did you mean {close[0]}?" if close else ""


class _Stdout(io.FileIO):
    """Unbuffered, to keep lines in order, and a reader that has left (`| head`) is no error."""

    def write(self, data: Any) -> int:
        with contextlib.suppress(BrokenPipeError):
            return super().write(data)
        return len(data)


def exit_with(command: Callable[[], int]) -> NoReturn:
    """Run a command, and turn its outcome into the exit code of the process."""
    if sys.stdout:
        sys.stdout = io.TextIOWrapper(
            _Stdout(1, "w", closefd=False), errors="surrogateescape", write_through=True
        )
    try:
        sys.exit(command())
    except RunError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
