"""Carrying out a study: check every point of its grid, then do the runs that are not yet done."""

import contextlib
import json
import os
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

from a3c_trainer import train
from a3c_trainer.errors import RunError, UsageError
from a3c_trainer.launch import flags, lifecycle
from a3c_trainer.logdir import checkpoint
from a3c_trainer.logdir.rundir import Mark, RunDir, read_json, write_json
from a3c_trainer.logdir.studydir import Record
from a3c_trainer.settings.groups import Limits
from a3c_trainer.studies import forks, grid, hparams
from a3c_trainer.studies.grid import Job, Setup
from a3c_trainer.studies.table import Table
from a3c_trainer.supervisor import processes, status

_TASK = ("env_id", "env_kwargs", "wrapper", "init_from")
# A launch chooses these by a timing or a limit. Runs that agree in these grounds keep the first.
PINNED = {"step_cost": _TASK, "preset": (*_TASK, "algo", "model")}
MOST_LOST = 0.02  # Of a killed run's steps. If its checkpoint is further behind, it starts again.


def carry_out(study: RunDir, setups: list[Setup], seeds: list[int], cpus: int) -> dict[str, str]:
    """Returns the folder of each run that has failed, and why."""
    study.require_own()
    if not study.study.exists() and study.holds_run():
        raise UsageError(f"{study} holds a run, and not a study: choose another --log-dir")
    grid.jobs_of(setups, seeds, study, Record.read(study))  # To refuse before the import.
    forks.preload()
    choices = _checked(setups, cpus)
    with lifecycle.claim(study, study.fingerprint()) as lock:
        record = Record.read(study)
        jobs = grid.jobs_of(setups, seeds, study, record)
        for setup, chosen in zip(setups, choices, strict=True):
            given = setup.command.given
            for name in chosen.keys() - given.keys():
                grounds = [*PINNED[name], *sorted(setup.varied.keys() & Limits.__struct_fields__)]
                key = json.dumps([name, *map(given.get, grounds)])
                given[name] = record.pinned.setdefault(key, chosen[name])
        if not study.study.exists():
            study.close_to_others()
        write_json(study.study, record, durable=True)
        return _train_all(study, record, jobs, cpus, lock)


def _checked(setups: list[Setup], cpus: int) -> list[dict[str, str]]:
    """Try each as a launch would, and return its `PINNED` settings. One that crashes has none."""
    with tempfile.TemporaryDirectory() as temporary:
        notes = [Path(temporary, str(number)) for number in range(len(setups))]
        tasks = [
            forks.Task(partial(_check, setup, note), note.with_suffix(".out"))
            for setup, note in zip(setups, notes, strict=True)
        ]
        with contextlib.closing(forks.run_all(tasks, cpus)) as progress:
            for number, code in (pair for codes in progress for pair in codes.items()):
                if code == UsageError.exit_code:
                    where = f"with {setups[number].label}: " * bool(setups[number].varied)
                    raise UsageError(where + _last_words(tasks[number].output))
        outputs = [task.output.read_text(errors="replace") for task in tasks]
        if not any(note.exists() for note in notes):
            raise RunError(f"no run can start:\n{outputs[0].strip()}")
        lines = dict.fromkeys(line for text in outputs for line in text.splitlines())
        for remark in (line for line in lines if line.startswith(("Note: ", "warning: "))):
            print(remark)
        return [read_json(note) if note.exists() else {} for note in notes]


def _check(setup: Setup, note: Path) -> int:
    settings = train.new_settings(setup.command, lambda: None)[0].flat()
    write_json(note, {name: settings[name] for name in PINNED})
    return 0


def _train_all(
    study: RunDir, record: Record, jobs: list[Job], cpus: int, lock: int
) -> dict[str, str]:
    left, failures = [job for job in jobs if not _is_done(job)], {}
    tasks = [
        forks.Task(partial(_train, job, lock), job.run.output("study"), _cpus_of(job.setup.command))
        for job in left
    ]
    labels = hparams.Labels(study, record)
    with Table(jobs, left) as table, contextlib.closing(forks.run_all(tasks, cpus)) as progress:
        for codes in progress:
            for number, code in codes.items():
                run = (job := left[number]).run
                labels.put_on(run)
                if code is not None and not _is_done(job):
                    if not run.is_locked("run"):
                        lifecycle.stop(run)  # It clears away what a crash has left.
                    why = _last_words(tasks[number].output) if code else "it was stopped"
                    failures[run.path.name] = why if code >= 0 else f"killed by signal {-code}"
                table.show(job, code is not None, failures.get(run.path.name))
    return failures


def _cpus_of(command: flags.Command) -> int:
    return 1 if command.given["mode"] == "serial" else int(command.given["num_workers"])


def _is_done(job: Job) -> bool:
    """By its checkpoint. A kill just after the last one has left its status behind."""
    run, limits = job.run, Limits.parse(job.setup.command.given)
    try:
        saved = checkpoint.load_newest(run, on_damaged=lambda *_: None)
    except RunError:
        return False  # Its launch says why.
    if not saved or run.is_locked("run"):
        return False
    reason = limits.met(saved.state["steps"], saved.state.get("score_at_least"))
    if limits.max_seconds and saved.state.get("seconds", 0) >= limits.max_seconds:
        reason = reason or f"--max-seconds {limits.max_seconds:g} was reached"
    if reason and (last := status.last_written(run)).state != "finished":
        last.take_report(saved.state)
        last.conclude("finished", reason)
        status.write(run, last)
    return bool(reason)


def _train(job: Job, study_lock: int) -> int:
    os.close(study_lock)
    run, command = job.run, job.setup.command
    # If the last study was killed, its run may still be saving.
    if not processes.wait_until(lambda: not run.is_locked("run"), lifecycle.STOP_SECONDS):
        raise run.in_use()
    _clear_if_spoilt(run)
    given = command.given | {"seed": job.seed}
    if seconds := given.get("max_seconds"):  # It is of all launches together.
        given["max_seconds"] = max(seconds - Mark.read(run).seconds, 0.001)
    words = [*job.setup.words, f"--seed={job.seed}", f"--log-dir={run}"]
    return train.launch_with(
        words, time.time(), command=command._replace(log_dir=str(run), given=given)
    )


def _clear_if_spoilt(run: RunDir) -> None:
    """A resume counts the steps that a crash has lost, which would be unfair to this run."""
    saved = checkpoint.load_newest(run, on_damaged=lambda *_: None)
    if (saved.state["steps"] if saved else 0) >= (1 - MOST_LOST) * Mark.read(run).steps:
        return
    print("Its last checkpoint is far behind its logs, so this run starts again.")
    lifecycle.stop(run)
    for path in (run.last_saved, run.episodes, run.evaluations, run.changes):
        path.unlink(missing_ok=True)
    for path in (run.checkpoints, run.events, run.replay):
        shutil.rmtree(path, ignore_errors=True)
    run.logged.unlink()  # Last, so that a kill in here leaves the run spoilt.


def _last_words(output: Path) -> str:
    text = output.read_text(errors="replace").strip()
    lines = [line for line in text.splitlines() if not line.startswith(("(in ", "Each process"))]
    return lines[-1].removeprefix("error: ") if lines else "it left no message"
