"""Faults, provoked in real runs. docs/faults.md says what the product promises for each."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.harness import PATIENCE, ROOT, is_alive, wait_for


def test_each_kind_of_death_is_explained_and_survived(run):
    run.start(workers=2)
    run.order("w-1", "subprocesses")
    [spawned] = wait_for(lambda: run.records("spawned"))
    run.wait_for_updates("w-1")
    run.signal("w-1")
    assert "SIGKILL" in run.wait_for_restart("w-1", 1)
    assert not any(map(is_alive, spawned["pids"]))

    run.order("w-1", "raise")
    assert "RuntimeError: the environment broke" in run.wait_for_restart("w-1", 2)
    assert "in _commit" in run.a3c("status").stdout
    run.order("w-1", "segfault")
    assert "SIGSEGV" in run.wait_for_restart("w-1", 3)
    assert "string_at" in run.process("w-1").last_death["traceback"]
    run.order("w-1", "exit")
    assert "exited with code 0" in run.wait_for_restart("w-1", 4)
    run.keeper("w-1").kill()
    assert "keeper" in run.wait_for_restart("w-1", 5)  # More deaths than a crash loop is allowed.

    assert run.process("w-0").restarts == 0
    seeds = [record["seed"] for record in run.records("seeded")]
    seeds += [draw for record in run.records("acted") for draw in record["draws"]]
    assert len(set(seeds)) == len(seeds)
    run.stop()
    assert run.output("supervisor").count("w-1 died") == run.output().count("w-1 died") == 5
    assert "string_at" in run.output("supervisor")
    assert not list(run.home.glob("core*"))


def test_hangs_are_dumped_and_replaced(run):
    run.start("--hang-timeout", 4)
    for restarts, fault in enumerate(["sleep", "hold_gil", None], start=1):
        if fault:
            run.order("w-0", fault)
        else:
            run.signal("w-0", signal.SIGSTOP)
        assert "hung" in run.wait_for_restart("w-0", restarts)
        stacks = run.process("w-0").last_death["traceback"]
        assert "in work\n" in stacks and "in run\n" in stacks  # The main thread, and the runner.
        assert not fault or "in _commit" in stacks
    assert run.process("ps").restarts == 0
    run.stop()


def test_the_server_comes_back_and_no_worker_is_blamed(run):
    run.start("--hang-timeout", 4, "--checkpoint-every", 2)
    wait_for(lambda: len(run.checkpoints()) >= 2)
    for restarts, signum in enumerate([signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM], start=1):
        saved = run.saved().state
        run.signal("ps", signum)
        cause = run.wait_for_restart("ps", restarts)
        assert ("hung" if signum == signal.SIGSTOP else signum.name) in cause
        assert run.status().updates >= saved["updates"]

    run.signal("ps", signal.SIGINT)
    run.wait_for_state("ps", "stopped")
    torn = run.checkpoints()[0]
    torn.write_bytes(torn.read_bytes()[:-1])
    assert run.a3c("restart", "ps").returncode == 0
    run.wait_for_restart("ps", 4)
    assert torn.with_suffix(".safetensors.damaged").exists()
    assert "is damaged" in run.a3c("status").stdout
    assert run.process("w-0").restarts == 0
    run.stop()

    for path in run.checkpoints():
        path.write_bytes(b"")
    done = run.train()
    assert done.returncode == 1 and "no valid checkpoint" in done.stderr


@pytest.mark.slow
def test_a_live_run_is_evaluated_from_elsewhere_and_when_suspended_blames_nobody(run):
    run.start("--hang-timeout", 4, size=7)
    wait_for(run.checkpoints)
    done = run.a3c("evaluate", "--episodes", 3)  # It must recall the module and the size.
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == 6 and "95% confidence interval" in done.stdout

    supervisor = psutil.Process(run.child.pid)
    everyone = [supervisor, *supervisor.children(recursive=True)]
    for process in everyone:
        process.suspend()
    time.sleep(6)  # The fault itself: a gap longer than the timeout.
    supervisor.resume()
    run.status()
    for process in everyone:
        process.resume()
    run.wait_for_updates()
    assert [process.restarts for process in run.status().processes] == [0, 0]
    run.stop()


def test_non_finite_numbers_are_dropped_and_end_the_run_if_they_persist(run):
    run.start("--checkpoint-every", 0.5)
    for fault in ("nan_observation", "nan_reward", "inf_reward", "1e38_reward"):
        order = run.order("w-0", fault)
        wait_for(lambda order=order: not order.exists())
        run.wait_for_updates()
    wait_for(lambda: any("w-0" in text and "NaN" in text for text in run.status().warnings))
    assert run.process("w-0").restarts == 0
    run.order("w-0", "nan_reward", when="always")
    assert run.child.wait(PATIENCE) == 1
    assert "a reward of nan" in run.status().reason
    assert max(episode["return"] for episode in run.episodes()) < 40
    run.assert_sound()
    run.assert_nothing_left()


def test_a_crash_loop_ends_the_run_with_its_cause(run):
    run.start()
    run.order("all", "raise", when="always")
    assert run.child.wait(PATIENCE * 2) == 1
    now = json.loads(run.a3c("status", "--json").stdout)
    assert now["state"] == "failed" and "the environment broke" in now["reason"]
    assert now["processes"][1]["restarts"] == 4
    assert run.saved().state["steps"] == now["steps"]
    run.assert_nothing_left()


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_ends_even_with_a_hung_worker(run, signum):
    run.start()
    order = run.order("w-0", "hold_gil")
    wait_for(lambda: not order.exists())
    # Ctrl-C reaches the terminal's process group. A cluster's time limit reaches every process.
    for process in run.processes() if signum == signal.SIGTERM else [run.child]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(signum)
    assert run.child.wait(PATIENCE) == 130
    assert run.status().state == "stopped"
    assert run.saved().state["steps"] == run.status().steps >= run.episodes()[-1]["step"]
    run.assert_nothing_left()


@pytest.mark.slow
def test_a_killed_supervisor_or_a_killed_everything_leaves_a_run_that_resumes(run):
    run.start(workers=2)
    run.signal("w-1", signal.SIGSTOP)
    run.child.kill()
    run.assert_nothing_left()
    assert "supervisor was killed" in run.status().reason
    steps = run.saved().state["steps"]
    assert steps >= run.episodes()[-1]["step"]

    run.start()
    assert run.status().steps > steps and len(run.status().processes) == 2
    everyone = run.processes()
    for signum in (signal.SIGSTOP, signal.SIGKILL):
        for process in everyone:
            process.send_signal(signum)
    wait_for(lambda: not run.processes())

    # The recorded pids now belong to somebody else.
    decoy = subprocess.Popen(["sleep", "1000"])
    try:
        record = json.loads((run.dir / "status.json").read_text())
        for identity in (record["supervisor"], *record["identities"]):
            identity[0] = decoy.pid
        (run.dir / "status.json").write_text(json.dumps(record))
        assert run.a3c("stop").returncode == 0
        run.start()
        run.stop()
        assert decoy.poll() is None
    finally:
        decoy.kill()


def test_scaling_up_and_down(run):
    run.start()
    assert run.a3c("scale", 2).returncode == 0
    run.wait_for_updates("w-1")
    removed = run.pid("w-1")
    assert run.a3c("scale", 1).returncode == 0
    wait_for(lambda: not is_alive(removed))
    assert [process.name for process in run.status().processes] == ["ps", "w-0"]
    assert any(record["name"] == "w-1" for record in run.records("closed"))
    for number, cause in [(0, "from 1"), (1024, "memory")]:
        assert cause in run.a3c("scale", number).stderr
    assert run.a3c("scale", 2).returncode == 0
    run.wait_for_restart("w-1", 1)
    seeds = [record["seed"] for record in run.records("seeded")]
    assert len(set(seeds)) == len(seeds)

    # Its keeper is frozen, so the restart is still waiting when the worker is removed.
    run.keeper("w-1").suspend()
    command = [sys.executable, "-m", "a3c_trainer", "restart", run.dir, "w-1"]
    restart = run.spawn(command, cwd=ROOT)
    wait_for(lambda: "restarting w-1" in run.output("supervisor"))
    assert run.a3c("scale", 1).returncode == 0
    assert restart.wait(PATIENCE) == 1 and "removed by `a3c scale`" in run.output()
    run.stop()
    assert "no run is live" in run.a3c("scale", 3).stderr


def test_a_failing_disk_keeps_the_last_good_save_and_says_so(run):
    run.start("--checkpoint-every", 0.2)
    wait_for(lambda: run.checkpoints() and list(run.dir.glob("events/*")))
    server = psutil.Process(run.pid("ps"))
    server.rlimit(psutil.RLIMIT_FSIZE, (1000, psutil.RLIM_INFINITY))
    wait_for(lambda: any("cannot save" in text for text in run.status().warnings))
    good = run.checkpoints()
    run.wait_for_updates()
    server.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
    wait_for(lambda: run.checkpoints() != good)

    server.rlimit(psutil.RLIMIT_FSIZE, (1000, psutil.RLIM_INFINITY))
    done = run.a3c("stop")
    assert done.returncode == 1 and "no final checkpoint" in done.stderr
    assert run.child.wait(PATIENCE) == 1
    run.assert_sound()
    run.assert_nothing_left()


def test_a_blocked_stdout_stops_nothing_and_a_deleted_directory_is_reported(run):
    reader, writer = os.pipe()
    run.child = run.spawn(run.command(), stdout=writer)
    run.wait_until_all_run()
    filler = subprocess.Popen(["yes"], stdout=writer, env=run.env)
    run.signal("ps")
    run.wait_for_restart("ps", 1)
    os.close(reader)  # And now it is closed, as after `| head -1`.
    filler.wait(PATIENCE)
    run.signal("ps")
    run.wait_for_restart("ps", 2)

    wait_for(lambda: shutil.rmtree(run.dir, ignore_errors=True) or not run.dir.exists())
    assert run.child.wait(PATIENCE) == 1
    assert "was deleted" in run.output()
    run.assert_nothing_left()
