"""Launching, resuming and refusing, as a user does it."""

import itertools
import json
import os
import select
import signal
import socket
import sys
import time
import urllib.request

import numpy as np
import psutil
import pytest

from tests.support.harness import PATIENCE, ROOT, wait_for

TAGS = [
    *(f"global/{t}" for t in ("episode_reward", "episode_length", "episode_time")),
    *("global/reward_per_time", "global/global_step/sec"),
    *(f"model/{t}" for t in ("policy_loss", "value_loss", "entropy")),
    *("model/grad_global_norm", "model/var_global_norm"),
    *(f"diagnostics/{t}" for t in ("fps", "policy_lag", "gradient_staleness")),
]


def assert_refused(done, *words, code=2):
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr and len(done.stderr.splitlines()) == 1
    assert all(word in done.stderr for word in words), done.stderr


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-e", "Pnog-v5"], ["Pnog-v5", "did you mean", "Pong-v"]),
        (["-e", "nowhere:Maze-v0"], ["no module 'nowhere'"]),
        (["-e", "a:b:c"], ["module:Id"]),
        (["-w", "0"], ["--num-workers", "from 1"]),
        (["-w", "1025"], ["--num-workers", "1024"]),
        (["-e", "CartPole-v1", "-w", "1024"], ["GB of memory"]),
        (["--gamma", "1.5"], ["--gamma"]),
        (["--learning-rate", "nan"], ["--learning-rate"]),
        (["--max-steps", "many"], ["--max-steps", "many"]),
        (["--env-kwargs", "{size: 1}"], ["--env-kwargs", "JSON"]),
        (["--env-kwargs", "[1]"], ["--env-kwargs", "object"]),
        (["-e", "CartPole-v1", "--env-kwargs", '{"colour": 1}'], ["takes no 'colour'"]),
        (["--config", "nowhere.toml"], ["--config nowhere.toml", "No such file"]),
        (["--init-from", "nowhere"], ["--init-from", "holds no run"]),
        (["--crop", "0:999"], ["--crop", "210 rows"]),
        (["--learnig-rate", "1"], ["did you mean --learning-rate"]),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(run, flags, words):
    assert_refused(run.train_py("-l", run.dir, "-m", "child", *flags), *words)
    assert not run.dir.exists()


@pytest.mark.parametrize("name", ["notes.txt", "config.json"])
def test_somebodys_files_are_left_alone(run, name):
    run.dir.mkdir()
    (run.dir / name).write_text("{}")
    assert_refused(run.train(), "holds no run")
    assert contents(run.dir) == {run.dir / name: b"{}"}


def test_an_unwritable_directory_is_refused(run):
    (run.home / "file").touch()
    for path in ("/proc/no/room", run.home / "file", run.home / "file" / "below"):
        assert_refused(run.train("--log-dir", path), str(path))


@pytest.mark.parametrize("command", [["status"], ["stop"], ["restart", "w-0"], ["scale", "2"]])
def test_commands_say_when_there_is_no_run(run, command):
    assert_refused(run.a3c(*command), "holds no run")


def test_without_tmux_the_other_mode_is_offered(run):
    run.env["PATH"] = str(run.home)
    assert_refused(run.train(mode="tmux"), "install", "-m nohup")
    assert not run.dir.exists()


def test_a_dry_run_prints_commands_for_as_many_workers_as_usable_cpus(run):
    cpu = min(os.sched_getaffinity(0))
    done = run.call(["taskset", "-c", cpu, sys.executable, ROOT / "train.py", "-n", "-l", run.dir])
    description, *commands = done.stdout.splitlines()
    assert "frame skip 4, sticky actions 0," in description
    assert [line.split(":")[0] for line in commands] == ["ps", "w-0", "tb"]
    assert commands[1].endswith(f"--log-dir {run.dir} --job-name worker --task 0")
    assert not run.dir.exists()


@pytest.mark.parametrize(
    ("mode", "place"),
    [*itertools.product(["child", "nohup", "tmux"], ["import", "worker"]), ("serial", "import")],
)
def test_a_failed_start_shows_its_error_once_and_leaves_nothing(run, mode, place):
    if place == "import":
        (run.home / "faulty.py").write_text("raise RuntimeError('the environment broke')")
    run.order("all", "raise", "reset", "always")
    done = run.train(mode=mode, workers=2 if mode == "child" else 1)
    assert done.returncode == 1
    assert (done.stdout + done.stderr).count("Traceback") == 1
    assert (done.stdout + done.stderr).count("RuntimeError: the environment broke") == 1
    run.assert_nothing_left()


