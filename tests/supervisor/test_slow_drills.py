"""The drills that take too long for every change. `pytest -m slow` runs them."""

import contextlib
import glob
import json
import os
import pty
import random
import shutil
import signal
import subprocess
import sys
import time
import urllib.request

import psutil
import pytest

from a3c_trainer.a3c import A3C
from a3c_trainer.algorithms.minibatches import MinibatchSampler
from a3c_trainer.logdir import checkpoint
from tests.support.harness import PATIENCE, wait_for
from tests.support.made import context_of

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


@contextlib.contextmanager
def injecting(run, pid, calls, what):
    """Have strace deliver a signal, an error or a delay at these system calls of a process."""
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    options = ["-f", "-o", os.devnull, "-e", f"trace={calls}", "-e", f"inject={calls}:{what}"]
    tracer = run.spawn(["strace", *options, "-p", pid])
    wait_for(lambda: "attached" in run.output() or tracer.poll() is not None)
    try:
        yield
    finally:
        tracer.terminate()
        tracer.wait()


def in_private_mounts(script):
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{script} && exec "$@"', "sh"]
    if subprocess.run([*prefix[:3], "true"], check=False).returncode:
        pytest.skip("needs mount namespaces")
    return prefix


def test_a_worker_killed_in_each_phase_and_at_random(run):
    run.start(wait=False)
    phases = [
        lambda: True,  # Importing.
        lambda: run.records("seeded"),  # Building the network, and the first copy.
        lambda: run.records("acted"),  # The first rollout, and compiling the gradient.
    ]
    for restarts, reached in enumerate(phases):
        wait_for(lambda n=restarts: run.process("w-0").restarts == n and run.process("w-0").pid)
        wait_for(reached)
        run.signal("w-0")
        (run.control / "record").unlink(missing_ok=True)
    delays = random.Random(0)
    for restarts in range(3, 6):
        run.wait_for_restart("w-0", restarts)
        time.sleep(delays.random())  # When the fault strikes.
        run.signal("w-0")
    run.wait_for_restart("w-0", 6)

    closed = run.order("w-0", "sleep", "close")
    worker, stopping = run.pid("w-0"), run.spawn([run.dir / "kill.sh"])
    wait_for(lambda: not closed.exists())
    with contextlib.suppress(ProcessLookupError):
        os.kill(worker, signal.SIGKILL)
    assert stopping.wait(PATIENCE) == 0
    run.stop()


def test_the_server_killed_before_its_first_save_and_in_mid_save(run):
    run.start("--checkpoint-every", 0.5, wait=False)
    run.signal("ps")
    run.wait_for_restart("ps", 1)
    for restarts, calls in enumerate(["fsync", "rename,renameat,renameat2"], start=2):
        wait_for(run.checkpoints)
        with injecting(run, run.pid("ps"), calls, "signal=KILL"):
            run.wait_for_restart("ps", restarts)
    run.signal("ps")
    wait_for(lambda: run.process("ps").restarts == 4 and run.process("ps").pid)
    run.signal("ps")  # While it restores.
    run.wait_for_restart("ps", 5)
    assert run.process("w-0").restarts == 0
    run.stop()


def test_a_hundred_kills_leak_nothing_and_tear_nothing(run):
    run.start("--checkpoint-every", 0.1)
    watchers = [psutil.Process(run.child.pid), psutil.Process(run.pid("ps")).parent()]
    watchers.append(psutil.Process(run.pid("w-0")))
    before = [(process.num_fds(), process.num_threads()) for process in watchers]
    delays, weights_at = random.Random(0), {}
    for restarts in range(1, 101):
        time.sleep(delays.random() / 5)  # When the fault strikes.
        run.signal("ps")
        run.wait_for_restart("ps", restarts)
        with contextlib.suppress(checkpoint.DamagedCheckpoint):  # Pruned under our hands.
            saved = run.saved()
            weights_at[saved.state["steps"]] = saved.state["updates"]
    assert not list(run.dir.glob("checkpoints/*.damaged"))
    # No update was applied twice: there are no more of them than gradients computed.
    settings = run.settings()
    own, steps = A3C.Settings.parse(settings.flat()), settings.learning.rollout_length
    gradients = MinibatchSampler(own, context_of(num_envs=settings.run.num_envs)).gradients
    per_step = gradients / (settings.run.num_envs * steps * 5 / 6)
    assert all(updates <= steps * per_step + 100 for steps, updates in weights_at.items())
    for process, (descriptors, threads) in zip(watchers, before, strict=True):
        assert process.num_fds() <= descriptors + 2 and process.num_threads() <= threads
    run.stop()


