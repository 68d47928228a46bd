"""The docs' examples run, and their commands, flags and links exist.

What a fenced block's language means here:

- `python` blocks all run, in this process, and those of one page share their variables.
- `sh` blocks run in bash, unless they are ELSEWHERE. All are checked against --help.
- A `python` or `toml` block whose first line is `# NAME.py` or `# NAME.toml` is saved as that file.
- A `py` block is an excerpt of the source, and must be found there.
- Anything else, such as `text`, is only there to be read.

An algorithm that a block defines is trained, and an environment that it registers is played. The
reader's own files, such as myenv.py, are in support/readers_files. A page with COSTLY blocks runs
without them by default, and whole under the `slow` mark.

Training is capped at a few steps, unless a shell example limits its own time with --max-seconds.
"""

import contextlib
import functools
import importlib
import inspect
import itertools
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
import uuid
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
import psutil
import pytest

import a3c_trainer
from a3c_trainer.algorithms.registry import built_in_fields
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.groups import FIELDS
from a3c_trainer.supervisor import status
from tests.release import directories
from tools import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These need a package index, root, a cluster or another machine, or take hours.
ELSEWHERE = re.compile(r"\b(pip|sudo|pytest|scp|ssh|sbatch|benchmarks|ray-address|vnc://)\b")
# These have Atari, Box2D, a remote, a game, or a run that has to stay alive for a while.
COSTLY = re.compile(r"[Pp]ong|Breakout|ALE/|LunarLander|browser\.|pettingzoo:|--max-seconds")
# What a block installs before its real work. The tests have that already.
INSTALL = re.compile(
    r"^(python3 -m venv .*&&|(pip|sudo apt-get) install [^&\n]*)$", flags=re.MULTILINE
)
MAX_STEPS = 1000
TRAINED = "/tmp/cartpole"  # A page that names this directory finds a finished run in it.

FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"(?<![\w-])--?[a-z][\w-]*")
PROGRAMS = {
    ("a3c",): [],
    ("python", "-m", "a3c_trainer"): [],
    ("python", "train.py"): ["train"],
    ("python", "worker.py"): ["worker"],
    ("python", "-m", "benchmarks"): ["benchmarks"],
}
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

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Block(NamedTuple):
    language: str
    code: str

    @property
    def file_name(self):
        named = re.match(r"# (\w+\.(?:py|toml))\n", self.code)
        return named[1] if named and self.language in ("python", "toml") else None

    @property
    def can_run(self):
        if self.language == "sh":
            return not ELSEWHERE.search(INSTALL.sub("", self.code))
        return self.language == "python" or bool(self.file_name)

    @property
    def is_costly(self):
        trains = ".fit(" in self.code or (self.language == "sh" and "--dry-run" not in self.code)
        return trains and bool(COSTLY.search(self.code))


def blocks_of(page):
    found = FENCE.findall(page.read_text())
    return [Block(language, textwrap.dedent(code)) for language, code in found]


def prose_of(page):
    return FENCE.sub("", page.read_text())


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


@functools.cache
def help_of(*command):
    words = list(command) if command == ("benchmarks",) else ["a3c_trainer", *command]
    call = [sys.executable, "-m", *words, "--help-all" if command == ("train",) else "--help"]
    return subprocess.run(call, cwd=ROOT, capture_output=True, text=True, check=True).stdout


def subcommands():
    return [*re.findall(r"^  ([a-z]+) ", help_of(), re.MULTILINE), "benchmarks"]


def flags_of(command):
    """Those that --help lists, and not those that it only mentions."""
    listed = re.findall(r"^  (-\S+(?: \S+)*)", help_of(command), re.MULTILINE)
    return set(FLAG.findall(" ".join(listed)))


def flags_declared_on(page):
    """An algorithm that the page itself defines brings flags of its own."""
    names = re.findall(r"^ {8}(\w+): .+ = ", page.read_text(), re.MULTILINE)
    return {f"--{no}{name.replace('_', '-')}" for name in names for no in ("", "no-")}


