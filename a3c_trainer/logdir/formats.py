"""The log directory's format, and the one migration: from format 4, which both releases wrote."""

import contextlib
import itertools
import json
import statistics
from pathlib import Path
from typing import Any

from a3c_trainer.errors import UsageError

VERSION = 5

# What a run meant by a setting that its release did not have yet.
_UNSAID = {
    **dict.fromkeys(["action_masks", "fine_actions", "max_pool", "is_vector"], False),
    **dict.fromkeys(["layer_norm", "shared_body", "muon", "critic_features"], False),
    "mask_name": "action_mask",
    "shared_policy": True,
    "activation": "tanh",
    "hidden_layers": 2,
    "optimism": 5.0,
    "weight_decay": 0.0,
    "log_barrier": 0.0,
}
_GONE = "scaling old_scaling unwrap variance_floor mask_size clip_to_sign ages_by_batch"


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """The settings in a config.json, as today's."""
    values = dict(stored)
    version = values.pop("format_version")
    if version in (1, 2, 3):
        raise UsageError(
            f"it has format version {version}, which was never released: resume it once with "
            "commit 04dbd42 of a3c-trainer, which converts it"
        )
    if version not in (4, VERSION):
        raise UsageError(
            f"it has format version {version!r:.20}, and this a3c-trainer reads up to {VERSION}: "
            "upgrade it"
        )
    return _from_format_4(values) if version == 4 else values


def _from_format_4(old: dict[str, Any]) -> dict[str, Any]:
    """It keeps its network and the encoding of its observations and actions.

    dc8712b wrote no "scaling", and 04dbd42 left out those of its keys that were as in dc8712b.
    """
    if not isinstance(scaling := old.get("scaling", {}), dict):
        raise UsageError(f"scaling must be a JSON object, not {scaling!r:.80}")
    rules = {
        "bounds": not (old.get("old_scaling") or scaling.get("pixel_range")),
        "stacks": scaling.get("stacks"),
        "codes": scaling.get("bits"),
        "emulator": old.get("unwrap"),
    }
    values = _UNSAID | {
        "layout": {"rules": list(filter(rules.get, rules))},  # Its next launch adds the sizes.
        "has_learner": old.get("algo") in ("impala", "apex"),
        "grey_emulator": old.get("preset") != "classic",
    }
    values |= {name: value for name, value in old.items() if name not in _GONE.split()}
    values["seeding"] = old.get("seeding") or "unknown"  # Its next launch tries it.
    if old.get("flatten") and old.get("colour") and "scaling" not in old:
        values["spaces"] = ""  # For Atari, dc8712b recorded the size of a grey frame.
    return values


def upgraded_state(state: dict[str, Any], episodes: Path) -> dict[str, Any]:
    """A checkpoint of format 4 has only the last 20 returns to finish, which meet no target."""
    if "lengths" in state or not (scores := state.get("scores")):
        return state
    first: list[float] = []
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError), episodes.open() as lines:
        first = [float(json.loads(line)["return"]) for line in itertools.islice(lines, 100)]
    return state | {
        "lengths": [state["steps"] // state["episodes"]] * len(scores),
        "scored": state["episodes"],
        "first_scores": first,
        "gradients": state["updates"],
    }


def upgraded_best(state: dict[str, Any]) -> dict[str, Any]:
    """It gets a record for later ones to beat, unless it had learned nothing."""
    scores = state.get("scores", [])
    if "merit" in state or len(scores) < 3 or not state["updates"]:
        return state
    error = statistics.stdev(scores) / len(scores) ** 0.5
    return state | {"merit": statistics.fmean(scores) - 2 * error}
