"""The default mode, on a private tmux server."""

import os
import shlex
import signal
import sys

import psutil
import pytest

from tests.support.harness import PATIENCE, ROOT, is_alive, wait_for


def windows(run, session="a3c"):
    return run.tmux("list-windows", "-t", f"={session}", "-F", "#{window_name}").split()


def test_workers_are_stopped_and_started_by_hand(run):
    (run.home / ".tmux.conf").write_text("set -s exit-unattached on\n")
    done = run.train("--tensorboard", "--tensorboard-port", 0, mode="tmux", workers=2)
    assert "exit-unattached" in done.stdout, done.stderr
    assert done.returncode == 0 and run.status().updates > 0
    assert "tmux attach -t a3c\n" in done.stdout and f"stop {run.dir}" in done.stdout
    assert windows(run) == ["status", "ps", "w-0", "w-1", "tb"]
    run.wait_until_all_run()
    wait_for(lambda: all(word in run.pane("status") for word in ("steps/s", "score", "w-1")))

    by_hand = [sys.executable, ROOT / "worker.py", "--log-dir", run.dir, "--job-name", "worker"]
    for flags, words in [
        (["--task", 1], "already running"),
        (["--task", 2], "no process 'w-2'"),
        (["--task", 1, "--env-id", "CartPole-v1"], "contradicts"),
    ]:
        refused = run.call([*by_hand, *flags])
        assert refused.returncode == 2 and words in refused.stderr

    run.tmux("send-keys", "-t", "=a3c:=w-1", "C-c")
    wait_for(lambda: "Press Enter" in run.pane("w-1"))
    run.wait_for_updates("w-0")
    assert (run.process("w-1").state, run.process("w-1").pid) == ("stopped", None)
    run.tmux("send-keys", "-t", "=a3c:=w-1", "Up", "Enter")
    assert run.wait_for_restart("w-1", 1) is None

    run.tmux("send-keys", "-t", "=a3c:=w-1", "stray", "Enter")
    wait_for(lambda: "stray" in run.pane("w-1"))
    run.signal("w-1", signal.SIGINT)
    run.wait_for_state("w-1", "stopped")
    shell = run.spawn([*by_hand, "--task", 1, "--num-workers", 2, "-v"], cwd="/")
    run.wait_for_restart("w-1", 2)
    run.tmux("send-keys", "-t", "=a3c:=w-1", "Enter")
    wait_for(lambda: "already running" in run.pane("w-1"))
    run.signal("w-1")  # One started by hand is watched like the rest.
    assert "SIGKILL" in run.wait_for_restart("w-1", 3)
    wait_for(lambda: "w-1 died at" in run.pane("status"))
    shell.send_signal(signal.SIGINT)
    assert shell.wait(PATIENCE) == 130
    run.wait_for_state("w-1", "stopped")

    run.tmux("send-keys", "-t", "=a3c:=ps", "C-c")
    run.wait_for_state("ps", "stopped")
    assert run.saved().state["steps"] == run.status().steps
    run.tmux("send-keys", "-t", "=a3c:=ps", "Enter")
    run.wait_for_restart("ps", 1)
    assert run.process("w-0").restarts == 0

    run.tmux("kill-window", "-t", "=a3c:=w-0")
    assert "SIGTERM" in run.wait_for_restart("w-0", 1) and "w-0" in windows(run)

    run.tmux("kill-session", "-t", "=a3c")
    run.assert_nothing_left()
    assert run.status().state == "stopped"
    assert run.saved().state["steps"] == run.status().steps


@pytest.mark.slow
def test_odd_paths_a_stale_server_and_an_odd_configuration(run):
    odd = '-my "run" it\'s $HOME #{pid} é:. `x` ' + "x" * 150 + ";"
    run.dir = run.home / odd
    (run.home / "stale").mkdir()
    (run.home / "stale" / "psutil.py").write_text("raise SystemExit('from the stale path')")
    settings = ["base-index 1", "remain-on-exit on", "default-shell /bin/false"]
    (run.home / ".tmux.conf").write_text("".join(f"set -g {line}\n" for line in settings))
    stale = {**run.env, "PYTHONPATH": str(run.home / "stale")}
    run.call(["tmux", "new", "-d", "-s", "a3c-2", "sleep", "1000"], env=stale, cwd="/")
    run.tmux("set", "-t", "=a3c-2:", "destroy-unattached", "off")
    run.tmux("set", "-g", "destroy-unattached", "on")
    decoy = int(run.tmux("display", "-p", "-t", "=a3c-2:", "#{pane_pid}"))

    cpu = max(os.sched_getaffinity(0))
    caller = [
        "sh",
        "-c",
        'umask 027; ulimit -Sf 9999999; exec "$@"',
        "sh",
        "nice",
        "taskset",
        "-c",
        cpu,
    ]
    done = run.call([*caller, *run.command(f"--log-dir=~/{odd}", "--max-steps", 500, mode="tmux")])
    assert done.returncode == 0 and "warning" not in done.stdout, done.stdout + done.stderr
    for process in (psutil.Process(pid) for pid, _ in run.status().identities[-1:]):
        assert (process.cpu_affinity(), process.nice()) == ([cpu], min(19, os.nice(0) + 10))
        assert process.rlimit(psutil.RLIMIT_FSIZE)[0] == 9999999 * 512
    assert (run.dir / "a3c.w-0.out").stat().st_mode & 0o777 == 0o640
    assert run.records("seeded")[0]["cwd"] == str(run.home)
    wait_for(lambda: run.status().state == "finished")
    assert windows(run) == ["status", "ps", "w-0"]  # They stay, until the next launch.
    wait_for(lambda: "finished" in run.pane("status"))

    script = shlex.quote(str(run.dir / "cmd.sh"))
    done = run.call(["bash", "-c", f"source {script} --max-steps 1000000; pwd"], cwd="/")
    assert "Resuming" in done.stdout and done.stdout.endswith("\n/\n"), done.stderr
    assert run.tmux("ls", "-F", "#{session_name}").split() == ["a3c", "a3c-2"]
    assert run.call([run.dir / "kill.sh"]).returncode == 0
    assert run.tmux("ls", "-F", "#{session_name}").split() == ["a3c-2"]
    assert is_alive(decoy)
    assert run.saved().state["steps"] == run.status().steps > 500


def test_a_launch_from_inside_a_session_named_a3c_and_the_death_of_tmux(run):
    command = shlex.join(run.command("--log-dir=log", mode="tmux"))
    run.tmux("new", "-d", "-s", "a3c", "-n", "mine", "sh", "-c", f"{command}; sleep 1000")
    wait_for(lambda: "tmux switch-client -t a3c-2" in run.pane("mine"))
    assert windows(run) == ["mine"] and windows(run, "a3c-2") == ["status", "ps", "w-0"]
    run.tmux("kill-server")
    run.assert_nothing_left()
    assert run.saved().state["steps"] == run.status().steps