def test_resuming_continues_keeps_settings_and_refuses_a_mismatch(run):
    done = run.train("--max-steps", 2000, "--gamma", 0.5, "--visualise")
    assert done.returncode == 0 and "needs a display" in done.stdout  # And it trains without.
    assert len(run.status().processes) == 2
    first, rollout = (
        run.saved(),
        run.settings().run.num_envs * run.settings().learning.rollout_length,
    )
    assert 2000 <= first.state["steps"] == run.status().steps < 2000 + rollout

    again = ["-l", run.dir, "-m", "child"]
    done = run.train_py(*again, "--max-steps", "4000", "--learning-rate", "1e-12", "--seed", "9")
    assert "--learning-rate changes from" in done.stdout and done.returncode == 0
    second, config = run.saved(), json.loads((run.dir / "config.json").read_text())
    assert (config["gamma"], config["learning_rate"], config["format_version"]) == (0.5, 1e-12, 5)
    assert 4000 <= second.state["steps"] == second.state["observed"] < 4000 + rollout
    assert second.state["updates"] > first.state["updates"]
    # The new rate holds, and the weights are the saved ones rather than the new seed's.
    np.testing.assert_allclose(second.arrays["weights"], first.arrays["weights"], atol=1e-7)
    assert len({record["seed"] for record in run.records("seeded")}) == len(run.records("seeded"))

    before = contents(run.dir)
    done = run.train_py(*again)
    assert "already done" in done.stdout and done.returncode == 0
    assert_refused(run.train_py(*again, "-e", "CartPole-v1", "--env-kwargs", "{}"), "CartPole-v1")
    assert_refused(run.train_py(*again, "-e", "CartPole-v1"), "Faulty-v0", "CartPole-v1")
    assert_refused(run.train_py(*again, "--preset", "classic"), "--preset")
    assert_refused(run.train(size=5), "shape (4,)", "shape (5,)")
    assert contents(run.dir) == before
    run.assert_sound()
    run.assert_nothing_left()


@pytest.mark.parametrize(("preset", "width"), [("fast", 42), ("long", 64), ("classic", 42)])
def test_pong_trains_and_tensorboard_gets_the_originals_tags(run, preset, width):
    flags = ["-l", run.dir, "-w", "1", "-m", "child", "--preset", preset, "--no-tensorboard"]
    done = run.train_py(*flags, "--envs-per-worker", "1", "--max-steps", "1400")
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stdout
    assert "\x1b" not in done.stdout  # Plain lines, since this is no terminal.
    assert set(run.events().Tags()["scalars"]) >= set(TAGS)
    assert run.events().Images("model/state")[0].width == width
    assert set(run.episodes()[0]) == {
        "step",
        "seconds",
        "worker",
        "return",
        "length",
        "score",
        "info",
    }
    assert -21 <= run.episodes()[0]["return"] <= -15
    assert len(run.output("w-0").splitlines()) == 2  # Our two lines, and none of TensorFlow's.
    assert done.stdout.startswith("PongDeterministic-v3: Atari pong, frame skip 4")
    assert "already done" in run.train_py(*flags).stdout


def test_cartpole_is_learned_to_its_target(run):
    flags = ["-l", run.dir, "-e", "CartPole-v1", "-w", "2", "-m", "child", "--no-tensorboard"]
    assert run.train_py(*flags, "--target-score", "200", "--max-steps", "5e5").returncode == 0
    now = json.loads(run.a3c("status", "--json").stdout)
    assert now["state"] == "finished" and now["steps"] == run.episodes()[-1]["step"]
    assert now["score"] == run.episodes()[-1]["score"]
    assert now["score"] >= 200 and now["episodes"] == len(run.episodes())
    assert now["warnings"] == []
    assert all(process["steps"] and process["updates"] for process in now["processes"])


