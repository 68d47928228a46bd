"""A study's progress: one live table on a terminal, and a line for each run anywhere else."""

import statistics
from typing import Self

import rich.table
from rich.console import Console
from rich.live import Live
from rich.text import Text

from a3c_trainer.studies.grid import Job
from a3c_trainer.supervisor import status


class Table:
    def __init__(self, jobs: list[Job], left: list[Job]) -> None:
        self._console, self._total = Console(highlight=False), len(jobs)
        self._rows: dict[str, list[str]] = {}  # The runs of each point of the grid.
        for job in jobs:
            self._rows.setdefault(job.setup.label, []).append(str(job.run))
        to_do = {str(job.run) for job in left}
        done = [job.run for job in jobs if str(job.run) not in to_do]
        self._scores = {str(run): status.last_written(run).score for run in done}
        self._running: dict[str, float] = {}
        self._failed: set[str] = set()
        # A thread to refresh it might hold a lock at a fork.
        self._live = Live(
            console=self._console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
        )

    def __enter__(self) -> Self:
        print(f"The study has {self._total} runs, and {len(self._scores)} of them are done.")
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.clear()
        self._live.update(self._render())
        self._live.stop()
        if not self._console.is_terminal:
            print()

    def show(self, job: Job, has_ended: bool, failure: str | None) -> None:
        key, now = str(job.run), status.last_written(job.run)
        self._running[key] = now.towards_limit[0] if now.towards_limit else 0.0
        if has_ended:
            del self._running[key]
            if failure:
                self._failed.add(key)
            else:
                self._scores[key] = now.score
            outcome = f"{now.steps:,} steps, score {_mean([now.score])}{now.brief_warning}"
            count = f"{len(self._scores) + len(self._failed)}/{self._total}"
            line = f"{count}  {job.run.path.name}  {f'failed: {failure}' if failure else outcome}"
            if failure or now.brief_warning or not self._console.is_terminal:
                self._console.print(Text(line), soft_wrap=True)
        if self._console.is_terminal:
            self._live.update(self._render(), refresh=True)

    def _render(self) -> rich.table.Table:
        table = rich.table.Table("settings", "done", "failed", "mean score", "running", box=None)
        table.columns[0].overflow = "fold"
        for label, runs in self._rows.items():
            scores = [self._scores[run] for run in runs if run in self._scores]
            table.add_row(
                Text(label or "as given"),
                f"{len(scores)}/{len(runs)}",
                str(len(self._failed.intersection(runs)) or ""),
                _mean(scores),
                " ".join(f"{self._running[run]:.0%}" for run in runs if run in self._running),
            )
        return table


def _mean(scores: list[float | None]) -> str:
    known = [score for score in scores if score is not None]
    return f"{statistics.fmean(known):.2f}" if known else "none yet"
