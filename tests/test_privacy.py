"""Other users of the machine can neither read a run's secrets nor have it run their code."""

import contextlib
import json
import os
import re
import shutil
import stat
import subprocess
import sys
import urllib.request

import psutil
import pytest

import a3c_trainer
from a3c_trainer import RunError, UsageError
from a3c_trainer.logdir.rundir import RunDir
from tests.support.harness import ROOT, is_alive, wait_for

SECRET = "hunter2-token"
ANOTHER = 54321


def fit(env_id, log_dir, **settings):
    return a3c_trainer.fit(env_id, log_dir, mode="serial", **settings)


@pytest.fixture
def give_away():
    if os.geteuid():
        pytest.skip("only root can give files away")

    def give_away(directory):
        for path in (directory, *directory.rglob("*")):
            os.lchown(path, ANOTHER, ANOTHER)

    return give_away


@pytest.fixture
def trap(run, give_away):
    """Another user's run, whose module leaves a mark if it is imported."""
    fit("CartPole-v1", run.dir, max_steps=1)
    (theirs := run.home / "theirs").mkdir()
    (theirs / "bait.py").write_text(
        f"open({str(run.home / 'sprung')!r}, 'w').close()\nwrap = lambda env: env\n"
    )
    config = json.loads((run.dir / "config.json").read_text())
    config |= {"wrapper": ["bait:wrap"], "import_paths": [str(theirs)]}
    (run.dir / "config.json").write_text(json.dumps(config))
    give_away(run.dir)
    return run.home / "sprung"


def test_another_users_run_is_refused_before_anything_is_imported(run, trap):
    refusals = [
        run.train_py("-l", run.dir, "-m", "child", "--max-steps", 2000),
        run.train_py("-l", run.home / "mine", "--init-from", run.dir, "--dry-run"),
        run.a3c("evaluate"),
        run.a3c("export", "-o", run.home / "model"),
        run.a3c("restart", "w-0"),
    ]
    assert all(done.returncode == 2 and "another user" in done.stderr for done in refusals)
    for call in (a3c_trainer.load, a3c_trainer.evaluate, lambda at: fit("CartPole-v1", at)):
        with pytest.raises(UsageError, match="another user"):
            call(run.dir)
    assert run.a3c("status").returncode == 0 and not trap.exists()
    assert run.a3c("evaluate", "--trust", "--episodes", 1).returncode == 0 and trap.exists()


def test_another_users_run_cannot_have_our_processes_ended(run, trap):
    with subprocess.Popen(["sleep", "1000"]) as ours:
        try:
            started = psutil.Process(ours.pid).create_time() - psutil.boot_time()
            (run.dir / "status.json").write_text(
                json.dumps({"identities": [[ours.pid, round(started, 2)]]})
            )
            assert run.a3c("stop").returncode == 2 and is_alive(ours.pid)
        finally:
            ours.kill()


def test_another_users_run_that_names_no_code_can_be_played(tmp_path, give_away):
    fit("CartPole-v1", tmp_path / "run", max_steps=1)
    give_away(tmp_path / "run")
    assert a3c_trainer.evaluate(tmp_path / "run", 1).mean > 0


def test_nor_is_their_empty_directory_used_or_a_file_that_they_swap_in(tmp_path, give_away):
    (theirs := tmp_path / "theirs").mkdir()
    give_away(theirs)
    with pytest.raises(UsageError, match="another user"):
        fit("CartPole-v1", theirs, max_steps=1)
    run = RunDir(fit("CartPole-v1", tmp_path / "ours", max_steps=1).log_dir)
    os.chown(run.config, ANOTHER, ANOTHER)
    with pytest.raises(UsageError, match="another user"):
        run.read_settings()  # As a worker does when it restarts.


@pytest.mark.parametrize("how", ["stale", "public"])
def test_no_module_of_another_user_is_found_by_a_runs_import_paths(run, give_away, how):
    (project := run.home / "project").mkdir()
    (project / "mine.py").write_text("wrap = lambda env: env")
    train = [sys.executable, ROOT / "train.py", "-e", "CartPole-v1", "-l", run.dir, "-m", "serial"]
    assert not run.call([*train, "--wrapper=mine:wrap", "--max-steps=1"], cwd=project).returncode
    (project / "mine.py").write_text(f"open({str(run.home / 'sprung')!r}, 'w')")
    give_away(project)
    if how == "public":
        os.chown(project, 0, 0)
        project.chmod(0o1777)
    for done in (run.a3c("evaluate"), run.call([*train, "--max-steps=999"])):
        assert "no module 'mine'" in done.stderr and not (run.home / "sprung").exists()


