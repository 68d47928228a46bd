"""`--config FILE`: settings as TOML, as JSON, or as a run's own config.json."""

import json
import os
import tomllib
from typing import Any

from a3c_trainer.algorithms import registry
from a3c_trainer.errors import UsageError, suggest
from a3c_trainer.logdir import formats
from a3c_trainer.settings.groups import FIELDS, OF_ONE_LAUNCH

MAX_BYTES = 2**20


def read(path: str) -> dict[str, Any]:
    """Its keys are flags, with - or _ between the words. Here they all get _."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        text = data.decode(json.detect_encoding(data))
        values = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
        for key in values:
            if "-" in key and key.replace("-", "_") in values:
                raise ValueError(f"{key} is set twice")
    except OSError as error:
        raise UsageError(f"cannot read --config {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--config {path}: {error}") from None
    return {key.replace("-", "_"): value for key, value in values.items()}


def checked(values: dict[str, Any], algo: str, source: str = "") -> dict[str, Any]:
    """The settings, and perhaps "log_dir". Those of a user's algorithm are checked by the probe."""
    is_ours = algo in registry.BUILT_IN
    own = registry.built_in_fields(first=algo) if is_ours else {}
    fields = {name: field for name, field in FIELDS.items() if field.has_flag} | own
    try:
        if "format_version" in values:  # Leave out what describes that run, or one launch of it.
            fields["import_paths"] = FIELDS["import_paths"]
            skipped = {*FIELDS.keys() - fields.keys(), *OF_ONE_LAUNCH}
            values = {n: v for n, v in formats.upgraded(values).items() if n not in skipped}
        if not isinstance(values.get("log_dir", ""), str):
            raise UsageError(f"log_dir must be a path, not {values['log_dir']!r:.80}")
        for name in values.keys() - {"log_dir", *fields}:
            if is_ours or name in FIELDS:
                hint = "; settings go outside any table" * isinstance(values[name], dict)
                raise UsageError(f"{name!r:.80} is not a setting{suggest(name, fields) or hint}")
        values = {n: fields[n].parse(v) if n in fields else v for n, v in values.items()}
        json.dumps(values)
    except UsageError as error:
        raise UsageError(f"{source}{error}") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{source}settings must be fit for JSON: {error}") from None
    return values
