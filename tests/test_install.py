"""Each way of installing gives a trainer that works away from the checkout."""

import site
import subprocess
import sys
import venv

import pytest

from tests.support.harness import ROOT

TRAIN = ["-e", "CartPole-v1", "-w", "1", "-m", "child", "--max-steps", "500", "-l", "log"]


def pip(environment, *arguments):
    subprocess.run([environment / "bin" / "python", "-m", "pip", "-q", *arguments], check=True)


def assert_trains(run, *command):
    done = run.call([*command, *TRAIN])
    assert done.returncode == 0, done.stderr
    assert run.saved().state["steps"] >= 500


def test_a_wheel_adds_one_name_and_trains(run):
    environment = run.home / "venv"
    venv.create(environment, with_pip=True)
    pip(environment, "wheel", "--no-deps", "-w", run.home, ROOT)
    pip(environment, "install", "--no-deps", *run.home.glob("*.whl"))
    # Borrowing our dependencies saves a download; the slow test below does it all.
    [packages] = environment.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    assert run.call([environment / "bin" / "python", "-c", "import model"]).returncode == 1
    assert_trains(run, environment / "bin" / "a3c", "train")
    assert str(packages) in (run.dir / "cmd.sh").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("way", ["git", "requirements"])
def test_a_fresh_environment_trains(run, way):
    environment = run.home / "venv"
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    if way == "git":
        pip(environment, "install", f"git+{ROOT.as_uri()}")
        assert_trains(run, environment / "bin" / "a3c", "train")
    else:
        pip(environment, "install", "-r", ROOT / "requirements.txt")
        assert_trains(run, environment / "bin" / "python", ROOT / "train.py")


@pytest.mark.parametrize("name", ["train", "worker", "a3c", "model", "envs"])
def test_the_package_links_to_the_top_level_files(name):
    assert (ROOT / "a3c_trainer" / f"{name}.py").resolve() == (ROOT / f"{name}.py").resolve()
