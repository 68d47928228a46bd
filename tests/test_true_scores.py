"""Whole runs: the score, `best`, and a history that belongs to its task."""

import json

import pytest

import a3c_trainer
from a3c_trainer.logdir import checkpoint
from a3c_trainer.logdir.rundir import RunDir

STEADY = "scored:Steady"


def fit(env_id, log_dir, **settings):
    return a3c_trainer.fit(env_id, log_dir, mode="serial", **settings)


def best_of(log_dir):
    return checkpoint.load(RunDir(log_dir).best).state


def test_a_lucky_start_meets_no_target(tmp_path):
    shown = []
    options = {"reuse": 1, "max_steps": 100_000, "on_progress": lambda now: shown.append(now.score)}
    run = fit("scored:Lottery", tmp_path, target_score=0.95, **options)
    assert "--max-steps" in run.reason and best_of(tmp_path)["updates"] > 0
    assert all(abs(score - 0.7) < 0.15 for score in [run.score, *filter(None, shown)])
    [warning] = run.warnings
    assert "no better than it began" in warning


def test_a_task_that_is_mastered_until_episodes_never_end_meets_its_target(tmp_path):
    run = fit("toys:Stay-v0", tmp_path, target_score=8, total_envs=4, max_steps=100_000)
    assert "--target-score" in run.reason and not run.warnings


@pytest.mark.parametrize(
    ("change", "score"), [({"env_kwargs": {"pay": -1}}, -4), ({"wrapper": "scored:Doubled"}, 8)]
)
def test_another_task_is_scored_afresh_and_the_old_best_is_kept(tmp_path, change, score):
    first = fit(STEADY, tmp_path, target_score=4, max_steps=5000)
    assert "--target-score" in first.reason
    old_best = RunDir(tmp_path).best.read_bytes()
    assert fit(STEADY, tmp_path).steps == first.steps

    second = fit(STEADY, tmp_path, **change)
    assert second.steps > first.steps and second.score == best_of(tmp_path)["score"] == score
    assert (tmp_path / "checkpoints" / "best-of-task-0.safetensors").read_bytes() == old_best
    for name, expected in (("best-of-task-0", 4), ("best", score)):
        assert a3c_trainer.evaluate(a3c_trainer.load(tmp_path, name), 1).mean == expected


@pytest.mark.parametrize("change", [{"env_kwargs": {"pay": -0.5}}, {"clip_rewards": True}])
def test_a_replay_with_other_rewards_is_set_aside(tmp_path, change):
    options = {"algo": "sac", "replay_start": 10**5, "replay_steps": 1000 * 1000}
    fit(STEADY, tmp_path, env_kwargs={"pay": 3}, max_steps=200, **options)
    old = {path.name: path.read_bytes() for path in tmp_path.glob("replay/*")}
    fit(STEADY, tmp_path, max_steps=400, **change)
    assert old == {path.name: path.read_bytes() for path in tmp_path.glob("replay-of-task-0/*")}
    pieces = [checkpoint.load(path).arrays for path in tmp_path.glob("replay/*")]
    assert old and pieces and all(abs(piece["rewards"]).max() <= 1 for piece in pieces)


def test_a_ruined_policy_takes_the_place_of_best_neither_in_evaluation_nor_after_it(tmp_path):
    good = fit("mistakes:Cues-v0", tmp_path, max_steps=6000)
    steps = best_of(tmp_path)["steps"]
    ruin = {"learning_rate": 0.02, "entropy_weight": 100}
    fit("mistakes:Cues-v0", tmp_path, evaluate_every=3000, max_steps=12_000, **ruin)
    evaluations = list(map(json.loads, (tmp_path / "evaluations.jsonl").read_text().splitlines()))
    assert evaluations[0]["step"] == steps and evaluations[-1]["mean"] < good.score - 3
    assert best_of(tmp_path)["steps"] == steps
    fit("mistakes:Cues-v0", tmp_path, evaluate_every=None, max_steps=14_000)
    assert best_of(tmp_path)["steps"] == steps


def test_a_damaged_best_is_set_aside_and_reported(tmp_path):
    fit(STEADY, tmp_path, max_steps=500)
    (best := RunDir(tmp_path).best).write_bytes(damaged := best.read_bytes()[:-9])
    [warning] = fit(STEADY, tmp_path, max_steps=1000).warnings
    assert "best.safetensors is damaged" in warning and best_of(tmp_path)["steps"] > 512
    assert best.with_name("best.safetensors.damaged").read_bytes() == damaged


def test_every_damaged_piece_of_a_replay_is_reported(tmp_path):
    options = {"algo": "sac", "reuse": 1, "replay_start": 10**5, "replay_steps": 3200}
    fit(STEADY, tmp_path, max_steps=600, **options)
    pieces = sorted(tmp_path.glob("replay/*"))[:2]
    for piece in pieces:
        piece.write_bytes(b"torn")
    warnings = " ".join(fit(STEADY, tmp_path, max_steps=2000, replay_start=1).warnings)
    assert len(pieces) == 2 and all(piece.name in warnings for piece in pieces)


@pytest.mark.parametrize(
    ("env_id", "kwargs", "length", "is_cut"),
    [("scored:long_limit", {}, 27_010, False), (STEADY, {"length": None}, 27_000, True)],
)
def test_an_evaluation_keeps_the_environments_limit_and_records_a_cut(
    tmp_path, env_id, kwargs, length, is_cut
):
    fit(env_id, tmp_path, env_kwargs=kwargs, max_steps=1, evaluate_every=9, evaluate_episodes=1)
    record = json.loads((tmp_path / "evaluations.jsonl").read_text())
    assert (record["returns"], record["cut"]) == ([length], [is_cut])
