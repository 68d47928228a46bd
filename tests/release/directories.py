"""The log directories that the first release wrote, read as its documentation describes them."""

import json
import lzma
import shutil
from pathlib import Path

from safetensors import safe_open
from safetensors.numpy import load_file

ROOT = Path(__file__).parents[2]
LOGS = ROOT / "tests" / "logs" / "format-4"


def unpack(name, destination):
    shutil.copytree(LOGS / name, destination)
    for packed in list(destination.glob("checkpoints/*.xz")):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
        packed.unlink()
    return destination


def read_config(log_dir):
    return json.loads((log_dir / "config.json").read_text())


def read_episodes(log_dir):
    return list(map(json.loads, (log_dir / "episodes.jsonl").read_text().splitlines()))


def newest_checkpoint(log_dir):
    return max(log_dir.glob("checkpoints/step-*.safetensors"))


def read_checkpoint(log_dir):
    """The newest one's arrays and state."""
    path = newest_checkpoint(log_dir)
    with safe_open(path, "numpy") as file:
        return load_file(path), json.loads(file.metadata()["state"])


def play(policy, seed, most_steps):
    """One greedy episode, or its start. The actions are a digit each."""
    actions, total, has_ended = [], 0.0, False
    with policy.make_env() as env:
        observation, _ = env.reset(seed=seed)
        policy.reset()
        while not has_ended and len(actions) < most_steps:
            actions.append(policy.act(observation, greedy=True))
            observation, reward, terminated, truncated, _ = env.step(actions[-1])
            total, has_ended = total + float(reward), terminated or truncated
    return {
        "seed": seed,
        "return": total,
        "length": len(actions),
        "has_ended": bool(has_ended),
        "actions": "".join(map(str, actions)),
    }
