"""Train Stable-Baselines3 until a score or a time.

On Atari it has RL Baselines3 Zoo's Atari settings, and elsewhere its defaults, as we do.
"""

import json
import runpy
import sys
import time
from pathlib import Path

STARTED = time.monotonic()  # Imports count, as they do for us.


def for_atari(algorithm: str, env_id: str, seed: int):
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


def main(algorithm: str, env_id: str, seed: int, target: float, seconds: float, threads: int):
    import stable_baselines3
    import torch

    torch.set_num_threads(threads)
    if env_id.startswith("ALE/") or "NoFrameskip" in env_id:
        model = for_atari(algorithm, env_id, seed)
    else:
        model = getattr(stable_baselines3, algorithm)("MlpPolicy", env_id, seed=seed)
    # Our rule for a target. The package itself is not installed beside the peer.
    estimate = runpy.run_path(str(Path(__file__).parents[1] / "a3c_trainer/rl/score.py"))[
        "estimate"
    ]
    episodes, has_met_target = [], False

    def keep_going(local_variables: dict, _: dict) -> bool:
        nonlocal has_met_target
        elapsed = time.monotonic() - STARTED
        for info in local_variables["infos"]:
            if "episode" in info:
                ended = float(info["episode"]["r"]), int(info["episode"]["l"])
                episodes.append((elapsed, model.num_timesteps, *ended))
                *_, returns, lengths = zip(*episodes[-1000:], strict=True)
                at_least = estimate(returns, lengths, len(episodes)).at_least
                has_met_target = at_least is not None and at_least >= target
        return elapsed < seconds and not has_met_target

    model.learn(10_000_000, keep_going)
    outcome = {
        "reason": "the target was reached" if has_met_target else "time ran out",
        "steps": model.num_timesteps,
        "seconds": round(time.monotonic() - STARTED, 1),
    }
    print(json.dumps({**outcome, "episodes": episodes}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
