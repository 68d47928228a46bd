"""Whole runs on remotes."""

import contextlib
import json
import os
import shutil
import signal
import stat
import sys

import psutil
import pytest

from tests.support.harness import ROOT, wait_for
from tests.support.remotes import DOTS, free_port, serve

TAGS = {
    *(
        f"{lag}_{end}"
        for lag in ("action_lag", "observation_lag", "clock_skew")
        for end in ("lb", "ub")
    ),
    *(f"vnc_updates_{name}" for name in ("n", "n_ps", "bytes", "pixels", "rectangles")),
    *("reaction_time", "dropped_steps", "reward_count", "fps", "fps_within_episode"),
}


def command(run, *flags):
    shutil.copy(ROOT / "tests" / "support" / "arcade.py", run.home)
    common = ["-l", run.dir, "--no-tensorboard", "-e", DOTS, "--env-kwargs", '{"fps": 40}']
    return [sys.executable, ROOT / "train.py", *common, *flags]


def remote_of(run, name, state="running"):
    return wait_for(
        lambda: (remote := run.process(name).remote) and remote["state"] == state and remote
    )


def test_a_run_starts_its_own_remote_and_replaces_it(run):
    done = run.call(command(run, "-w", 1))
    first = remote_of(run, "w-0")
    assert f"VNC viewer:   {first['viewer']} (w-0)" in done.stdout, done.stderr
    wait_for(lambda: " ms " in run.pane("status"))

    os.kill(first["pid"], signal.SIGKILL)
    wait_for(lambda: remote_of(run, "w-0")["pid"] != first["pid"])
    run.wait_for_updates("w-0")
    worker = run.process("w-0")
    assert f"{first['address']}: its server died: killed by SIGKILL" in worker.last_error
    assert worker.restarts == 0 and worker.last_error in run.output("supervisor")

    # With no server to learn from, the worker plays on, and its steps and episodes all count.
    run.signal("ps", signal.SIGSTOP)
    seen = set()  # It reports a new rate every two seconds of play.
    wait_for(lambda: seen.add(remote_of(run, "w-0")["steps_per_second"]) or len(seen) > 3)
    run.signal("ps", signal.SIGCONT)
    wait_for(lambda: run.process("w-0").dropped_steps)

    run.stop()
    assert {episode["return"] for episode in run.episodes()} == {210}  # None was cut or mixed.
    assert {f"diagnostics/{tag}" for tag in TAGS} <= set(run.events().Tags()["scalars"])


@pytest.mark.slow
def test_bad_remotes_are_named_the_run_goes_on_and_no_password_shows(run):
    server, good = serve(run, password="hunter2")
    _, locked = serve(run, password="other")
    remotes = f"{good},{locked}?password=hunter2".replace(",vnc://", ",")
    run.child = run.spawn(command(run, "-m", "child", "--remotes", remotes))
    run.wait_for_state("w-1", "failed")
    assert (
        run.process("w-1").last_error == f"the remote {locked}: its VNC server refused the password"
    )
    run.wait_for_updates("w-0")
    assert "needs a remote" in run.a3c("scale", 3).stderr

    server.kill()
    assert str(good) in remote_of(run, "w-0", "down")["last_error"]
    assert "down" in run.a3c("status").stdout
    server, _ = serve(run, password="hunter2", ports=good[1:])
    remote_of(run, "w-0")
    run.wait_for_updates("w-0")

    for process in run.processes():
        with contextlib.suppress(psutil.Error):
            assert "hunter2" not in " ".join(process.cmdline())
    assert run.a3c("stop").returncode == 0 and run.child.wait(60) == 0
    [secret] = [p for p in run.dir.rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600 and "hunter2" not in run.output()
    again = run.call([run.dir / "cmd.sh", "--max-steps", run.status().steps + 1, "-w", 1])
    assert again.returncode == 0, again.stderr


@pytest.mark.slow
def test_a_launch_with_no_working_remote_fails_with_the_cause(run):
    remote = f"vnc://127.0.0.1:{free_port()}+{free_port()}"
    done = run.call(command(run, "-r", remote, "--hang-timeout", 5))
    assert done.returncode == 1 and remote in done.stderr and "Connection refused" in done.stderr
    run.assert_nothing_left()


@pytest.mark.slow
def test_a_run_in_lock_step_trains_serially_and_is_evaluated(run):
    flags = ["-e", "arcade:gym-core.DotsSync-v0", "-m", "serial", "--max-steps", 100]
    assert run.call(command(run, *flags)).returncode == 0
    result = json.loads(run.a3c("evaluate", "--episodes", 2, "--json").stdout)
    assert result["returns"] == [210] * 2
    assert not result["info"]  # The connection's diagnostics are no metrics of an episode.
    run.assert_nothing_left()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-e", "flashgames.NeonRace-v0"], "browser.Racer-v0"),
        (["-r", "vnc://localhost:5900?password=hunter2"], "HOST:VNC_PORT+REWARDER_PORT"),
        (["-r", "vnc://localhost:1+2", "-w", 2], "each of 2 workers needs a remote"),
        (["-m", "serial"], "does not wait"),
    ],
)
def test_a_launch_refuses(run, flags, cause):
    done = run.call(command(run, *flags))
    assert done.returncode == 2 and cause in done.stderr and "hunter2" not in done.stderr
    assert not run.dir.exists()
