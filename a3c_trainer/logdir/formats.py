"""The log directory's format versions, and how older settings become today's."""

from typing import Any

from a3c_trainer.errors import UsageError

VERSION = 4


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
            "final_rate": 0.1,
        }
    if version < 3:
        values |= {
            "total_envs": 8,
            "init_from": None,
            "visualise": False,
            "flatten": False,
            "colour": False,
            "normalise_rewards": False,
            "model": None,
            "lstm": False,
            "old_scaling": True,
        }
        if not str(values.get("spaces")).startswith("images"):
            values |= {"flatten": True, "hidden_size": 64}  # Whatever size was stored.
    if version < 4:
        values |= {"remotes": None, "listen": None, "ray_address": None, "max_push_rate": 300.0}
        values |= {"algo": "a3c", "exploration": 0.4, "n_step": 8}
        values |= {"target_updates": 100, "replay_start": 4000}
    return values
