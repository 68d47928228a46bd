"""The docs' examples run.

What a fenced block's language means here:

- `python` blocks all run, in this process, and those of one page share their variables.
- `sh` blocks run in bash, unless they are ELSEWHERE.
- A `python` or `toml` block whose first line is `# NAME.py` or `# NAME.toml` is saved as that file.
- A `py` block is an excerpt of the source, and must be found there.
- Anything else, such as `text`, is only there to be read.

An algorithm that a block defines is trained, and an environment that it registers is played. The
reader's own files, such as myenv.py, are in support/readers_files. A page with COSTLY blocks runs
without them by default, and whole under the `slow` mark.

Training is capped at a few steps, unless a shell example limits its own time with --max-seconds.
"""

import contextlib
import importlib
import inspect
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
import uuid
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

import a3c_trainer
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.supervisor import status
from tests.release import directories
from tests.support.pages import INSTALL, PAGES, ROOT, blocks_of, each_page

MAX_STEPS = 1000
TRAINED = "/tmp/cartpole"  # A page that names this directory finds a finished run in it.

SHELL_PRELUDE = f"""
set -euo pipefail
capped() {{
  case "$*" in
    *--max-seconds*) "$@" --no-tensorboard ;;
    *) "$@" --no-tensorboard --num-workers 1 --max-steps {MAX_STEPS} ;;
  esac
}}
python() {{
  case "$1 ${{2-}} ${{3-}}" in
    "train.py "*) capped "$PYTHON" "$CHECKOUT/$1" "${{@:2}}" ;;
    "-m a3c_trainer train") capped "$PYTHON" "$@" ;;
    *) "$PYTHON" "$@" ;;
  esac
}}
a3c() {{ python -m a3c_trainer "$@"; }}
tmux() {{ command tmux "${{@/#attach/has-session}}"; }}  # There is no terminal to attach.
"""


def opening_of(page):
    """The first block that does something. The files that it needs may come before it."""
    examples = [b for b in blocks_of(page) if b.language in ("sh", "python") and not b.file_name]
    return examples[0] if examples else None


def examples():
    for page in PAGES:
        blocks = [block for block in blocks_of(page) if block.can_run]
        if cheap := [block for block in blocks if not block.is_costly]:
            yield pytest.param(cheap, id=page.name)
        if cheap != blocks:
            yield pytest.param(blocks, id=f"{page.name}-whole", marks=pytest.mark.slow)


class OldEnv:
    """The reader's environment with the old gym API."""

    def reset(self):
        return np.zeros(2, np.float32)

    def step(self, action):
        return self.reset(), 1.0, True, {}


class Reader:
    """Follows one page, in a directory that stands in for /tmp and for HOME."""

    def __init__(self, home):
        self.home = home
        self.variables = {"__name__": "__main__", "OldEnv": OldEnv}

    def follow(self, block):
        if "LunarLander" in block.code:
            pytest.importorskip("Box2D")
        for name in re.findall(r'(?:evaluate |plot |load\(")/tmp/(\w+)', block.code):
            if f"-l /tmp/{name}" not in block.code:
                self.provide(self.home / name)
        code, registered = block.code.replace("/tmp/", f"{self.home}/"), set(gymnasium.registry)
        if block.file_name:
            self.save(self.home / block.file_name, code)
        elif block.language == "python":
            exec(compile(code, "<the page>", "exec"), self.variables)
        else:
            self.run_in_shell(INSTALL.sub("", code))
        if "gymnasium.register(" in code:
            [env_id] = set(gymnasium.registry) - registered
            with gymnasium.make(env_id, disable_env_checker=True) as env:
                env.reset()
                assert env.step(env.action_space.sample())[0] in env.observation_space

    def provide(self, log_dir):
        """A run that the page takes the reader to have."""
        if log_dir.name == "pong":
            shutil.rmtree(log_dir, ignore_errors=True)  # A capped run ends before any game does.
            directories.unpack("pong", log_dir)
            best = log_dir / "checkpoints" / "best.safetensors"
            shutil.copy(directories.newest_checkpoint(log_dir), best)
        elif not log_dir.exists():
            runs = {
                "mine": [("myenv:make", log_dir, {"env_kwargs": {"size": 8}})],
                "sweep": [("CartPole-v1", log_dir / f"rate-{n}", {"seed": n}) for n in (1, 2)],
                "tictactoe": [("pettingzoo:classic/tictactoe-v3", log_dir, {})],
            }
            for env_id, place, settings in runs[log_dir.name]:
                a3c_trainer.fit(env_id, place, mode="serial", **settings)

    def save(self, path, code):
        path.write_text(code)
        if path.suffix == ".toml":
            self.run_in_shell(f"a3c train --config {path.name} --dry-run")
        else:
            importlib.invalidate_caches()
            module = importlib.import_module(path.stem)
            for name, value in inspect.getmembers(module, inspect.isclass):
                if issubclass(value, a3c_trainer.Algorithm) and value.__module__ == path.stem:
                    self.train(value, self.home / f"trained-{name}")

    def train(self, algorithm, log_dir):
        """On CartPole, unless its docstring names another environment."""
        named = re.search(r"\w+-v\d", algorithm.__doc__ or "")
        env_id = named[0] if named else "CartPole-v1"
        a3c_trainer.fit(env_id, log_dir, algo=algorithm, mode="serial")
        assert directories.read_checkpoint(log_dir)[1]["updates"] > 0
        assert a3c_trainer.evaluate(log_dir, 1, greedy=True).steps >= MAX_STEPS

    def run_in_shell(self, script):
        script = script.replace("0.0.0.0", "127.0.0.1").replace(
            "cd examples", f"cd {ROOT}/examples"
        )
        for address in set(re.findall(r"127\.0\.0\.1:\d+", script)):
            with socket.create_server(("127.0.0.1", 0)) as free:
                script = script.replace(address, f"127.0.0.1:{free.getsockname()[1]}")
        env = {**os.environ, "PYTHON": sys.executable, "CHECKOUT": str(ROOT)}
        command = ["bash", "-c", SHELL_PRELUDE + script]
        subprocess.run(command, env=env, stdin=subprocess.DEVNULL, check=True, timeout=400)


