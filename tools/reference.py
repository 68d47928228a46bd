"""Write docs/reference.md from the code: python -m tools.reference"""

import argparse
import contextlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import a3c_trainer
from a3c_trainer.commands import main
from a3c_trainer.evaluation.policy import Policy

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
OPENING = """# Reference

Each command prints its own part of this page:

```sh
a3c --version
a3c train --help-all
```

`python -m tools.reference` writes this page from the code.
"""


def flags_of(command: str) -> str:
    """The command builds its parser as it runs, so catch that when it would print its help."""
    parsers: list[argparse.ArgumentParser] = []
    print_help = argparse.ArgumentParser.print_help
    argparse.ArgumentParser.print_help = lambda parser, *_: parsers.append(parser)
    try:
        with contextlib.suppress(SystemExit):
            # A run in the default directory would choose the algorithm.
            main.dispatch(
                [command, *(["--help-all", "--algo=a3c"] if command == "train" else ["-h"])]
            )
    finally:
        argparse.ArgumentParser.print_help = print_help
    [parser] = parsers
    lines = [f"## a3c {command}", "", str(parser.description)]
    for group in parser._action_groups:
        shown = [
            x for x in group._group_actions if x.help != argparse.SUPPRESS and x.dest != "help"
        ]
        if shown:
            lines += [
                "",
                f"| {str(group.title).capitalize()} | Meaning | Default |",
                "|---|---|---|",
            ]
            lines += map(row_of, shown)
    return "\n".join(lines)


def row_of(action: argparse.Action) -> str:
    value = action.metavar or "|".join(map(str, action.choices or [action.dest.upper()]))
    names = ", ".join(f"`{name}`" for name in action.option_strings)
    names += f" `{value}`" * (action.nargs != 0)
    meaning, _, default = (action.help or "").removesuffix(")").partition(" (default: ")
    cells = names.strip(), meaning if default else action.help or "", default
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def entry_of(name: str, function: Callable[..., Any]) -> str:
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return f"### {name}\n\n`{name}{inspect.Signature(bare)}`\n\n{inspect.getdoc(function)}"


def text() -> str:
    commands = [name for name, (*_, about) in main.COMMANDS.items() if about]
    public = {name: getattr(a3c_trainer, name) for name in a3c_trainer.__all__}
    methods = {f"policy.{name}": x for name, x in vars(Policy).items() if not name.startswith("_")}
    functions = [entry_of(n, x) for n, x in (public | methods).items() if inspect.isfunction(x)]
    return "\n\n".join([OPENING.rstrip(), *map(flags_of, commands), "## Python", *functions]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text())
