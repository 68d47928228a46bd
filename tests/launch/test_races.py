"""Launches, stops, copies and moves that meet each other."""

import json
import shutil
import subprocess

import pytest

import a3c_trainer
from a3c_trainer import UsageError
from a3c_trainer.launch import probe, scripts
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.supervisor import processes
from tests.support.harness import PATIENCE, ROOT, wait_for


def test_a_slow_launch_does_not_overwrite_a_run_that_came_meanwhile(tmp_path, monkeypatch):
    ask, theirs = probe.ask, {}

    def slowly(*arguments):
        monkeypatch.setattr(probe, "ask", ask)
        a3c_trainer.fit("CartPole-v0", tmp_path, mode="serial", max_steps=1)
        theirs.update({path: path.read_bytes() for path in tmp_path.rglob("*.*")})
        return ask(*arguments)

    monkeypatch.setattr(probe, "ask", slowly)
    with pytest.raises(UsageError, match="CartPole-v0, which cannot become CartPole-v1"):
        a3c_trainer.fit("CartPole-v1", tmp_path, mode="serial", max_steps=5000)
    assert theirs == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


def test_stop_ends_a_resume_however_far_it_has_got(run):
    shutil.copytree(ROOT / "tests" / "logs" / "format-4" / "apex", run.dir)
    config = json.loads((run.dir / "config.json").read_text())
    (run.dir / "config.json").write_text(json.dumps(config | {"env_id": "slow:CartPole-v1"}))
    before = run.saved().state["steps"]
    command = [*run.command()[:3], "-m", "nohup", "--no-tensorboard", "--max-steps", "1e6"]

    (run.home / "slow.py").write_text("import time; open('tried', 'w'); time.sleep(1000)")
    launch = run.spawn(command)
    wait_for((run.home / "tried").exists)
    assert run.a3c("stop").returncode == 0
    assert launch.wait(PATIENCE) == 1 and "`a3c stop` ended this launch" in run.output()

    (run.home / "slow.py").write_text("import sys, time; '--task' in sys.argv and time.sleep(1000)")
    launch = run.spawn(command)  # The earlier stop is no concern of this one.
    wait_for((run.dir / "cmd.sh").exists)
    assert run.a3c("stop").returncode == 0 and launch.wait(PATIENCE) == 1
    assert run.status().state == "stopped" and run.saved().state["steps"] == before
    run.assert_nothing_left()


@pytest.mark.parametrize(
    "how", ["", "sh ", "bash -c 'source \"$0\"' ", "sh -c 'cd /; . \"$OLDPWD/$1\"' sh "]
)
def test_the_scripts_act_on_the_directory_that_they_lie_in(tmp_path, monkeypatch, how):
    monkeypatch.setattr(processes, "a3c_command", lambda *words: ["printf", "%s\\n", *words])
    (first := tmp_path / "it's $HOME").mkdir()
    (first / "config.json").touch()
    scripts.write(RunDir(first), str(tmp_path), ["-l", "first {}"])
    shutil.copytree(first, copy := tmp_path / "a `copy`")
    shutil.copy(first / "kill.sh", tmp_path)

    def words_of(script):
        call = {"shell": True, "cwd": tmp_path, "text": True}
        return subprocess.check_output(f"{how}'./{script}'", **call).splitlines()

    assert words_of("a `copy`/kill.sh")[:2] == ["stop", str(copy)]
    assert words_of("a `copy`/cmd.sh")[:4] == ["train", "-l", "first {}", f"--log-dir={copy}"]
    assert words_of("kill.sh")[:2] == ["stop", str(first)]
