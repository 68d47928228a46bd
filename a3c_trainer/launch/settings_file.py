"""`--config FILE`: settings as TOML, as JSON, or as a run's own config.json."""

import json
import os
import tomllib
from typing import Any

from a3c_trainer.errors import UsageError
from a3c_trainer.logdir import formats
from a3c_trainer.settings import groups as config

MAX_BYTES = 2**20


def read(path: str) -> dict[str, Any]:
    """The settings that the file names, and perhaps "log_dir"."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return parse(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise UsageError(f"cannot read --config {path}: {error.strerror}") from None
    except (UsageError, ValueError, RecursionError) as error:
        raise UsageError(f"--config {path}: {error}") from None


def parse(data: bytes) -> dict[str, Any]:
    if len(data) > MAX_BYTES:
        raise UsageError(f"it is larger than {MAX_BYTES >> 20} MiB")
    text = data.decode(json.detect_encoding(data))
    values = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
    if "format_version" not in values:
        return checked(values)
    # These describe the run that wrote the file, or one launch of it.
    skipped = ("spaces", "old_scaling", *config.OF_ONE_LAUNCH)
    values = {
        name: value for name, value in formats.upgraded(values).items() if name not in skipped
    }
    paths = values.pop("import_paths", [])
    config.check("import_paths", paths)
    return {**checked(values), "import_paths": paths}


def checked(values: dict[str, Any]) -> dict[str, Any]:
    """Keys are flags, with - or _ between the words."""
    known = ["log_dir", *(name for name, field in config.FIELDS.items() if field.metadata["group"])]
    settings: dict[str, Any] = {}
    for key, value in values.items():
        name = key.replace("-", "_")
        if name not in known:
            hint = config.suggest(name, known)
            if isinstance(value, dict) and not hint:
                hint = "; settings go outside any table"
            raise UsageError(f"{key!r:.80} is not a setting{hint}")
        if name in settings:
            raise UsageError(f"{name} is set twice")
        settings[name] = _value_of(name, value)
    return settings


def _value_of(name: str, value: Any) -> Any:
    if name == "log_dir":
        if not isinstance(value, str):
            raise UsageError(f"log_dir must be a path, not {value!r:.80}")
        return value
    kind, optional = config.type_of(name)
    if optional and value == "none":  # TOML has no null.
        return None
    if kind is int and type(value) is float and value % 1 == 0:  # 1e6 is whole.
        value = int(value)
    config.check(name, value)
    try:
        json.dumps(value)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must be fit for JSON: {error}") from None
    return value
