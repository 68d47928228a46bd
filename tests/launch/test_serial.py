"""Serial mode has no supervisor, and must still never hang silently."""

import json
import signal
import threading

import faulty
import pytest

import a3c_trainer
from a3c_trainer import RunError
from a3c_trainer.launch import lifecycle, serial
from a3c_trainer.logdir import checkpoint
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.ps.router import Router
from a3c_trainer.supervisor import status
from a3c_trainer.system.watchdog import Stuck, Watchdog
from tests.support.harness import PATIENCE, wait_for


@pytest.fixture
def fit(run, monkeypatch):
    """`then` is called on another thread once training is under way."""
    monkeypatch.setattr(serial, "END_SECONDS", 2)

    def fit(then=lambda: None, **options):
        def meddle():
            wait_for(lambda: run.status().state == "running")
            then()

        monkeypatch.setattr(faulty, "NAME", "w-0")
        threading.Thread(target=meddle, daemon=True).start()
        kwargs = {"control": str(run.control), "pause": 0.01}
        options = {"env_kwargs": kwargs, "total_envs": 2, "rollout_length": 4, **options}
        return a3c_trainer.fit("faulty:Faulty-v0", run.dir, mode="serial", **options)

    return fit


def test_a_step_that_blocks_fails_the_run_after_a_save(run, fit):
    with pytest.raises(RunError, match=r"hung: .* in _commit\(\), at .*faulty.py.*--hang-timeout"):
        fit(lambda: run.order("w-0", "sleep"), hang_timeout=3)
    assert run.status().state == "failed" and run.saved().state["steps"] == run.status().steps


def test_a_server_that_cannot_be_heard_fails_the_run(run, fit, monkeypatch):
    with pytest.raises(RunError, match="hung"):
        fit(lambda: monkeypatch.setattr(Router, "send", lambda *_: None), hang_timeout=3)
    assert run.status().state == "failed"


def test_stop_ends_a_run_whose_step_and_close_both_block(run, fit):
    def block_and_stop():
        run.order("w-0", "sleep", "close")
        order = run.order("w-0", "sleep")
        wait_for(lambda: not order.exists())
        lifecycle.stop(RunDir(run.dir))

    result = fit(block_and_stop)
    assert result.state == "stopped" and run.saved().state["steps"] == result.steps
    assert "did not end" in result.warnings[0] and "did not close" in result.warnings[1]


def test_an_error_in_close_neither_fails_a_run_nor_hides_the_first_error(run, fit):
    run.order("w-0", "raise", "close", "always")
    result = fit(max_steps=50)
    assert result.state == "finished" and "raised in close()" in result.warnings[0]
    with pytest.raises(SystemExit):
        fit(lambda: run.order("w-0", "system_exit"), max_steps=10**6)


def test_a_run_that_cannot_be_interrupted_is_saved_and_ended_without_its_thread(run, fit):
    release = threading.Event()
    blocked = threading.Thread(target=fit, kwargs={"hang_timeout": 3}, daemon=True)
    blocked.start()
    wait_for(lambda: run.status().state == "running")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(faulty.Faulty, "_misbehave", lambda *_: release.wait() and None)
        wait_for(lambda: run.status().state == "failed")
        assert "hung" in run.status().reason
        wait_for(lambda: not RunDir(run.dir).is_locked("run"))
        release.set()
    blocked.join(PATIENCE)
    assert checkpoint.load_named(RunDir(run.dir), "latest").state["steps"] == run.status().steps


def test_a_crash_stays_the_cause_when_close_then_cannot_be_interrupted(run, fit, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(faulty.Faulty, "close", lambda _: run.dir.exists() and release.wait())

    def crash():
        with pytest.raises(RuntimeError):
            fit(lambda: run.order("w-0", "raise"))

    (blocked := threading.Thread(target=crash, daemon=True)).start()
    wait_for(lambda: (run.dir / "status.json").exists() and run.status().has_ended)
    release.set()
    blocked.join(PATIENCE)
    assert run.status().state == "failed" and "the environment broke" in run.status().reason


def test_an_error_that_the_caller_is_handling_is_not_the_runs(run, fit):
    try:
        raise KeyError("the caller's")
    except KeyError:
        assert fit(max_steps=20).state == "finished"


def test_a_debugger_is_no_hang(tmp_path):
    looks = threading.Event()
    threading.Timer(1.5, looks.set).start()
    with Watchdog(0.1, pytest.fail) as watchdog:
        eval(compile("looks.wait()", "/lib/bdb.py", "eval"))
        watchdog.tick()
        with pytest.raises(Stuck, match="in wait"):
            threading.Event().wait()
        watchdog.tick()
    assert signal.getsignal(signal.SIGUSR2) == signal.SIG_DFL


def test_an_atari_run_ends_quietly_whatever_keras_json_says(run):
    (run.home / ".keras").mkdir()
    odd = {"image_data_format": "channels_first", "floatx": "float64", "backend": "torch"}
    (run.home / ".keras" / "keras.json").write_text(json.dumps(odd))
    done = run.train_py("-l", run.dir, "-m", "serial", "--max-steps", 64, "--total-envs", 1)
    assert (done.returncode, done.stderr) == (0, "") and status.current(RunDir(run.dir)).updates


@pytest.mark.slow
def test_max_seconds_ends_even_a_hang_that_holds_the_gil(run):
    (run.home / "faulty.py").write_text(
        (run.home / "faulty.py").read_text().replace('else "probe"', 'else "w-0"')
    )
    run.start("--max-seconds", 30, "--hang-timeout", 5, mode="serial")
    run.order("w-0", "hold_gil")
    assert run.child.wait(PATIENCE) == 1 and "in _commit" in run.output()
    assert run.status().state == "failed"