def commands_in(script):
    """Our own commands in some shell code, each as its subcommand and arguments."""
    script = re.sub(r"(^| )# .*", "", script, flags=re.MULTILINE).replace("\\\n", " ")
    lexer = shlex.shlex(script, posix=True, punctuation_chars="();|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " ", True, ""
    lines = [[]]
    for word in lexer:
        if word and not word.strip(lexer.punctuation_chars):
            lines.append([])
        elif lines[-1] or not re.match(r"\w+=", word):  # Leave out variables before a command.
            lines[-1].append(word)
    for words in lines:
        for program, start in PROGRAMS.items():
            if tuple(words[: len(program)]) == program and (rest := start + words[len(program) :]):
                yield rest


def faults_of(words, own_flags):
    command, *arguments = words
    if command not in subcommands():
        return [] if command in ("--help", "--version") else [f"there is no command {command}"]
    known = flags_of(command) | own_flags | (flags_of("train") if command == "study" else set())
    arguments = [part for word in arguments for part in re.split(r"(?<=\w)=", word, maxsplit=1)]
    faults = [f"{command} has no {w}" for w in arguments if FLAG.fullmatch(w) and w not in known]
    for flag, value in itertools.pairwise(arguments):
        choices = re.search(rf" {re.escape(flag)} {{([\w,]+)}}", help_of(command))
        if flag in known and choices and value not in choices[1].split(","):
            faults.append(f"{flag} cannot be {value}")
    if command == "benchmarks":
        names = re.findall(r"[\w-]+", help_of(command))
        given = itertools.takewhile(lambda word: not word.startswith("-"), arguments)
        faults += [f"there is no benchmark {w}" for w in given if w not in [*names, "NAME"]]
    return faults


def faults_in(script, own_flags=frozenset()):
    return [fault for words in commands_in(script) for fault in faults_of(words, own_flags)]


def test_a_wrong_command_line_is_noticed():
    script = """X=1 a3c train -e A --env-kwargs '{"a":
        1}' --gama 1 \\
          -m chlid  # it's --not-a-flag
        pid=$(a3c status DIR --jsn | cat) && a3c stpo DIR; python -m benchmarks pnog --seeds 1"""
    assert faults_in(script) == [
        "train has no --gama",
        "-m cannot be chlid",
        "status has no --jsn",
        "there is no command stpo",
        "there is no benchmark pnog",
    ]


# One test for all pages, since each process that runs it must ask every command for its --help.
def test_every_command_and_flag_exists():
    anywhere = set().union(*map(flags_of, subcommands()))
    faults = []
    for page in PAGES:
        own_flags = flags_declared_on(page)
        spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose_of(page))]
        scripts = [block.code for block in blocks_of(page) if block.language == "sh"]
        scripts += [span for span in spans if span.startswith(("a3c ", "python "))]
        found = [fault for script in scripts for fault in faults_in(script, own_flags)]

        named = [span for span in spans if span.startswith("--")]
        named += [block.code for block in blocks_of(page) if block.language == "text"]
        flags = {flag for flag in FLAG.findall(" ".join(named)) if flag.startswith("--")}
        found += [f"no command has {flag}" for flag in sorted(flags - anywhere - own_flags)]
        faults += [f"{page.name}: {fault}" for fault in found]
    assert not faults


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r'(?:\]\(|src=")([^)"\s]+)', prose_of(page)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            has_anchor = anchor and target.suffix == ".md"
            if not target.exists() or (has_anchor and anchor not in anchors_of(target)):
                broken.append(link)
    assert not broken


def test_the_reference_is_that_of_todays_code():
    assert reference.PAGE.read_text() == reference.text(), "run `python -m tools.reference`"


def test_the_short_help_fits_two_screens_and_each_help_is_a_sentence():
    call = [sys.executable, "-m", "a3c_trainer", "train", "--algo=a3c", "--help"]
    env = {**os.environ, "COLUMNS": "100"}
    lines = subprocess.check_output(call, cwd=ROOT, env=env, text=True).splitlines()
    assert 30 < len(lines) <= 80
    helps = [
        field.about["help"] for field in (FIELDS | built_in_fields()).values() if field.has_flag
    ]
    assert all(text[0].isupper() and not text.startswith("Of ") for text in helps)


def test_the_version_is_the_packages():
    printed = subprocess.check_output([sys.executable, "-m", "a3c_trainer", "--version"], cwd=ROOT)
    assert printed.split() == [b"a3c", a3c_trainer.__version__.encode()]
