"""Train Stable-Baselines3 on Pong for a while, with RL Baselines3 Zoo's Atari settings."""

import json
import sys
import time

STARTED = time.monotonic()  # Imports count, as they do for us.


def main(algorithm: str, seed: int, seconds: int, threads: int) -> None:
    import ale_py  # noqa: F401  (It registers the environments.)
    import torch
    from stable_baselines3 import A2C, PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
    from stable_baselines3.common.vec_env import VecFrameStack

    torch.set_num_threads(threads)
    env = VecFrameStack(
        make_atari_env("PongNoFrameskip-v4", 16 if algorithm == "A2C" else 8, seed), 4
    )
    if algorithm == "A2C":
        optimiser = {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 1e-5}}
        model = A2C(
            "CnnPolicy", env, ent_coef=0.01, vf_coef=0.25, policy_kwargs=optimiser, seed=seed
        )
    else:
        model = PPO(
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
    episodes = []

    def keep_going(local_variables: dict, _: dict) -> bool:
        elapsed = time.monotonic() - STARTED
        for info in local_variables["infos"]:
            if "episode" in info:
                episodes.append((elapsed, model.num_timesteps, float(info["episode"]["r"])))
        return elapsed < seconds

    model.learn(10_000_000, keep_going)
    elapsed = round(time.monotonic() - STARTED, 1)
    print(json.dumps({"steps": model.num_timesteps, "seconds": elapsed, "episodes": episodes}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
