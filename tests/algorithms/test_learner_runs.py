"""Whole runs of the algorithms that have a learner."""

import signal

import pytest
import tensorflow as tf

import a3c_trainer
from tests.multihost.test_join import join_command
from tests.support.harness import wait_for


def test_the_run_outlasts_its_learner_its_server_and_a_worker_and_keeps_its_ratio(run):
    flags = ["--algo", "apex", "--replay-start", 500, "--reuse", 2, "--batch-size", 256]
    run.start(*flags, pause=0)
    run.signal("learner", signal.SIGINT)
    run.wait_for_state("learner", "stopped")
    waiting = run.status()
    # The first 500 steps earned nothing, and a few rollouts of 512 wait for the learner.
    assert waiting.steps - 4000 < waiting.updates * 256 / 2 < waiting.steps * 1.1 + 1000

    assert run.a3c("restart", "learner").returncode == 0
    run.wait_for_restart("learner", 1)
    assert run.status().updates > waiting.updates
    run.signal("ps")
    run.wait_for_restart("ps", 1)
    run.signal("w-0")
    assert "SIGKILL" in run.wait_for_restart("w-0", 1)
    assert run.process("learner").restarts == 1
    run.stop()


@pytest.mark.slow
def test_impala_scales_and_takes_joined_workers(run):
    run.start("--algo", "impala", "--lstm", "--listen", "127.0.0.1:0")
    guest = run.spawn(join_command(run))
    assert run.a3c("scale", 2).returncode == 0
    for name in ("w-1", "w-2000"):
        run.wait_for_updates(name)
    run.signal("learner")
    run.wait_for_restart("learner", 1)
    wait_for(lambda: (run.status().score or 0) > 15)
    run.stop()
    assert guest.wait(60) == 0


@pytest.mark.parametrize("algo", ["impala", "apex"])
def test_it_learns_and_its_policy_plays_and_exports(tmp_path, algo):
    options = {"algo": algo, "mode": "serial", "target_score": 100, "max_steps": 80_000}
    run = a3c_trainer.fit("CartPole-v1", tmp_path / "log", **options)
    policy = a3c_trainer.load(run.log_dir)
    assert run.score >= 100 and a3c_trainer.evaluate(policy, 5).mean > 50
    policy.export(tmp_path / "model")
    model, (seen, _) = tf.saved_model.load(tmp_path / "model"), policy.make_env().reset(seed=0)
    assert model.greedy(seen, model.initial_state())["action"] == policy.act(seen, greedy=True)
    assert model.sample(seen, model.initial_state())["action"] in (0, 1)


@pytest.mark.parametrize(
    ("env_id", "options", "cause"),
    [
        ("Pendulum-v1", {"algo": "apex"}, "continuous"),
        ("CartPole-v1", {"algo": "apex", "lstm": True}, "no --lstm"),
        ("CartPole-v1", {"algo": "impala", "preset": "classic"}, "plain A3C"),
    ],
)
def test_what_an_algorithm_cannot_do_is_refused(tmp_path, env_id, options, cause):
    with pytest.raises(a3c_trainer.UsageError, match=cause):
        a3c_trainer.fit(env_id, tmp_path / "log", mode="serial", **options)
    assert not (tmp_path / "log").exists()