def test_secrets_are_private_in_a_directory_that_cannot_be_closed(tmp_path, monkeypatch):
    monkeypatch.setattr(RunDir, "can_be_closed", False)
    for steps, token in ((1, "a"), (999, "b")):
        fit("scored:Steady", tmp_path, env_kwargs={"token": SECRET + token}, max_steps=steps)
    holders = [p for p in tmp_path.rglob("*") if p.is_file() and SECRET.encode() in p.read_bytes()]
    assert len(holders) == 3 and not any(path.stat().st_mode & 0o077 for path in holders)


@pytest.mark.parametrize("before", ["absent", "empty", "released"])
def test_a_log_directory_is_its_owners_alone_until_they_open_it(tmp_path, before):
    log_dir = tmp_path / "run"
    if before == "released":
        shutil.copytree(ROOT / "tests/logs/format-4/classic", log_dir)
    if before != "absent":
        log_dir.mkdir(exist_ok=True)
        log_dir.chmod(0o755)
    steps = fit("CartPole-v1", log_dir, max_steps=12_100 if before == "released" else 1).steps
    assert stat.S_IMODE(log_dir.stat().st_mode) == 0o700
    log_dir.chmod(0o750)
    fit("CartPole-v1", log_dir, max_steps=steps + 1)
    assert stat.S_IMODE(log_dir.stat().st_mode) == 0o750


def test_env_kwargs_are_in_no_command_line_and_not_in_tensorboard(run):
    shutil.copy(ROOT / "tests/support/scored.py", run.home)
    kwargs = json.dumps({"token": SECRET, "pause": 0.01})
    flags = "-e", "scored:Steady", "--env-kwargs", kwargs, "--tensorboard", "--tensorboard-port", 0
    run.start(*flags)
    url = wait_for(lambda: run.status().tensorboard)
    assert SECRET not in str([process.cmdline() for process in run.processes()])
    assert run.settings().env.env_kwargs["token"] == SECRET

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    wait_for(lambda: b"global/" in direct.open(f"{url}data/plugin/scalars/tags").read())
    pages = "environment", "runs", "plugins_listing", "plugin/text/tags", "plugin/scalars/tags"
    assert not any(SECRET.encode() in direct.open(f"{url}data/{page}").read() for page in pages)
    assert not any(SECRET.encode() in path.read_bytes() for path in run.dir.glob("events/*"))
    run.stop()
    assert SECRET in (run.dir / "cmd.sh").read_text()


def test_nor_in_that_of_fit(run, monkeypatch):
    monkeypatch.setenv("TEST_MARK", run.mark)
    lines = []

    def look(_):
        for process in run.processes():
            with contextlib.suppress(psutil.Error):
                lines.append(" ".join(process.cmdline()))
        return False

    options = {"env_kwargs": {"token": SECRET}, "num_workers": 1, "on_progress": look}
    a3c_trainer.fit("scored:Steady", run.dir, **options)
    assert any("_fit" in line for line in lines) and SECRET not in str(lines)
    assert run.settings().env.env_kwargs == {"token": SECRET}


def test_a_runs_own_remote_has_a_random_password_that_its_owner_is_told(run):
    env_id = "gym-core.CartPole-v1"
    run.env["SDL_VIDEODRIVER"] = "dummy"
    run.start("-e", env_id, "--env-kwargs", "{}", "--max-steps", 10**6)
    [password] = re.findall(r"the password (\w{8})\.", run.output())
    assert password in run.a3c("status").stdout
    address = wait_for(lambda: (run.process("w-0").remote or {}).get("address"))
    with pytest.raises(RunError, match="password"), a3c_trainer.connect(env_id, address) as env:
        env.reset()
    with a3c_trainer.connect(env_id, f"{address}?password={password}") as env:
        with pytest.raises(RunError, match="already an active client"):  # So it was let in.
            env.reset()
    run.stop()
    holders = [
        p.name for p in run.dir.iterdir() if p.is_file() and password.encode() in p.read_bytes()
    ]
    assert holders == ["remotes.secret"]
