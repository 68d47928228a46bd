"""`a3c set`, and the same from `on_progress`."""

import json
import shutil

import pytest

import a3c_trainer
from a3c_trainer.logdir import checkpoint
from tests.support.harness import ROOT, scalars_in, wait_for


def changes_in(log_dir):
    lines = map(json.loads, (log_dir / "changes.jsonl").read_text().splitlines())
    return [(line["setting"], line["new"]) for line in lines]


def test_a_change_reaches_every_process_and_outlasts_restarts_and_the_first_command(run):
    shutil.copy(ROOT / "tests/support/aimed.py", run.home)
    flags = "-e aimed:Level --algo apex --replay-start 50 --reuse 1 --halving-updates none"
    command = run.command(*flags.split(), "--learning-rate=0.001", "--max-steps", 10**9)
    command += ["--env-kwargs", '{"level": 5, "size": 2}', "--rollout-length=200"]
    run.child = run.spawn(command)
    wait_for(lambda: run.status().score == 5)
    for flags, words in {
        ("--gamma", "0.5"): "resume it with that flag",
        ("--lstm",): "takes a new run",
        ("--entropy-weight", "1"): "has no --entropy-weight",
        ("--learning-rate", "0.5", "--env-kwargs", '{"size": 3}'): "cannot become",
    }.items():
        refused = run.a3c("set", *flags)
        assert refused.returncode == 2 and words in refused.stderr
    assert not (run.dir / "changes.jsonl").exists()

    done = run.a3c("set", "--learning-rate", "2e-4", "--env-kwargs", '{"level": 2}')
    assert "scored afresh" in done.stdout, done.stderr
    wait_for(lambda: run.status().score == 2)
    assert not any(process.restarts for process in run.status().processes)
    assert run.a3c("restart", "ps").returncode == 0
    run.wait_for_updates()
    assert run.a3c("set", "--max-steps", "1").returncode == 0
    assert run.child.wait(60) == 0 and run.status().state == "finished"

    assert {episode["score"] for episode in run.episodes()} <= {None, 5, 2}  # Never a mixture.
    assert scalars_in(run.dir)["diagnostics/learning_rate"][-1] == pytest.approx(2e-4)
    bests = (run.dir / f"checkpoints/{name}.safetensors" for name in ("best-of-task-0", "best"))
    assert [checkpoint.load(path).state["score"] for path in bests] == [5, 2]
    assert "--learning-rate stays at 0.0002" in run.call(command).stdout
    assert changes_in(run.dir) == [
        ("env_kwargs", {"level": 2, "size": 2}),
        ("learning_rate", 2e-4),
        ("max_steps", 1),
    ]


class Weighed(a3c_trainer.A3C):
    """Its graph holds the entropy weight as a constant."""

    def loss(self, params, *batch):
        loss, outputs = super().loss(params, *batch)
        return loss, outputs | {"weight": self.settings.entropy_weight}


def test_on_progress_can_lead_a_serial_run_through_a_curriculum(tmp_path):
    def advance(status):
        assert "set" not in vars(status)
        if status.score in (1, 2):
            status.set(env_kwargs={"level": int(status.score) + 1}, entropy_weight=0.25)
        return status.score != 3

    options = {"mode": "serial", "algo": Weighed, "on_progress": advance, "reuse": 1}
    assert a3c_trainer.fit("aimed:Level", tmp_path, **options).score == 3
    assert scalars_in(tmp_path)["model/weight"][-1] == 0.25
    assert [new for _, new in changes_in(tmp_path)] == [{"level": 2}, 0.25, {"level": 3}]
    assert a3c_trainer.evaluate(tmp_path).mean == 3
