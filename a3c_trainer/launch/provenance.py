"""launches.jsonl: which code each launch ran."""

import datetime
import importlib.machinery
import json
import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

import a3c_trainer
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.groups import Settings

GIT_SECONDS = 2.0


def record(run: RunDir, settings: Settings, step: int) -> None:
    repositories = filter(None, map(_repository_of, _folders_of_code(settings)))
    line = {
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "step": step,
        "python": platform.python_version(),
        "packages": packages(),
        "git": list({found["path"]: found for found in repositories}.values()),
    }
    run.append(run.launches, json.dumps(line) + "\n")


def packages() -> dict[str, str]:
    """By their folders' names. Reading each one's metadata would delay every launch."""
    folders = (x for path in reversed(sys.path) for x in Path(path).glob("*-*.dist-info"))
    names = (folder.stem.rpartition("-") for folder in folders)
    found = {name.lower().replace("_", "-"): version for name, _, version in names}
    return dict(sorted((found | {"a3c-trainer": a3c_trainer.__version__}).items()))


def _folders_of_code(settings: Settings) -> list[str]:
    """The working directory, and those of the modules that the run names, unless installed."""
    paths, folders = [*settings.env.import_paths, *sys.path], [os.getcwd()]
    for module in {name.replace(":", ".").partition(".")[0] for name in settings.named_code}:
        spec = importlib.machinery.PathFinder.find_spec(module, paths)
        if spec and spec.origin and "site-packages" not in spec.origin:
            folders.append(os.path.dirname(spec.origin))
    return sorted(set(folders))


def _repository_of(folder: str) -> dict[str, Any] | None:
    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", "-C", folder, *words]
        output = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=GIT_SECONDS)
        return os.fsdecode(output).rstrip("\n")

    try:
        path, _, commit = git("rev-parse", "--show-toplevel", "HEAD").rpartition("\n")
        changes = git("status", "--porcelain", "--untracked-files=no")
    except (OSError, subprocess.SubprocessError):
        return None
    return {"path": path, "commit": commit, "dirty": bool(changes)}
