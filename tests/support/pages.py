"""The pages of the docs, as prose and blocks of code."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These need a package index, root, a cluster or another machine, or take hours.
ELSEWHERE = re.compile(r"\b(pip|sudo|pytest|scp|ssh|sbatch|benchmarks|ray-address|vnc://)\b")
# These have Atari, Box2D, a remote, a game, or a run that has to stay alive for a while.
COSTLY = re.compile(r"[Pp]ong|Breakout|ALE/|LunarLander|browser\.|pettingzoo:|--max-seconds")
# What a block installs before its real work. The tests have that already.
INSTALL = re.compile(
    r"^(python3 -m venv .*&&|(pip|sudo apt-get) install [^&\n]*)$", flags=re.MULTILINE
)
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)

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
