"""The defaults of a new run, where they depend on the kind of environment or on the preset.

An algorithm has a table like this one for its own. Each row that applies is taken, in order.
"""

from collections.abc import Collection
from typing import Any

from a3c_trainer.settings.fields import HUGE

Defaults = dict[str, dict[str, Any]]

PLANES_CONVOLUTIONS = "16:3:1"
_NOT_ATARI = {"colour": True, "clip_rewards": False, "normalise_rewards": True}
DEFAULTS: Defaults = {
    "image": _NOT_ATARI,
    "long": {
        "frame_size": 64,
        "frame_stack": 3,
        "convolutions": "16:8:4,32:3:2",
        "hidden_size": 256,
    },
    "vector": {
        **_NOT_ATARI,
        "frame_stack": 1,
        "total_envs": 16,
        "hidden_size": 64,
        "learning_rate": 2e-3,
        "warmup_updates": 20,
    },
    "grid": {"learning_rate": 1e-3, "optimism": 1},
    "planes": {"convolutions": PLANES_CONVOLUTIONS, "hidden_size": 128},
    "stacked": {"colour": True, "frame_stack": 1},  # The environment stacks frames itself.
    "several agents": {"total_envs": 32, "hidden_size": 128, "rollout_length": 16},
    # Relabelled rewards have another scale than those that are seen, and goals tend to be near.
    "goals": {"normalise_rewards": False, "gamma": 0.95},
    "demonstrated": {"optimism": 0},
    "remote": {"envs_per_worker": 1},
    "classic": {
        "envs_per_worker": 1,
        "hidden_size": 64,
        "frame_stack": 1,
        "frame_differences": False,
        "grey_emulator": False,
        "max_pool": False,
        "crop": "all",
        "normalise": False,
        "clip_rewards": False,
        "life_ends_return": False,
        "rollout_length": 20,
        "staleness": None,
        "max_staleness": HUGE,
        "learning_rate": 1e-4,
        "warmup_updates": 0,
        "halving_updates": None,
        "adam_beta2": 0.999,
        "adam_epsilon": 1e-8,
    },
    "classic atari": {"crop": "34:194"},
}
ROWS = (
    *("any", "atari", "control", "continuous", "competitive", "cooperative"),
    *("batched game", "cooperative state", "off belief"),
    *("solo vector", "solo planes", "demonstrated control"),
    *("tiny", "cheap", "costly", "cheap and small", *DEFAULTS),
)


def chosen(table: Defaults, rows: Collection[str]) -> dict[str, Any]:
    return {name: value for row in table if row in rows for name, value in table[row].items()}
