"""The log directories that the releases wrote, read as their documentation describes them."""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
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
    """One greedy episode, or its start. The actions are a digit each: an amount is rounded."""
    actions, total, has_ended = [], 0.0, False
    with policy.make_env() as env:
        observation, info = env.reset(seed=seed)
        mask = {"mask": info["action_mask"]} if "action_mask" in info else {}
        policy.reset()
        while not has_ended and len(actions) < most_steps:
            action = policy.act(observation, greedy=True, **mask)
            if is_amount := np.ndim(action):
                action = np.round(action, 1)
            actions.append(round(10 * action.item()) % 10 if is_amount else action)
            observation, reward, terminated, truncated, info = env.step(action)
            mask = {"mask": info["action_mask"]} if mask else {}
            total, has_ended = total + float(reward), terminated or truncated
    return {
        "seed": seed,
        "return": round(total, 2),
        "length": len(actions),
        "has_ended": bool(has_ended),
        "actions": "".join(map(str, actions)),
    }
