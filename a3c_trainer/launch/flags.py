"""The flags of train.py, made from the fields of Settings."""

import argparse
import json
import os
import re
import typing
from collections.abc import Callable
from typing import Any, NoReturn

from a3c_trainer.errors import UsageError
from a3c_trainer.launch import settings_file
from a3c_trainer.logdir import passwords
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings import groups as config

DEFAULT_LOG_DIR = "/tmp/pong"
_DERIVED = {"num_workers": "the usable CPUs", "envs_per_worker": "its share of --total-envs"}
_METAVARS = {
    "init_from": "DIR",
    "model": "MODULE:FACTORY",
    "remotes": "vnc://...",
    "listen": "HOST:PORT",
    "ray_address": "HOST:PORT",
}


class Parser(argparse.ArgumentParser):
    """Its errors are one line, with no page of usage around them."""

    def error(self, message: str) -> NoReturn:
        if unknown := re.match(r"unrecognized arguments: (-[^\s=]+)", message):
            message += config.suggest(unknown[1], self._option_string_actions)
        raise UsageError(f"{message} (see --help)")


def run_parser(command: str, description: str) -> Parser:
    parser = Parser(prog=f"a3c {command}", description=description)
    parser.add_argument("run", metavar="DIR", type=RunDir, help="the run's log directory")
    return parser


def parse(arguments: list[str]) -> tuple[str, bool, dict[str, Any]]:
    """The log directory, whether this is a dry run, and only the settings that the user gave."""
    parser = Parser(
        prog="a3c train",
        usage="%(prog)s [-e ENV_ID] [-w NUM_WORKERS] [-l LOG_DIR] [options]",
        description="Train an agent with A3C. The defaults shown are those for Atari; other "
        "environments get some that suit their spaces, and config.json records them.",
    )
    parser.add_argument(
        "-l",
        "--log-dir",
        metavar="DIR",
        help=f"where the run lives; the same command again resumes (default: {DEFAULT_LOG_DIR})",
    )
    parser.add_argument(
        "-n", "--dry-run", action="store_true", help="print each process's command, start nothing"
    )
    parser.add_argument(
        "--config", metavar="FILE", help="settings as TOML, or a run's config.json; flags win"
    )
    parser.add_argument("--import-path", action="append", help=argparse.SUPPRESS)  # For `fit`.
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
    log_dir, dry_run, file = typed.pop("log_dir"), typed.pop("dry_run"), typed.pop("config")
    paths = typed.pop("import_path")
    for name, value in typed.items():
        config.check(name, value)
    filed = {} if file is None else settings_file.read(file)
    if paths:
        typed["import_paths"] = [*paths, *filed.get("import_paths", [])]
    if "env_id" in filed and typed.get("env_id", filed["env_id"]) != filed["env_id"]:
        filed.pop("env_kwargs", None)  # They were for the file's environment.
    filed_log_dir = filed.pop("log_dir", DEFAULT_LOG_DIR)
    given = {**filed, **typed}
    if remotes := given.get("remotes"):
        # To universe-starter-agent, a number meant remotes of its own.
        given["remotes"] = None if remotes.isdecimal() else passwords.take_from(remotes)
    return filed_log_dir if log_dir is None else log_dir, dry_run, given


def spelt_out(settings: dict[str, Any]) -> list[str]:
    """The flags that give these settings. One of them may be "config"."""
    plain = {name: _plain(value) for name, value in settings.items()}
    words = [f"--config={plain.pop('config')}"] if "config" in plain else []
    for name, value in settings_file.checked(plain).items():
        if isinstance(value, bool):
            words.append(config.flag_of(name if value else f"no_{name}"))
        else:
            text = json.dumps(value) if isinstance(value, dict) else value
            words.append(f"{config.flag_of(name)}={'none' if value is None else text}")
    return words


def _plain(value: Any) -> Any:
    """Paths as text, and NumPy's numbers as Python's."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def whole_number(least: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        number = _number_reader(int, optional=False)(text)
        if type(number) is not int or not least <= number <= config.HUGE:
            raise argparse.ArgumentTypeError(f"must be a whole number from {least}, not {text!r}")
        return number

    return read


def _reader_of(name: str) -> dict[str, Any]:
    kind, optional = config.type_of(name)
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    if typing.get_origin(kind) is typing.Literal:
        return {"choices": typing.get_args(kind)}
    if kind in (int, float):
        return {"type": _number_reader(kind, optional), "metavar": "N" if kind is int else "X"}
    if kind is str and optional:
        return {"type": lambda text: None if text == "none" else text, "metavar": _METAVARS[name]}
    return {} if kind is str else {"type": read_json, "metavar": "JSON"}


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


def read_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(
            f"""not valid JSON ({error}); write it as '{{"name": 1}}'"""
        ) from None