@pytest.mark.slow
def test_no_action_is_taken_before_the_first_copy_of_the_weights_even_on_a_resume(run):
    for steps in (100, 1000):
        (run.control / "record").unlink(missing_ok=True)
        run.order("w-0", "slow_start", "init")  # Delays the main thread.
        run.start("--max-steps", steps, wait=False)
        wait_for(lambda: run.status().state == "starting")
        run.signal("ps", signal.SIGSTOP)
        wait_for(lambda: "Faulty-v0" in run.output("w-0").split("starting")[-1])
        wait_for(lambda: run.records("seeded"))
        held_until = run.status().seconds + 3
        wait_for(lambda: run.status().seconds > held_until)  # noqa: B023
        released = time.monotonic()
        run.signal("ps", signal.SIGCONT)
        assert run.child.wait(PATIENCE) == 0
        assert min(record["time"] for record in run.records("acted")) > released
        assert run.process("w-0").restarts == 0


@pytest.mark.slow
def test_two_runs_and_a_strangers_listener_leave_each_other_alone(make_run):
    one, two = make_run(), make_run()
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as stranger:
        port = stranger.getsockname()[1]
        twins = [one.spawn(one.command(mode="nohup")) for _ in range(2)]
        done = two.train("--tensorboard", "--tensorboard-port", port, mode="nohup")
        assert sorted(twin.wait(PATIENCE) for twin in twins) == [0, 2]
        assert "in use" in one.output()
        assert_refused(one.train(), "in use")

        url = two.status().tensorboard
        assert url in done.stdout and f":{port}" not in url
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        wait_for(lambda: b"episode_reward" in opener.open(f"{url}data/plugin/scalars/tags").read())
        for process in two.processes():
            for connection in process.net_connections():
                assert connection.laddr.ip.removeprefix("::ffff:") in ("127.0.0.1", "::1")
        [sockets] = two.temp.glob("a3c-*")
        assert sockets.stat().st_mode & 0o077 == 0
        for pid in (two.pid("ps"), two.pid("tb"), two.status().supervisor[0]):
            assert not any("libtensorflow" in m.path for m in psutil.Process(pid).memory_maps())

        one.call(["cp", "-r", two.dir, one.home / "copy"])  # A copy is not the live run.
        assert one.call([one.home / "copy" / "kill.sh"]).returncode == 0

        def tb_is_back(restarts):
            return (two.process("tb").restarts, two.process("tb").state) == (restarts, "running")

        two.signal("tb")
        os.kill(two.status().supervisor[0], signal.SIGHUP)
        one.stop()
        wait_for(lambda: tb_is_back(1))
        [data_server] = psutil.Process(two.pid("tb")).children()
        data_server.kill()
        wait_for(lambda: tb_is_back(2))
        assert "data server has died" in two.process("tb").last_error
        two.wait_for_updates()
        two.stop()
        assert not select.select([stranger], [], [], 0)[0]  # Nobody has even connected to it.


@pytest.mark.slow
def test_a_run_whose_time_ran_out_before_any_update_has_failed(run):
    run.order("all", "abort", "init", "always")
    run.start("--max-seconds", 20, wait=False)
    run.signal("w-0")
    assert run.child.wait(PATIENCE) == 1 and "killed by SIG" in run.status().reason


def test_sigterm_while_the_environment_is_tried_leaves_nothing(run):
    (run.home / "faulty.py").write_text("import time; open('tried', 'w'); time.sleep(1000)")
    run.start(wait=False)
    wait_for((run.home / "tried").exists)
    run.child.terminate()
    assert run.child.wait(PATIENCE) == 130
    run.assert_nothing_left()


def test_a_closed_stdout_is_no_error(run):
    reader, writer = os.pipe()
    os.close(reader)
    assert run.spawn(run.command("--dry-run"), stdout=writer).wait(PATIENCE) == 0


def test_the_users_module_comes_before_the_checkouts(run):
    (run.home / "faulty.py").rename(run.home / "envs.py")
    done = run.train("-e", "envs:Faulty", "--max-seconds", 1)
    assert done.returncode == 0 and "--max-seconds" in run.status().reason
    assert "raise --max-seconds" in done.stdout.splitlines()[-1]
    assert "before its first step" in run.a3c("status").stdout
    assert json.loads((run.dir / "config.json").read_text())["env_id"] == "envs:Faulty-v0"