def test_a_short_freeze_is_forgiven_and_a_frozen_keeper_is_not(run):
    run.start("--hang-timeout", 8)
    worker = psutil.Process(run.pid("w-0"))
    worker.suspend()
    time.sleep(5)  # The fault itself.
    worker.resume()
    run.wait_for_updates()
    assert run.process("w-0").restarts == 0

    worker.suspend()
    wait_for(lambda: worker.status() == psutil.STATUS_STOPPED)
    with contextlib.suppress(psutil.NoSuchProcess):
        wait_for(lambda: worker.status() != psutil.STATUS_STOPPED)
        worker.resume()  # Just too late.
    assert "hung" in run.wait_for_restart("w-0", 1)
    run.keeper("w-0").suspend()
    assert "keeper was frozen" in run.wait_for_restart("w-0", 2)
    run.stop()


def test_hangs_in_reset_the_constructor_and_close(run):
    run.order("w-0", "sleep", "init")
    run.start("--hang-timeout", 3)
    assert "hung" in run.wait_for_restart("w-0", 1)
    assert "in __init__" in run.process("w-0").last_death["traceback"]
    run.order("w-0", "sleep", "reset")
    assert "hung" in run.wait_for_restart("w-0", 2)
    run.order("w-0", "sleep", "close")
    run.stop()
    assert run.records("closed")


def test_more_ways_to_die(run):
    run.start()
    deaths = {
        "abort": "SIGABRT",
        "system_exit": "SystemExit",
        "other_shape": "not (4,) (in the environment faulty:Faulty-v0)",
        "leak_descriptors": "Too many open files",
        "leak_memory": "MemoryError",
    }
    for restarts, (fault, cause) in enumerate(deaths.items(), start=1):
        worker = psutil.Process(run.pid("w-0"))
        worker.rlimit(psutil.RLIMIT_NOFILE, (200, 200))
        worker.rlimit(psutil.RLIMIT_AS, (worker.memory_info().vms + 2**29,) * 2)
        run.order("w-0", fault)
        assert cause in run.wait_for_restart("w-0", restarts)
    run.stop()


def test_a_hopeless_worker_and_one_that_wears_out_do_not_end_the_run(run):
    run.start("--envs-per-worker", 1, workers=2, pause=0.005)
    run.order("w-0", "every_300_steps", when="always")
    hopeless = run.order("w-1", "raise", when="always")
    run.wait_for_state("w-1", "failed")
    wait_for(lambda: run.process("w-0").restarts > 5)
    assert run.status().state == "running"
    hopeless.unlink()
    assert run.a3c("restart", "w-1").returncode == 0
    run.wait_for_updates("w-1")
    run.stop()


def test_an_absurd_learning_rate_ends_the_run_with_finite_checkpoints(run):
    done = run.train(
        "-e",
        "Pendulum-v1",
        "--env-kwargs",
        "{}",
        "--preset",
        "classic",
        "--learning-rate",
        1e12,
        "--max-steps",
        50_000,
    )
    assert done.returncode == 0 or "diverged" in done.stderr
    run.assert_sound()
    run.assert_nothing_left()


def test_signals_during_start_up_a_second_ctrl_c_and_a_closed_terminal(run):
    run.start(wait=False)
    run.pid("w-0")
    run.child.send_signal(signal.SIGINT)
    assert run.child.wait(PATIENCE) == 130 and "Traceback" not in run.output()
    run.assert_nothing_left()

    launcher = run.spawn(run.command(mode="tmux"))
    wait_for(lambda: run.status().state == "starting" and run.pid("w-0"))
    launcher.send_signal(signal.SIGINT)
    assert launcher.wait(PATIENCE) == 130
    run.assert_nothing_left()

    terminal, device = pty.openpty()
    run.child = run.spawn(
        ["setsid", "--ctty", "--wait", *run.command()], stdin=device, stdout=device
    )
    run.wait_until_all_run()
    os.close(terminal)
    run.assert_nothing_left()
    assert "SIGHUP" in run.status().reason and run.saved().state["steps"] == run.status().steps

    run.start()
    with injecting(run, run.pid("ps"), "fsync", "delay_enter=600s"):
        run.child.send_signal(signal.SIGINT)
        wait_for(lambda: list(run.dir.glob("checkpoints/.*.tmp")))
        run.child.send_signal(signal.SIGINT)
        wait_for(lambda: run.status().has_ended)
    assert run.child.wait(PATIENCE) == 130 and "without waiting" in run.status().reason
    run.assert_sound()
    run.assert_nothing_left()


def test_a_slow_disk_neither_blocks_updates_nor_trips_the_watchdog(run):
    run.start("--checkpoint-every", 0.5, "--hang-timeout", 3)
    with injecting(run, run.pid("ps"), "fsync", "delay_enter=8s"):
        [saving] = wait_for(lambda: list(run.dir.glob("checkpoints/.*.tmp")))
        before = run.status().updates
        wait_for(lambda: not saving.exists())
        run.wait_for_updates()
        newest = run.checkpoints()
        wait_for(lambda: run.checkpoints() != newest)
    assert run.status().updates > before + 20 and run.process("ps").restarts == 0
    run.stop()


