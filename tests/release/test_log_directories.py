"""Log directories that the releases wrote still open, play and resume."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import a3c_trainer
from tests.release.directories import (
    LOGS,
    ROOT,
    newest_checkpoint,
    play,
    read_checkpoint,
    read_config,
    read_episodes,
    unpack,
)

MORE_STEPS = 600
MAY_CHANGE = ("format_version", "import_paths", "mode", "max_steps", "num_weights", "replay_bytes")
GONE = {"old_scaling", "scaling", "unwrap", "variance_floor", "mask_size"}
GONE |= {"clip_to_sign", "ages_by_batch"}


@pytest.fixture(params=sorted(path.stem for path in LOGS.glob("*.json")))
def log_dir(request, tmp_path):
    return unpack(request.param, tmp_path / request.param)


def test_status_shows_where_it_ended(log_dir):
    command = [sys.executable, "-m", "a3c_trainer", "status", log_dir, "--json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr
    status, (_, saved) = json.loads(done.stdout), read_checkpoint(log_dir)
    assert status["state"] == "finished"
    for count in ("steps", "updates", "episodes"):
        assert status[count] == saved[count]
    assert status["score"] == pytest.approx(np.mean(saved["scores"]))


def test_it_plays_as_it_did(log_dir):
    recorded = json.loads((LOGS / f"{log_dir.name}.json").read_text())
    policy = a3c_trainer.load(log_dir)
    assert policy.steps == read_checkpoint(log_dir)[1]["steps"]
    for game in recorded:
        assert play(policy, game["seed"], game["length"]) == game


def test_it_resumes_with_all_that_it_had(log_dir):
    config, episodes = read_config(log_dir), read_episodes(log_dir)
    arrays, state = read_checkpoint(log_dir)
    old_checkpoint = shutil.copy(newest_checkpoint(log_dir), log_dir.parent)
    # Ape-X learns again only when its replay has refilled.
    limit = state["steps"] + MORE_STEPS + (config["algo"] == "apex") * config.get("replay_start", 0)

    result = a3c_trainer.fit(config["env_id"], log_dir, mode="serial", max_steps=limit)

    assert result.state == "finished"
    new_config = read_config(log_dir)
    kept = {name: value for name, value in config.items() if name not in (*MAY_CHANGE, *GONE)}
    if config["flatten"] and config["colour"]:  # It recorded the size of a grey frame, by mistake.
        kept["spaces"] = kept["spaces"].replace("33600", "100800")
    assert {name: new_config.get(name, "missing") for name in kept} == kept
    assert new_config["max_steps"] == limit
    assert new_config["format_version"] == 5 and not new_config.keys() & GONE

    new_episodes = read_episodes(log_dir)
    assert new_episodes[: len(episodes)] == episodes
    assert all(episode["step"] >= state["steps"] for episode in new_episodes[len(episodes) :])
    assert result.episodes == len(new_episodes)

    new_arrays, new_state = read_checkpoint(log_dir)
    assert new_state["steps"] == result.steps >= limit
    assert new_state["updates"] > state["updates"]
    assert new_state["shapes"] == state["shapes"]
    for name, array in arrays.items():
        assert (new_arrays[name].shape, new_arrays[name].dtype) == (array.shape, array.dtype), name
    # It has learned on from these weights, and not from fresh ones, which would be 1.4 away.
    moved = np.linalg.norm(new_arrays["weights"] - arrays["weights"])
    assert 0 < moved < 0.8 * np.linalg.norm(arrays["weights"])
    assert not any("left out" in warning for warning in result.warnings)

    # Under the config.json of today, the old weights still play as they did.
    policy = a3c_trainer.load(log_dir, old_checkpoint)
    for game in json.loads((LOGS / f"{log_dir.name}.json").read_text()):
        assert play(policy, game["seed"], game["length"]) == game


def test_an_algorithm_that_was_written_for_a_release_trains_anew(tmp_path):
    options = {"algo": "tests.release.tasks:Replaying", "env_kwargs": {"sees": "mixed"}}
    a3c_trainer.fit("tests.release.tasks:Noise", tmp_path, mode="serial", max_steps=2500, **options)
    assert a3c_trainer.evaluate(tmp_path, greedy=True).mean > -9  # At random, it is -12.
