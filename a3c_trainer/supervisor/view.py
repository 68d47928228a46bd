"""Showing a run's status: a live view on a terminal, plain lines anywhere else."""

import datetime
import os
import time
from functools import partial

from rich.columns import Columns
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from a3c_trainer.settings.groups import Settings
from a3c_trainer.supervisor.processes import is_worker
from a3c_trainer.supervisor.status import ProcessStatus, Status
from a3c_trainer.system.background import Background

PLAIN_SECONDS = 5.0
MAX_TABLE_ROWS = 12  # With more processes, a grid keeps them all on one screen.
MAX_REMOTE_ROWS = 4  # Beside such a grid.
_COLOURS = {
    **dict.fromkeys(["running", "finished"], "green"),
    **dict.fromkeys(["failed", "down", "lost"], "red"),
    "stopped": "magenta",
}


def dated(text: str) -> str:
    return f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {text}"


def log_entry(text: str, traceback: str) -> bytes:
    return f"{dated(text)}\n{traceback}".rstrip().encode(errors="replace") + b"\n"


def summary(status: Status) -> str:
    score = "none yet" if status.score is None else f"{status.score:.2f}"
    score += "" if status.rating is None else f"  rating {status.rating:.0f}"
    return (
        f"{datetime.timedelta(seconds=int(status.seconds))}  {status.steps:,} steps  "
        f"{status.steps_per_second:,.0f} steps/s  {status.episodes:,} episodes  score {score}"
    )


def progress_line(status: Status) -> str:
    """Its length does not grow with the number of workers."""
    names: dict[str, list[str]] = {"running": []}
    for process in status.processes:
        is_down = process.remote and process.remote["state"] == "down"
        names.setdefault("without a remote" if is_down else process.state, []).append(process.name)
    words = [
        f"{each[0] if len(each) == 1 and state != 'running' else len(each)} {state}"
        for state, each in names.items()
    ]
    remotes = [process.remote for process in status.processes if process.remote]
    if reactions := [remote["reaction_time"] for remote in remotes if remote["reaction_time"]]:
        words.append(f"reaction time {1000 * max(reactions):.0f} ms")
    return f"{summary(status)}  {', '.join(words)}{status.brief_warning}"


def render(status: Status, settings: Settings, compact: bool = False) -> RenderableType:
    # All text goes in as Text: rich would read the brackets in a path or an error as markup.
    title = Text.assemble((settings.env.env_id, "bold"), "  ", _state(status.state))
    parts: list[RenderableType] = [title + (f": {status.reason}" if status.reason else "")]
    parts.append(Text(summary(status)))
    signs = {"entropy": status.entropy, "explained variance": status.explained_variance}
    if known := [f"{name} {value:.2f}" for name, value in signs.items() if value is not None]:
        parts.append(Text("  ".join(known)))
    if status.towards_limit:
        (share, limit), bar = status.towards_limit, Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(1, share, width=30), Text(f"{share:.1%} of {limit}"))
        parts.append(bar)
    parts += [*(Text(f"warning: {warning}", "yellow") for warning in status.warnings), Text()]
    parts.append(_grid(status) if compact else _table(status))
    unexplained = [p for p in status.processes if p.state in ("lost", "waiting", "failed")]
    for process in [p for p in unexplained if p.last_error and not p.last_death][-3:]:
        parts.append(Text(f"{process.name}: {process.last_error}", "red"))
    if any(process.remote for process in status.processes):
        parts += [Text(), _remotes(status, compact)]
    died = [(p.last_death["time"], p.name, p.last_error) for p in status.processes if p.last_death]
    for when, name, error in sorted(died)[-3:] if compact else sorted(died):
        parts.append(Text(f"{name} died at {when}: {error}", "red"))
    if status.tensorboard:
        parts.append(Text(f"TensorBoard: {status.tensorboard}"))
    if status.listen:
        parts.append(Text(f"Other machines join at {status.listen}"))
    return Group(*parts)


def _state(state: str) -> Text:
    return Text(state, _COLOURS.get(state, "yellow"))


def _table(status: Status) -> Table:
    table = Table("process", "state", box=None, pad_edge=False)
    for heading in ("pid", "restarts", "steps"):
        table.add_column(heading, justify="right")
    if has_guests := any(process.host for process in status.processes):
        table.add_column("host")
    for process in status.processes:
        has_steps = process.name == "ps" or is_worker(process.name)
        table.add_row(
            *(process.name, _state(process.state), str(process.pid or ""), str(process.restarts)),
            f"{process.steps:,}" if has_steps else "",
            *[Text(process.host or "")] * has_guests,
        )
    return table


def _remotes(status: Status, compact: bool) -> RenderableType:
    """A `compact` table has only a few remotes: those that are down, and then the slowest."""
    table = Table("worker", "remote", "state", box=None, pad_edge=False)
    for heading in ("steps/s", "reaction", "dropped"):
        table.add_column(heading, justify="right")
    rows = [(process, process.remote) for process in status.processes if process.remote]
    if compact:
        rows.sort(key=lambda row: (row[1]["state"] != "down", -(row[1]["reaction_time"] or 0)))
        rows = rows[:MAX_REMOTE_ROWS]
    troubles = []
    for process, remote in rows:
        rate, reaction = remote["steps_per_second"], remote["reaction_time"]
        table.add_row(
            *(process.name, Text(remote["address"] or ""), _state(remote["state"])),
            "" if rate is None else f"{rate:.1f}",
            "" if reaction is None else f"{1000 * reaction:.0f} ms",
            f"{process.dropped_steps:,}",
        )
        if remote["last_error"]:
            colour = "red" if remote["state"] == "down" else "yellow"
            troubles.append(Text(f"{process.name} lost {remote['last_error']}", colour))
    return Group(table, *troubles)


def _grid(status: Status) -> Group:
    """This machine's processes, then a line for each other host."""
    hosts: dict[str | None, list[ProcessStatus]] = {}
    for process in status.processes:
        hosts.setdefault(process.host, []).append(process)
    cells = [Text.assemble(f"{p.name:4} ", _state(p.state)) for p in hosts.pop(None, [])]
    lines = []
    for host, guests in hosts.items():
        others = [
            Text.assemble(f"{p.name} ", _state(p.state)) for p in guests if p.state != "running"
        ]
        running = Text(f"{host}: {len(guests) - len(others)} running")
        lines.append(Text(", ").join([running, *others]))
    return Group(Columns(cells, padding=(0, 2)), *lines)


class View:
    """Draws from a thread of its own, so that a blocked terminal never stops the supervisor."""

    def __init__(self) -> None:
        self._output = Background(backlog=100)
        self._printed_at = time.monotonic()
        self._live = Live(console=Console(), auto_refresh=False) if os.isatty(1) else None
        if self._live:
            self._output.submit(self._live.start)

    def show(self, status: Status, settings: Settings) -> None:
        if self._live:
            picture = render(status, settings, compact=len(status.processes) > MAX_TABLE_ROWS)
            self._output.submit(partial(self._live.update, picture, refresh=True))
        elif time.monotonic() - self._printed_at >= PLAIN_SECONDS:
            self._printed_at = time.monotonic()
            self.say(progress_line(status))

    def say(self, text: str) -> None:
        if self._live:
            self._output.submit(partial(self._live.console.print, Text(text)))
        else:
            self._output.write(1, f"{text}\n".encode(errors="replace"))

    def close(self) -> None:
        if self._live:
            self._output.submit(self._live.stop)
        self._output.drain(1)