def test_a_really_full_disk_and_a_full_dev_shm(run):
    run.dir.mkdir()
    mounts = "mount -t tmpfs -o size=2m tmpfs log && mount -t tmpfs -o size=4k tmpfs /dev/shm"
    prefix = in_private_mounts(f"{mounts} && head -c 4096 /dev/zero >/dev/shm/full")
    run.start("--checkpoint-every", 0.5, prefix=prefix, wait=False)
    wait_for(lambda: "under way" in run.output())
    run.dir = type(run.dir)(f"/proc/{run.child.pid}/root{run.dir}")
    wait_for(lambda: run.checkpoints() and list(run.dir.glob("events/*")))
    with (run.dir / "ballast").open("wb", buffering=0) as ballast:

        def is_full():
            with contextlib.suppress(OSError):
                ballast.write(bytes(2**21))
            return any("No space left" in text for text in run.status().warnings)

        wait_for(is_full)
    assert run.saved().state["steps"]
    run.signal("w-0")
    run.wait_for_restart("w-0", 1)
    wait_for(lambda: "SIGKILL" in (run.dir / "status.json").read_text())
    (run.dir / "ballast").unlink()
    before = run.checkpoints()
    wait_for(lambda: run.checkpoints() != before)
    run.assert_sound()
    run.child.terminate()
    assert run.child.wait(PATIENCE) == 130


def test_eight_workers_on_one_core_are_never_blamed(run):
    cpu = min(os.sched_getaffinity(0))
    run.start("--hang-timeout", 3, workers=8, prefix=["taskset", "-c", cpu])
    for task in range(8):
        run.wait_for_updates(f"w-{task}")
    assert not any(process.restarts for process in run.status().processes)
    assert "8 workers share 1 CPU" in run.output()
    run.stop()


def test_a_slow_environment_beside_a_fast_one_has_a_bounded_logged_lag(run):
    run.order("w-1", "slow", when="always")
    run.start("--envs-per-worker", 1, workers=2)
    for _ in range(10):
        run.wait_for_updates("w-1")
    run.stop()
    events = run.events()
    lags = [point.value for point in events.Scalars("diagnostics/policy_lag")]
    assert 0 < max(lags) < 500
    assert max(point.value for point in events.Scalars("diagnostics/gradient_staleness")) < 10


def test_the_wall_clock_jumps(run):
    libraries = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    if not libraries:
        pytest.skip("needs libfaketime")
    clock = run.home / "clock"
    clock.write_text("+0")
    # libfaketime breaks the system call behind time.sleep when it leaves the monotonic clock alone.
    sleep = "import select, time; time.sleep = lambda seconds: select.select([], [], [], seconds)"
    (run.home / "sitecustomize.py").write_text(sleep)
    run.env["PYTHONPATH"] = str(run.home)
    faked = [f"LD_PRELOAD={libraries[0]}", f"FAKETIME_TIMESTAMP_FILE={clock}"]
    faked += ["FAKETIME_CACHE_DURATION=1", "FAKETIME_DONT_FAKE_MONOTONIC=1", "NO_FAKE_STAT=1"]
    run.start("--checkpoint-every", 1, prefix=["env", *faked], pause=0)
    for restarts, jump in enumerate(["+400d", "-400d"], start=1):
        clock.write_text(jump)
        for _ in range(2):
            before = run.checkpoints()
            wait_for(lambda before=before: run.checkpoints() != before)
        run.signal("ps")
        run.wait_for_restart("ps", restarts)
    assert run.process("w-0").restarts == 0 and run.status().seconds < 1000
    run.stop()


@pytest.mark.parametrize("load_fast", ["true", "false"])
def test_both_of_tensorboards_loaders_show_one_rising_curve(run, load_fast):
    run.start()
    for restarts in (1, 2):
        wait_for(lambda n=restarts: len(list(run.dir.glob("events/*"))) == n)
        run.signal("ps")
        run.wait_for_restart("ps", restarts)
    run.stop()
    tag = "model/var_global_norm"
    expected = [point.step for point in run.events().Scalars(tag)]
    flags = ["--logdir", run.dir, "--port", 0, "--host", "127.0.0.1", "--load_fast", load_fast]
    run.spawn([sys.executable, "-m", "tensorboard.main", *flags])
    url = wait_for(lambda: [w for w in run.output().split() if w.startswith("http://127.0.0.1")])[0]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def curve():
        with contextlib.suppress(OSError):
            points = json.load(
                opener.open(f"{url}data/plugin/scalars/scalars?run=events&tag={tag}")
            )
            return [step for _, step, _ in points]

    wait_for(lambda: curve() == expected)


def test_a_paused_pane_stops_nothing(run):
    run.train(mode="tmux")
    for window in ("status", "ps"):
        run.tmux("send-keys", "-t", f"=a3c:={window}", "C-s")
    run.signal("ps")
    run.wait_for_restart("ps", 1)
    run.stop()
