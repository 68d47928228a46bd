"""The log directory's format versions, and how what is older becomes today's."""

import contextlib
import itertools
import json
import re
import statistics
from pathlib import Path
from typing import Any

from a3c_trainer.errors import UsageError
from a3c_trainer.settings.groups import Settings

VERSION = 4
# How formats 1 and 2 read spaces. Their runs keep it, and format 3 marks those as "old_scaling".
OLD_SCALING = {
    "variance_floor": 1e-8,
    "scaling": {
        "pixel_range": (0, 255),
        "sides_apart": False,
        "infinity": None,
        "centre_in_bounds": False,
    },
}


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """The settings in a config.json. Those that it lacks keep its network, input and schedule."""
    values = dict(stored)
    version = values.pop("format_version")
    if version not in range(1, VERSION + 1):
        raise UsageError(
            f"it has format version {version!r:.20}, and this a3c-trainer reads up to {VERSION}: "
            "upgrade it"
        )
    if version < 2:
        values |= {
            "frame_differences": False,
            "convolutions": "32:6:3,32:3:2",
            "hidden_size": 256,
            "priority": 0.0,
            "halving_updates": None,
        }
    if version < 3 and not str(values.get("spaces")).startswith("images"):
        values |= {"flatten": True, "hidden_size": 64}  # Whatever size was stored.
    if values.pop("old_scaling", version < 3):
        values |= OLD_SCALING
    values.setdefault("has_learner", values.get("algo") in ("impala", "apex"))
    values.setdefault("grey_emulator", values.get("preset") != "classic")
    return values


def upgraded_state(state: dict[str, Any], episodes: Path) -> dict[str, Any]:
    """Older checkpoints have only the last 20 returns to finish, which meet no target."""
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


def ignored_flags(stored: Settings) -> list[str]:
    """On vectors, formats 1 and 2 took a --hidden-size but never used it."""
    return ["hidden_size"] if stored.env.scaling.pixel_range and stored.env.flatten else []


def recorded_alike(stored: Settings, spaces: str) -> bool:
    """The first release recorded the size of a flattened Atari frame in grey, but used colour."""
    in_grey = re.sub(r"\d+", lambda size: str(int(size[0]) // 3), spaces, count=1)
    may_be_grey = stored.env.flatten and stored.env.colour and not stored.env.unwrap
    return stored.env.spaces in (spaces, "unknown", *[in_grey] * may_be_grey)
