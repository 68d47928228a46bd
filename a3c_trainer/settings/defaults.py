"""The defaults for each preset and kind of environment, where Settings has others."""

from typing import Any

from a3c_trainer.settings.groups import HUGE, Settings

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

IMPALA: dict[str, Any] = {
    "rollout_length": 16,
    "gae_lambda": 0.95,
    "entropy_weight": 0.01,
    "reuse": 4,
    "learning_rate": 1e-3,
    "halving_updates": 3000,
}
IMPALA_VECTORS: dict[str, Any] = {
    "rollout_length": 32,
    "gamma": 0.995,
    "gae_lambda": 1.0,
    "entropy_weight": 0.03,
    "reuse": 8,
    "replay_steps": 16_000,
    "learning_rate": 2e-3,
    "halving_updates": 1500,
}
APEX: dict[str, Any] = {
    "batch_size": 128,
    "replay_steps": 50_000,
    "priority": 0.6,
    "learning_rate": 5e-4,
    "halving_updates": 5000,
}
APEX_VECTORS: dict[str, Any] = {
    "reuse": 8,
    "batch_size": 256,
    "replay_steps": 200_000,
    "learning_rate": 2e-3,
    "n_step": 5,
    "target_updates": 50,
}
# What an algorithm changes, and what more it changes where there is no image.
BY_ALGORITHM: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "a3c": ({}, {}),
    "impala": (IMPALA, IMPALA_VECTORS),
    "apex": (APEX, APEX_VECTORS),
}


def recipe(
    settings: Settings, is_atari: bool, has_images: bool, is_continuous: bool
) -> dict[str, Any]:
    """How the defaults differ for a preset, an algorithm and a kind of environment."""
    if settings.preset == "classic":
        return CLASSIC if is_atari else {**CLASSIC, "crop": "all"}
    always, for_vectors = BY_ALGORITHM[settings.algo]
    return {
        **(VECTORS if not has_images else {} if is_atari else IMAGES),
        **always,
        **({} if has_images else for_vectors),
        **(CONTINUOUS if is_continuous else {}),
        **(REMOTE if settings.is_remote else {}),
    }
