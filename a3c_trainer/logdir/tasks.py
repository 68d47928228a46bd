"""A run's history belongs to its task. A resume that changes the task begins a new history."""

import itertools
from pathlib import Path

from a3c_trainer.logdir import formats
from a3c_trainer.logdir.checkpoint import Checkpoint
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.groups import Settings
from a3c_trainer.settings.scopes import OF_THE_REWARDS, OF_THE_TASK

_OF_A_HISTORY = ("score", "merit", "score_at_least", "scores", "lengths", "scored", "first_scores")


def differ(old: Settings, new: Settings, names: tuple[str, ...] = OF_THE_TASK) -> bool:
    return any(getattr(old.env, name) != getattr(new.env, name) for name in names)


def after(old: Settings, new: Settings) -> Settings:
    """`new`, with the old task on record if it has another."""
    if not differ(old, new):
        return new
    task = {name: getattr(old.env, name) for name in (*OF_THE_TASK, "teams")}
    return new.replace(earlier_tasks=[*old.run.earlier_tasks, task])


def number_of(saved: Checkpoint) -> int:
    return int(saved.state.get("task", 0))


def to_go_on_from(run: RunDir, saved: Checkpoint, settings: Settings) -> Checkpoint:
    """With no history, if it is of an earlier task."""
    if number_of(saved) == settings.run.task:
        return saved._replace(state=formats.upgraded_state(saved.state, run.episodes))
    state = {name: value for name, value in saved.state.items() if name not in _OF_A_HISTORY}
    return saved._replace(state=state).without_reward_scales()


def set_aside(run: RunDir, old: Settings, new: Settings) -> None:
    """Rename what must not count for the new settings. Nothing is deleted."""
    if new.run.task != old.run.task and run.best.exists():
        kept = set_best_aside(run, old.run.task)
        print(f"The last task's best checkpoint is kept as {kept.stem}.")
    if differ(old, new, OF_THE_REWARDS) and run.replay.exists():
        kept = _renamed(run.replay, f"replay-of-task-{old.run.task}")
        print(f"The saved replay has other rewards, so it is set aside as {kept.name}/.")


def set_best_aside(run: RunDir, task: int) -> Path:
    return _renamed(run.best, f"best-of-task-{task}")


def _renamed(path: Path, stem: str) -> Path:
    stems = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return path.rename(next(new for new in map(path.with_stem, stems) if not new.exists()))
