"""The flags of train.py, made from the fields of Settings."""

import argparse
import json
import re
import typing
from collections.abc import Callable
from typing import Any, NoReturn

from a3c_trainer import config
from a3c_trainer.errors import UsageError

DEFAULT_LOG_DIR = "/tmp/pong"
_DERIVED = {"num_workers": "the usable CPUs", "envs_per_worker": "follows the number of workers"}


class Parser(argparse.ArgumentParser):
    """Its errors are one line, with no page of usage around them."""

    def error(self, message: str) -> NoReturn:
        if unknown := re.match(r"unrecognized arguments: (-[^\s=]+)", message):
            message += config.suggest(unknown[1], self._option_string_actions)
        raise UsageError(f"{message} (see --help)")


def parse(arguments: list[str]) -> tuple[str, bool, dict[str, Any]]:
    """The log directory, whether this is a dry run, and only those settings that were typed."""
    parser = Parser(
        prog="a3c train",
        usage="%(prog)s [-e ENV_ID] [-w NUM_WORKERS] [-l LOG_DIR] [options]",
        description="Train an agent with A3C. The defaults shown are those for Atari.",
    )
    parser.add_argument(
        "-l",
        "--log-dir",
        default=DEFAULT_LOG_DIR,
        help=f"where the run lives; the same command again resumes (default: {DEFAULT_LOG_DIR})",
    )
    parser.add_argument(
        "-n", "--dry-run", action="store_true", help="print each process's command, start nothing"
    )
    fields = {name: field for name, field in config.FIELDS.items() if field.metadata["group"]}
    titles = dict.fromkeys(field.metadata["group"] for field in fields.values())
    defaults = config.Settings()
    groups = {title: parser.add_argument_group(title) for title in titles}
    for name, field in fields.items():
        default = _DERIVED.get(name, getattr(defaults, name))
        groups[field.metadata["group"]].add_argument(
            *filter(None, [field.metadata["alias"], config.flag_of(name)]),
            default=argparse.SUPPRESS,
            help=f"{field.metadata['help']} (default: {default})".replace(": None", ": none"),
            **_reader_of(name),
        )
    typed = vars(parser.parse_args(arguments))
    log_dir, dry_run = typed.pop("log_dir"), typed.pop("dry_run")
    for name, value in typed.items():
        config.check(name, value)
    return log_dir, dry_run, typed


def _reader_of(name: str) -> dict[str, Any]:
    kind, optional = config.type_of(name)
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    if typing.get_origin(kind) is typing.Literal:
        return {"choices": typing.get_args(kind)}
    if kind in (int, float):
        return {"type": _number_reader(kind, optional), "metavar": "N" if kind is int else "X"}
    return {} if kind is str else {"type": _read_json, "metavar": "JSON"}


def _number_reader(kind: type, optional: bool) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        """What is not a number stays text, and `config.check` says what was wanted."""
        if optional and text.lower() == "none":
            return None
        for reader in (kind, float):
            try:
                number = reader(text)
            except ValueError:
                continue
            return int(number) if kind is int and number % 1 == 0 else number  # 1e6 is whole.
        return text

    return read


def _read_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(
            f"""not valid JSON ({error}); write it as '{{"name": 1}}'"""
        ) from None