@pytest.fixture
def reader(tmp_path, monkeypatch):
    sockets = tempfile.mkdtemp(prefix="d", dir="/tmp")  # A socket's path must be short.
    mark = uuid.uuid4().hex  # Inherited by every process that we start, so we end only those.
    for name in ("TMUX", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    variables = {"HOME": tmp_path, "XDG_CONFIG_HOME": tmp_path, "DOCS_MARK": mark}
    for name, value in {**variables, "TMPDIR": sockets, "TMUX_TMPDIR": sockets}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(tempfile, "tempdir", sockets)
    monkeypatch.setattr(a3c_trainer, "fit", capped(a3c_trainer.fit))
    shutil.copytree(ROOT / "tests" / "support" / "readers_files", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    registered = set(gymnasium.registry)

    yield Reader(tmp_path)

    while leftovers := processes_with(mark):
        for process in leftovers:
            with contextlib.suppress(psutil.Error):
                process.kill()
    shutil.rmtree(sockets)
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)
    for env_id in set(gymnasium.registry) - registered:
        if "ale_py" not in str(gymnasium.registry[env_id].entry_point):  # It registers only once.
            del gymnasium.registry[env_id]


def capped(fit):
    def capped_fit(env_id, log_dir, **settings):
        return fit(env_id, log_dir, **{**settings, "max_steps": MAX_STEPS, "num_workers": 1})

    return capped_fit


def processes_with(mark):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get("DOCS_MARK") == mark:
                found.append(process)
    return found


@pytest.mark.parametrize("blocks", list(examples()))
def test_the_examples_run(blocks, reader, tmp_path_factory):
    if any(TRAINED in block.code for block in blocks):
        shared = tmp_path_factory.getbasetemp() / "docs-cartpole"
        if not shared.exists():
            a3c_trainer.fit("CartPole-v1", shared, mode="serial")
        shutil.copytree(shared, reader.home / Path(TRAINED).name)
    for block in blocks:
        reader.follow(block)
    for config in reader.home.glob("*/config.json"):  # A detached run may fail after its command.
        assert status.current(RunDir(config.parent)).state != "failed", config.parent


def test_the_export_examples_take_a_discrete_observation_too(reader):
    """As written, they have CartPole's Box."""
    a3c_trainer.fit("FrozenLake-v1", reader.home / Path(TRAINED).name, mode="serial")
    blocks = [b for b in blocks_of(ROOT / "docs" / "results.md") if ".export(" in b.code]
    assert len(blocks) == 2
    for block in blocks:
        reader.follow(block._replace(code=block.code.replace("CartPole-v1", "FrozenLake-v1")))
        assert reader.variables.pop("done") and reader.variables["observation"] in range(16)


def is_in_the_source(excerpt):
    """Line for line, whatever the indentation."""

    def bare(code):
        return "\n" + "".join(f"{line.strip()}\n" for line in code.splitlines())

    files = [*ROOT.glob("a3c_trainer/**/*.py"), *ROOT.glob("examples/*.py")]
    return any(bare(excerpt) in bare(file.read_text()) for file in files)


def test_a_py_block_is_an_excerpt_of_the_source():
    real = textwrap.dedent(inspect.getsource(RunDir.read_settings))
    assert is_in_the_source(real) and not is_in_the_source(real.replace("self", "this"))
    excerpts = [block.code for page in PAGES for block in blocks_of(page) if block.language == "py"]
    assert not [code for code in excerpts if not is_in_the_source(code)]


@each_page
def test_a_page_opens_with_an_example(page):
    assert opening_of(page) and opening_of(page).can_run
