"""The commands, flags and links that the docs name exist."""

import functools
import itertools
import os
import re
import shlex
import subprocess
import sys

import a3c_trainer
from a3c_trainer.algorithms.registry import built_in_fields
from a3c_trainer.settings.groups import FIELDS
from tests.support.pages import PAGES, ROOT, blocks_of, each_page, prose_of
from tools import reference

FLAG = re.compile(r"(?<![\w-])--?[a-z][\w-]*")
PROGRAMS = {
    ("a3c",): [],
    ("python", "-m", "a3c_trainer"): [],
    ("python", "train.py"): ["train"],
    ("python", "worker.py"): ["worker"],
    ("python", "-m", "benchmarks"): ["benchmarks"],
}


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
