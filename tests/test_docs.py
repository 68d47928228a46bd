"""The docs' examples run, and their commands, flags and links exist.

What a fenced block's language means here:

- `python` blocks all run, in this process, and those of one page share their variables.
- A `sh` block runs in bash if it is the page's opening example. All are checked against --help.
- A `python` or `toml` block whose first line is `# NAME.py` or `# NAME.toml` is saved as that file.
- Anything else, such as `text`, or `py` for an excerpt of the source, is only there to be read.

Training is capped at a few steps, unless a shell example limits its own time with --max-seconds.
"""

import contextlib
import functools
import importlib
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
import psutil
import pytest

import a3c_trainer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These open with Atari, a remote, a game, or a run that has to stay alive for a while.
SLOW_OPENINGS = {"README.md", "benchmarks.md", "faults.md", "machines.md", "remotes.md"}
SLOW_OPENINGS |= {"self-play.md"}
MAX_STEPS = 1000
TRAINED = "/tmp/cartpole"  # A page that names this directory finds a finished run in it.
INSTALL = "python3 -m venv .venv && . .venv/bin/activate && pip install -e . &&"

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
"""

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Block(NamedTuple):
    language: str
    code: str

    @property
    def file_name(self):
        named = re.match(r"# (\w+\.(?:py|toml))\n", self.code)
        return named[1] if named and self.language in ("python", "toml") else None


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
        chosen = [b for b in blocks_of(page) if b.language == "python" or b.file_name]
        with_opening = [b for b in blocks_of(page) if b in chosen or b == opening_of(page)]
        if page.name in SLOW_OPENINGS:
            yield pytest.param(with_opening, id=f"{page.name}-opening", marks=pytest.mark.slow)
        else:
            chosen = with_opening
        if chosen:
            yield pytest.param(chosen, id=page.name)


class Reader:
    """Follows one page, in a directory that stands in for /tmp and for HOME."""

    def __init__(self, home):
        self.home = home
        self.variables = {"__name__": "__main__"}

    def follow(self, block):
        code = block.code.replace("/tmp/", f"{self.home}/")
        if block.file_name:
            self.save(self.home / block.file_name, code)
        elif block.language == "python":
            exec(compile(code, "<the page>", "exec"), self.variables)
        else:
            self.run_in_shell(code.replace(INSTALL, ""))

    def save(self, path, code):
        path.write_text(code)
        if path.suffix == ".toml":
            self.run_in_shell(f"a3c train --config {path.name} --dry-run")
        else:
            importlib.invalidate_caches()
            importlib.import_module(path.stem)

    def run_in_shell(self, script):
        outside = re.search(r"\b(pip|sudo|scp|ssh|sbatch|benchmarks|0\.0\.0\.0)\b", script)
        assert not outside, f"an opening example must stay in its directory, and has {outside[0]}"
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


@each_page
def test_a_page_opens_with_an_example(page):
    assert opening_of(page)


@functools.cache
def help_of(*command):
    words = list(command) if command == ("benchmarks",) else ["a3c_trainer", *command]
    call = [sys.executable, "-m", *words, "--help"]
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
        return [] if command == "--help" else [f"there is no command {command}"]
    known = flags_of(command) | own_flags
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
