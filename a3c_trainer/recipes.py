"""The defaults for each preset and kind of environment, where Settings has others."""

from typing import Any

from a3c_trainer.config import HUGE

CLASSIC: dict[str, Any] = {
    "envs_per_worker": 1,
    "hidden_size": 64,
    "frame_stack": 1,
    "frame_differences": False,
    "crop": "34:194",
    "normalise": False,
    "clip_rewards": False,
    "life_ends_return": False,
    "rollout_length": 20,
    "gamma": 0.99,
    "gae_lambda": 1.0,
    "entropy_weight": 0.01,
    "value_weight": 0.25,
    "ratio_clip": 0.0,
    "normalise_advantages": False,
    "reuse": 1,
    "priority": 0.0,
    "batch_size": 10**6,
    "staleness": None,
    "max_staleness": HUGE,
    "learning_rate": 1e-4,
    "warmup_updates": 0,
    "halving_updates": None,
    "adam_beta1": 0.9,
    "adam_beta2": 0.999,
    "adam_epsilon": 1e-8,
    "max_grad_norm": 40.0,
}
# Priorities overrate rare rewards, and outside Atari a reward may be a gamble.
IMAGES: dict[str, Any] = {
    "colour": True,
    "clip_rewards": False,
    "normalise_rewards": True,
    "priority": 0.0,
}
VECTORS: dict[str, Any] = {
    **IMAGES,
    "total_envs": 16,
    "hidden_size": 64,
    "entropy_weight": 0.01,
    "ratio_clip": 0.2,
    "learning_rate": 2e-3,
    "warmup_updates": 20,
}
# A Gaussian's entropy has no ceiling, so a bonus would widen it for ever.
CONTINUOUS: dict[str, Any] = {"entropy_weight": 0.0}
REMOTE: dict[str, Any] = {"envs_per_worker": 1}


def recipe(preset: str, is_atari: bool, has_images: bool, is_continuous: bool) -> dict[str, Any]:
    """How the defaults differ for a preset and a kind of environment."""
    if preset == "classic":
        return CLASSIC if is_atari else {**CLASSIC, "crop": "all"}
    by_observations = VECTORS if not has_images else {} if is_atari else IMAGES
    return {**by_observations, **CONTINUOUS} if is_continuous else by_observations
