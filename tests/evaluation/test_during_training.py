"""`--evaluate-every`, `on_progress`, and the numbers in an episode's last info."""

import json
import shutil
from types import SimpleNamespace

import pytest

import a3c_trainer
from a3c_trainer.commands import results
from a3c_trainer.evaluation import curves
from a3c_trainer.logdir import checkpoint
from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.ps import evaluations
from a3c_trainer.ps.client import Client
from a3c_trainer.ps.messages import Examine, Played
from a3c_trainer.rl.trajectory import Episode
from tests.support.harness import ROOT, scalars_in, wait_for
from tests.support.rig import ONES, Rig, push_with, rollout

PICKY = "masked:Picky-v0"


def lines_of(path):
    return list(map(json.loads, path.read_text().splitlines()))


@pytest.fixture
def rig(run):
    rig = Rig(run.home, str(run.temp))
    yield rig
    rig.stop()
    for socket in rig.sockets:
        socket.close()


def test_the_best_is_the_best_in_evaluation_over_all_resumes_and_the_last_is_awaited(rig):
    for scores, limit in (([5, 1], 20), ([3], 25)):
        rig.start(evaluate_every=10, max_steps=limit)
        worker, evaluator = rig.client(), Client(rig.launch.server_address, "this run", "eval")
        rig.sockets.append(evaluator)
        for score in scores:
            worker.pull()
            push_with(worker, ONES, rollout(*[-score] * 20))  # Training says the opposite.
            while not (due := evaluator.examine(None)):
                pass
            assert evaluator.examine(None)[0] == due[0]  # As after its restart.
            evaluator._send(Examine(Played(due[0], [score - 1, score + 1], {})), None)
        rig._thread.join()
    lines = lines_of(rig.run.evaluations)
    assert [(e["step"], e["mean"]) for e in lines] == [(10, 5), (20, 1), (30, 3)]
    best = checkpoint.load(rig.run.best).state
    assert (best["steps"], best["evaluation"]) == (10, 5)
    assert scalars_in(rig.run.path)["eval/mean_return"] == [5, 1, 3]


@pytest.mark.parametrize("makes_progress", [True, False])
def test_the_last_evaluation_is_awaited_while_it_makes_progress(rig, monkeypatch, makes_progress):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(evaluations, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(Launch, "elapsed", lambda _: clock.now)
    rig.start(evaluate_every=10, max_steps=10)
    worker, evaluator = rig.client(), Client(rig.launch.server_address, "this run", "eval")
    rig.sockets.append(evaluator)
    push_with(worker, ONES, rollout())
    wait_for(lambda: evaluator.examine(None))
    if makes_progress:
        for clock.now in range(100, 1000, 100):
            evaluator.say_still_playing()
            evaluator.peek()
        evaluator._send(Examine(Played(10, [1], {})), None)
    else:
        clock.now = 1000
    rig._thread.join()
    assert rig.run.evaluations.exists() == makes_progress
    assert ["it has stalled" in notice for notice in rig.notices] == [True] * (not makes_progress)


def test_a_peak_before_the_first_evaluation_is_evaluated_too(rig):
    rig.start(evaluate_every=30)
    worker, evaluator = rig.client(), Client(rig.launch.server_address, "this run", "eval")
    rig.sockets.append(evaluator)
    for score in (9, 1, 1):
        push_with(worker, ONES, rollout(*[score] * 40))
        worker.pull()
    assert evaluator.examine(None)[0] == 10
    assert evaluator.examine(Played(10, [9], {}))[0] == 30
    evaluator.examine(Played(30, [1], {}))
    rig.stop()
    assert checkpoint.load(rig.run.best).state["steps"] == 10


def test_keys_of_info_past_the_limit_are_left_out_with_a_warning(rig):
    rig.start()
    worker = rig.client()
    episodes = [Episode(0, 1, 1, {"won": True, f"key {n}": n}) for n in range(40)]
    push_with(worker, ONES, rollout()._replace(episodes=episodes))
    worker.pull()
    rig.stop()
    logged = [episode["info"] for episode in lines_of(rig.run.episodes)]
    assert (
        logged[30:32] == [{"won": True, "key 30": 30}, {"won": True}] and logged[0]["won"] is True
    )
    assert sum(tag.startswith("info/") for tag in scalars_in(rig.run.path)) == 32
    assert "only 32 keys of info" in rig.notices[0]


def test_evaluating_in_serial_mode_changes_no_weight_and_is_plotted(tmp_path):
    weights, options = [], {"mode": "serial", "max_steps": 1500, "evaluate_episodes": 3}
    for every in (None, 800):
        a3c_trainer.fit(PICKY, tmp_path / str(every), evaluate_every=every, **options)
        weights.append(checkpoint.load_named(run := RunDir(tmp_path / str(every)), "latest"))
    assert (weights[0].arrays["weights"] == weights[1].arrays["weights"]).all()
    first, last = lines_of(run.evaluations)
    assert 800 <= first["step"] < 1500 <= last["step"] == weights[1].state["steps"]
    assert last["returns"] == a3c_trainer.evaluate(run.path, 3, seed=last["step"]).returns
    assert curves.read(run, "", "step", 20, "evaluation").score[-1] == pytest.approx(last["mean"])
    assert set(curves.read(run, "", "step", 1, "is_success").score) == {0, 1}
    assert results.plot([str(run), "-y", "is_success", "-o", str(tmp_path / "a.svg")]) == 0


def test_a_callback_follows_a_run_with_an_evaluator_and_ends_it(run, monkeypatch):
    shutil.copy(ROOT / "tests" / "support" / "masked.py", run.home)
    monkeypatch.setenv("TEST_MARK", run.mark)
    seen = []

    def on_progress(status):
        seen.append(status)
        return not (run.dir / "evaluations.jsonl").exists()

    options = {"num_workers": 1, "evaluate_every": 1000, "on_progress": on_progress}
    result = a3c_trainer.fit(PICKY, run.dir, **options)
    assert (result.state, result.reason) == ("stopped", "stopped by on_progress")
    assert run.saved().state["steps"] == result.steps >= seen[-1].steps >= 1000
    assert vars(seen[-1]).keys() == run.status().public().keys()
    assert [process["name"] for process in seen[-1].processes] == ["ps", "w-0", "eval"]


def test_a_callback_that_raises_leaves_a_saved_run(tmp_path):
    def on_progress(status):
        if status.steps:
            raise LookupError("mine")

    with pytest.raises(LookupError, match="mine"):
        a3c_trainer.fit(PICKY, tmp_path, mode="serial", on_progress=on_progress)
    assert a3c_trainer.load(tmp_path).steps > 0
