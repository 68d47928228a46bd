"""Train Stable-Baselines3, or SBX, which has the same interface, until the referee stops it."""

import importlib
from typing import Any

from benchmarks.referee import Referee, from_command_line

ENDLESS = 10_000_000
# From hyperparams/ppo.yml and sac.yml of RL Baselines3 Zoo 2.9.2, which has HalfCheetah as v4.
# `copies` and `normalises` are its n_envs and normalize. Its n_timesteps is kept, as `steps`, only
# where a schedule depends on it: elsewhere a peer may go on for as long as it has time.
ZOO: dict[tuple[str, str], dict[str, Any]] = {
    ("CartPole-v1", "PPO"): {
        "copies": 8,
        "steps": 100_000,
        "n_steps": 32,
        "batch_size": 256,
        "n_epochs": 20,
        "gamma": 0.98,
        "gae_lambda": 0.8,
        "learning_rate": lambda share_left: 1e-3 * share_left,
        "clip_range": lambda share_left: 0.2 * share_left,
    },
    ("Acrobot-v1", "PPO"): {
        "copies": 16,
        "normalises": True,
        "n_steps": 256,
        "n_epochs": 4,
        "gae_lambda": 0.94,
    },
    ("LunarLander-v3", "PPO"): {
        "copies": 16,
        "n_steps": 1024,
        "n_epochs": 4,
        "gamma": 0.999,
        "gae_lambda": 0.98,
        "ent_coef": 0.01,
    },
    ("HalfCheetah-v5", "PPO"): {
        "normalises": True,
        "n_steps": 512,
        "n_epochs": 20,
        "gamma": 0.98,
        "gae_lambda": 0.92,
        "learning_rate": 2.0633e-5,
        "clip_range": 0.1,
        "ent_coef": 0.000401762,
        "vf_coef": 0.58096,
        "max_grad_norm": 0.8,
        "policy_kwargs": {
            "log_std_init": -2,
            "ortho_init": False,
            "net_arch": {"pi": [256, 256], "vf": [256, 256]},
        },
    },
    # The Zoo's entry for MuJoCo in general. A step of it costs far less than one of the above.
    ("HalfCheetah-v5", "PPO-defaults"): {"normalises": True},
    ("HalfCheetah-v5", "SAC"): {"learning_starts": 10_000},
    ("HalfCheetah-v5", "SAC-defaults"): {},  # The library's own, for `sac-peer`.
    ("Pendulum-v1", "PPO"): {
        "copies": 4,
        "n_steps": 1024,
        "gamma": 0.9,
        "learning_rate": 1e-3,
        "use_sde": True,
        "sde_sample_freq": 4,
    },
    ("Pendulum-v1", "SAC"): {"learning_rate": 1e-3},
}
# SBX's README runs SAC so: as many updates, in a quarter of the calls.
SBX_SAC = {"train_freq": 4, "gradient_steps": 4}


def for_control(library: str, algorithm: str, env_id: str, seed: int):
    """The model, and how many steps it may take."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    settings, kind = dict(ZOO[env_id, algorithm]), algorithm.partition("-")[0]
    env = make_vec_env(env_id, settings.pop("copies", 1), seed)
    if settings.pop("normalises", False):
        env = VecNormalize(env, gamma=settings.get("gamma", 0.99))
    if library == "sbx" and kind == "SAC":
        settings |= SBX_SAC
    if policy := settings.get("policy_kwargs"):  # The one entry that has them asks for ReLU.
        module, name = ("flax.linen", "relu") if library == "sbx" else ("torch.nn", "ReLU")
        policy["activation_fn"] = getattr(importlib.import_module(module), name)
    steps = settings.pop("steps", ENDLESS)
    trainer = getattr(importlib.import_module(library), kind)
    return trainer("MlpPolicy", env, seed=seed, **settings), steps


def for_atari(algorithm: str, env_id: str, seed: int):
    """With the Zoo's Atari settings."""
    import ale_py  # noqa: F401  (It registers the environments.)
    from stable_baselines3 import A2C, PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
    from stable_baselines3.common.vec_env import VecFrameStack

    as_it_is = {"frame_skip": 1, "noop_max": 0} if env_id.endswith("-v5") else {}
    count = 16 if algorithm == "A2C" else 8
    env = VecFrameStack(make_atari_env(env_id, count, seed, wrapper_kwargs=as_it_is), 4)
    if algorithm == "A2C":
        optimiser = {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 1e-5}}
        return A2C(
            "CnnPolicy", env, ent_coef=0.01, vf_coef=0.25, policy_kwargs=optimiser, seed=seed
        )
    return PPO(
        "CnnPolicy",
        env,
        learning_rate=2.5e-4,
        n_steps=128,
        batch_size=256,
        n_epochs=4,
        clip_range=0.1,
        ent_coef=0.01,
        seed=seed,
    )


def main(referee: Referee, library: str, algorithm: str, env_id: str, seed: int, threads: int):
    import torch

    torch.set_num_threads(threads)
    if env_id.startswith("ALE/") or "NoFrameskip" in env_id:
        model, steps = for_atari(algorithm, env_id, seed), ENDLESS
    else:
        model, steps = for_control(library, algorithm, env_id, seed)

    def goes_on(local_variables: dict, _: dict) -> bool:
        for info in local_variables["infos"]:
            if "episode" in info:
                referee.episode(model.num_timesteps, info["episode"]["r"], info["episode"]["l"])
        return referee.goes_on()

    model.learn(steps, goes_on)
    referee.end(model.num_timesteps)


if __name__ == "__main__":
    referee, task = from_command_line()
    main(referee, **task)
