"""Each way of installing gives a trainer that works away from the checkout."""

import re
import site
import subprocess
import sys
import tomllib
import venv

import pytest
from packaging.specifiers import SpecifierSet

from tests.support.harness import ROOT

TRAIN = ["-e", "CartPole-v1", "-w", "1", "-m", "child", "--max-steps", "500", "-l", "log"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def pip(environment, *arguments):
    subprocess.run([environment / "bin" / "python", "-m", "pip", "-q", *arguments], check=True)


def assert_trains(run, *command):
    done = run.call([*command, *TRAIN])
    assert done.returncode == 0, done.stderr
    assert run.saved().state["steps"] >= 500


@pytest.mark.slow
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
@pytest.mark.parametrize("way", ["git", "requirements", "lowest"])
def test_a_fresh_environment_trains(run, way):
    environment = run.home / "venv"
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    if way == "git":
        pip(environment, "install", f"git+{ROOT.as_uri()}")
        assert_trains(run, environment / "bin" / "a3c", "train")
        return
    wanted = (ROOT / "requirements.txt").read_text()
    (run.home / "wanted.txt").write_text(wanted.replace(">=", "==") if way == "lowest" else wanted)
    pip(environment, "install", "-r", run.home / "wanted.txt")
    assert_trains(run, python := environment / "bin" / "python", ROOT / "train.py")
    if way == "lowest":  # Pictures, TensorBoard, the gate and evaluation use the other libraries.
        run.dir = run.home / "pong"
        flags = ["-l", run.dir, "-w", 1, "-m", "nohup", "--listen", "127.0.0.1:0"]
        done = run.call([python, ROOT / "train.py", *flags, "--tensorboard-port", 0])
        assert done.returncode == 0, done.stderr
        run.wait_until_all_run()
        run.stop()
        assert not any(process.restarts for process in run.status().processes)
        done = run.call(
            [python, "-m", "a3c_trainer", "evaluate", run.dir, "--episodes", 2], cwd=ROOT
        )
        assert done.returncode == 0, done.stderr
        code = "import a3c_trainer as a; a.connect('gym-core.Pong-v3').reset()"
        assert run.call([python, "-c", code], cwd=ROOT).returncode == 0


@pytest.mark.parametrize("name", ["train", "worker", "a3c", "model", "envs"])
def test_the_package_links_to_the_top_level_files(name):
    assert (ROOT / "a3c_trainer" / f"{name}.py").resolve() == (ROOT / f"{name}.py").resolve()


def pythons():
    """Those that we claim."""
    return list(SpecifierSet(PROJECT["requires-python"]).filter(f"3.{n}" for n in range(30)))


@pytest.mark.parametrize("page", ["README.md", "docs/running.md"])
def test_the_docs_name_the_pythons_that_pip_accepts(page):
    assert f"Python {pythons()[0]} to {pythons()[-1]}" in (ROOT / page).read_text()


@pytest.mark.slow
def test_tensorflow_has_a_wheel_for_each_python_that_we_claim():
    wanted = re.search(r"^tensorflow(\S+)", (ROOT / "requirements.txt").read_text(), re.MULTILINE)
    for python in pythons():
        ask = ["index", "versions", "tensorflow", "--only-binary=:all:", "--python-version", python]
        done = subprocess.run([sys.executable, "-m", "pip", *ask], capture_output=True, text=True)
        versions = re.findall(r"\d+\.\d+\.\d+", done.stdout)
        assert any(SpecifierSet(wanted[1]).filter(versions)), f"Python {python}: {done.stderr}"


def test_the_table_of_extras_has_them_all():
    table = (ROOT / "docs" / "running.md").read_text().partition("| Extra |")[2].split("\n\n")[0]
    names = re.findall(r"`([\w-]+)`", " ".join(row.split("|")[1] for row in table.splitlines()))
    assert {*names, "dev"} == set(PROJECT["optional-dependencies"]) >= {"gpu"}
