"""How tests/logs/format-4 was made: `python -m tests.release.record NAME...`.

Run it only with a release: what later code writes proves nothing. A name that begins with "second-"
is for commit 04dbd42, and any other for dc8712b.
"""

import hashlib
import itertools
import json
import lzma
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import a3c_trainer
from tests.release.directories import LOGS, newest_checkpoint, play, read_checkpoint, read_config

PONG, CARTPOLE, BEACON = "PongDeterministic-v3", "CartPole-v1", "tests.release.beacon:Beacon-v0"
RUNS = {
    "pong": (PONG, 25_000, {"hidden_size": 24}),
    # On Pong, its LSTM alone would take 7 MB.
    "classic": (CARTPOLE, 12_000, {"preset": "classic", "hidden_size": 8}),
    "impala-lstm": (CARTPOLE, 15_000, {"algo": "impala", "lstm": True, "hidden_size": 16}),
    "apex": (CARTPOLE, 20_000, {"algo": "apex", "hidden_size": 32}),
    "dict": (
        BEACON,
        6000,
        {"env_kwargs": {"length": 30}, "hidden_size": 16, "frame_size": 18},
    ),
    "flatten": (
        PONG,
        2000,
        {"flatten": True, "hidden_size": 1, "total_envs": 2, "replay_steps": 256, "reuse": 2},
    ),
}
NOISE_TASK, SMALL = "tests.release.tasks:Noise", {"hidden_size": 6, "frame_size": 16}
SAC = {"algo": "sac", "critic_size": 4, "replay_steps": 32, "replay_start": 16, "reuse": 32}
MIXED = {"env_kwargs": {"sees": "mixed"}, "frame_stack": 1, **SMALL}
RUNS |= {
    "second-planes": (NOISE_TASK, 3000, {"env_kwargs": {"sees": "planes"}, "hidden_size": 6}),
    "second-codes": (NOISE_TASK, 3000, {"env_kwargs": {"sees": "codes"}, "hidden_size": 6}),
    "second-stack": (
        NOISE_TASK,
        600,
        {"env_kwargs": {"sees": "stack"}, "learning_rate": 1e-5, **SMALL},
    ),
    "second-masks": ("Taxi", 3000, {"hidden_size": 4}),
    "second-pong": (PONG, 25_000, {"hidden_size": 12, "noop_max": 3}),
    "second-sac": (
        NOISE_TASK,
        600,
        MIXED | SAC | {"env_kwargs": {"sees": "mixed", "is_continuous": True}},
    ),
    "second-algorithm": (NOISE_TASK, 1500, MIXED | {"algo": "tests.release.tasks:Replaying"}),
    # These go on with a directory of dc8712b, and with one of format 2, which was never released.
    "second-resumed": (BEACON, 7000, {}),
    "second-converted": ("Pendulum-v1", 134_000, {"target_score": None}),
}
EARLIER = {"second-resumed": LOGS / "dict", "second-converted": LOGS.parent / "format-2"}
KEPT = ("config.json", "episodes.jsonl", "events", "last_saved.txt", "logged.json", "status.json")
# Another CPU rounds differently, by about 1e-7. A game is recorded only as far as none of its
# actions changes when every weight is off by far more than that.
NOISE = 3e-5


def shaken(log_dir, seed):
    arrays, state = read_checkpoint(log_dir)
    noise = np.random.default_rng(seed).normal(1, NOISE, arrays["weights"].shape)
    arrays["weights"] = arrays["weights"] * noise.astype(np.float32)
    digest = hashlib.sha256(json.dumps(state).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    path = log_dir / "shaken.safetensors"
    save_file(arrays, path, {"state": json.dumps(state), "sha256": digest.hexdigest()})
    return a3c_trainer.load(log_dir, path)


def steady_games(log_dir, count, most_steps):
    policy, others = a3c_trainer.load(log_dir), [shaken(log_dir, seed) for seed in range(3)]
    games = []
    for seed in range(count):
        versions = [play(player, seed, most_steps) for player in (policy, *others)]
        steps = zip(*(version["actions"] for version in versions), strict=False)
        agreed = [step[0] for step in itertools.takewhile(lambda s: len(set(s)) == 1, steps)]
        assert len(set(agreed)) > 1, f"{log_dir.name} plays one action: train it for longer"
        is_steady = all(version == versions[0] for version in versions)
        games.append(play(policy, seed, most_steps if is_steady else len(agreed)))
    return games


def record(name, log_dir):
    env_id, steps, settings = RUNS[name]
    if name in EARLIER:  # The second is in the history of this repository.
        shutil.copytree(EARLIER[name], log_dir)
    a3c_trainer.fit(
        env_id, log_dir, mode="serial", num_workers=1, seed=1, max_steps=steps, **settings
    )
    count, most_steps = (1, 400) if env_id == PONG else (3, 150)  # Every seed's Pong is the same.
    games = steady_games(log_dir, count, most_steps)
    (LOGS / f"{name}.json").write_text(json.dumps(games, indent=2) + "\n")

    config = {**read_config(log_dir), "import_paths": []}
    (log_dir / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    (log_dir / "status.json").write_text((log_dir / "status.json").read_text().strip() + "\n")
    shutil.rmtree(kept := LOGS / name, ignore_errors=True)
    (kept / "checkpoints").mkdir(parents=True)
    for entry in [*KEPT, *["replay"] * (log_dir / "replay").exists()]:
        shutil.move(log_dir / entry, kept)
    checkpoint = newest_checkpoint(log_dir)
    if name == "flatten":  # Most pixels never change.
        packed = kept / "checkpoints" / f"{checkpoint.name}.xz"
        packed.write_bytes(lzma.compress(checkpoint.read_bytes()))
    else:
        shutil.move(checkpoint, kept / "checkpoints")


if __name__ == "__main__":
    LOGS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:]:
            record(name, Path(scratch, name))
