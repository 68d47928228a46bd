"""The settings that the user gives: as flags, in a `--config` file, or as keywords of `fit`."""

import argparse
import contextlib
import functools
import json
import os
import tomllib
from typing import Any, NamedTuple

import msgspec

from a3c_trainer.algorithms import registry
from a3c_trainer.algorithms.base import Algorithm
from a3c_trainer.errors import UsageError, suggest
from a3c_trainer.logdir import formats, passwords
from a3c_trainer.logdir.rundir import DEFAULT_LOG_DIR, RunDir
from a3c_trainer.settings import roles
from a3c_trainer.settings.fields import as_text, flag_of, plain_value
from a3c_trainer.settings.groups import FIELDS, GROUPS
from a3c_trainer.settings.parser import Parser
from a3c_trainer.settings.scopes import OF_ONE_LAUNCH
from a3c_trainer.system import machine, tensorflow_setup

MAX_BYTES = 2**20
# What most people need. --help-all has the rest.
USUAL = {
    *("algo", "num_workers", "mode", "seed", "init_from", "evaluate_every", "visualise"),
    *("max_steps", "max_seconds", "target_score", "env_id", "env_kwargs", "wrapper"),
    *("preset", "model", "lstm", "learning_rate", "gamma", "entropy_weight", "demonstrations"),
}


class Command(NamedTuple):
    log_dir: str
    dry_run: bool
    given: dict[str, Any]  # Only the settings that the user gave.
    named: set[str]  # Those of them that did not come with a whole run's config.json.
    own_flags: list[str]  # Perhaps of a user's algorithm, which only the probe imports.
    import_paths: list[str]  # Those of `fit`'s caller.


def parse(arguments: list[str]) -> Command:
    read = functools.cache(read_file)  # The file may be a pipe.
    parser = _parser(is_whole=False, shown={}, listed=None)
    typed, own_flags = parser.parse_known_args(arguments)
    algo = algo_of({**(read(typed.config) if typed.config else {}), **vars(typed)})
    if algo in registry.BUILT_IN or {"-h", "--help", "--help-all"} & {*own_flags}:
        parser = whole_parser(algo, None if "--help-all" in own_flags else USUAL)
        typed, own_flags = parser.parse_args(arguments), []

    flags, filed = vars(typed), {}
    dry_run, file, paths = (flags.pop(name) for name in ("dry_run", "config", "import_path"))
    if file is not None:
        filed = checked(read(file), algo, source=f"--config {file}: ")
    named = {*flags, *(filed if file and "format_version" not in read(file) else [])}
    given = overridden(filed, flags)
    if remotes := given.get("remotes"):
        # To universe-starter-agent, a number meant remotes of its own.
        given["remotes"] = None if remotes.isdecimal() else passwords.take_from(remotes)
    log_dir = given.pop("log_dir", DEFAULT_LOG_DIR)
    return Command(log_dir, dry_run, given, named, own_flags, paths or [])


def whole_parser(algo: str, listed: set[str] | None) -> Parser:
    """Its help has the `listed` settings and those of a user's algorithm, or with None all."""
    paths = machine.import_paths_here()
    parser = _parser(is_whole=True, shown=_defaults_for_atari(_load(algo, paths)), listed=listed)
    return _with_algorithm(parser, algo, paths, listed)


def parse_own(own_flags: list[str], algo: str, import_paths: list[str]) -> dict[str, Any]:
    return vars(_with_algorithm(Parser(), algo, import_paths, None).parse_args(own_flags))


def overridden(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    if "env_id" in earlier and later.get("env_id", earlier["env_id"]) != earlier["env_id"]:
        # They were for the earlier environment.
        earlier = {name: value for name, value in earlier.items() if name != "env_kwargs"}
    return roles.changed(earlier, later)


def algo_of(given: dict[str, Any]) -> str:
    """The one that is given, or else that of the run to resume."""
    with contextlib.suppress(UsageError):
        run = RunDir(str(given.get("log_dir", DEFAULT_LOG_DIR)))
        return str(given.get("algo") or run.read_settings().run.algo)
    return "a3c"


def spelt_out(keywords: dict[str, Any], algo: str) -> list[str]:
    """The flags that give these settings. One of them may be "config"."""
    plain = {name: plain_value(value) for name, value in keywords.items()}
    words = [f"--config={plain.pop('config')}"] if "config" in plain else []
    for name, value in checked(plain, algo).items():
        if isinstance(value, bool):
            words.append(flag_of(name if value else f"no_{name}"))
        elif name in FIELDS and FIELDS[name].about.get("repeated"):
            words += [f"{flag_of(name)}={one}" for one in value or ["none"]]
        else:
            words.append(f"{flag_of(name)}={as_text(value)}")
    return words


def _parser(is_whole: bool, shown: dict[str, Any], listed: set[str] | None) -> Parser:
    """Until it has the algorithm's flags too, it must not take one for an abbreviation."""
    parser = Parser(
        prog="a3c train",
        usage="%(prog)s [-e ENV_ID] [-w NUM_WORKERS] [-l LOG_DIR] [options]",
        description="Train an agent. The defaults shown are those for Atari; other environments "
        "get some that suit their spaces, and config.json records them.",
        allow_abbrev=is_whole,
        add_help=is_whole,
    )
    add = parser.add_argument
    if is_whole:
        add("--help-all", action="help", help="Show every flag")
    about = f"The run's directory. The same command again resumes (default: {DEFAULT_LOG_DIR})"
    add("-l", "--log-dir", metavar="DIR", default=argparse.SUPPRESS, help=about)
    add("-n", "--dry-run", action="store_true", help="Print each process's command, and exit")
    add("--config", metavar="FILE", help="Read settings from TOML, or from a run's config.json")
    add("--import-path", action="append", help=argparse.SUPPRESS)  # For `fit`.
    for group in GROUPS:
        parser.add_settings(group, shown=shown, listed=listed)
    return parser


def _with_algorithm(
    parser: Parser, algo: str, import_paths: list[str], listed: set[str] | None
) -> Parser:
    """Its own flags, and then the others of ours: every run accepts those."""
    for name in dict.fromkeys([algo, *registry.BUILT_IN]):
        found = _load(name, import_paths)
        title, is_ours = f"With --algo {name}", name in registry.BUILT_IN
        parser.add_settings(
            found.Settings, title, _defaults_for_atari(found), listed if is_ours else None
        )
    return parser


def _load(algo: str, import_paths: list[str]) -> type[Algorithm]:
    if algo not in registry.BUILT_IN:
        tensorflow_setup.load(quietly=True)  # Before the user's module imports it.
    return registry.load(algo, import_paths)


def _defaults_for_atari(algorithm: type[Algorithm]) -> dict[str, Any]:
    return algorithm.defaults_for(["any", "atari"])


def read_file(path: str) -> dict[str, Any]:
    """TOML, JSON or a run's config.json. Its keys are flags, and here all get _ between words."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        text = data.decode(json.detect_encoding(data))
        values = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
        for key in values:
            if "-" in key and key.replace("-", "_") in values:
                raise ValueError(f"{key} is set twice")
    except OSError as error:
        raise UsageError(f"cannot read --config {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--config {path}: {error}") from None
    return {key.replace("-", "_"): value for key, value in values.items()}


def checked(values: dict[str, Any], algo: str, source: str = "") -> dict[str, Any]:
    """The settings, and perhaps "log_dir". Those of a user's algorithm are checked by the probe."""
    is_ours = algo in registry.BUILT_IN
    own = registry.built_in_fields(first=algo) if is_ours else {}
    fields = {name: field for name, field in FIELDS.items() if field.has_flag} | own
    try:
        if "format_version" in values:  # Leave out what describes that run, or one launch of it.
            fields |= {name: FIELDS[name] for name in ("import_paths", "layout", "roles")}
            skipped = {*FIELDS.keys() - fields.keys(), *OF_ONE_LAUNCH}
            values = {n: v for n, v in formats.upgraded(values).items() if n not in skipped}
        if not isinstance(values.get("log_dir", ""), str):
            raise UsageError(f"log_dir must be a path, not {values['log_dir']!r:.80}")
        for name in values.keys() - {"log_dir", *fields}:
            if is_ours or name in FIELDS:
                hint = "; settings go outside any table" * isinstance(values[name], dict)
                raise UsageError(f"{name!r:.80} is not a setting{suggest(name, fields) or hint}")
        values = {n: fields[n].parse(v) if n in fields else v for n, v in values.items()}
        if "layout" in values:
            values["layout"] = {"rules": values["layout"].rules}  # The sizes are that run's.
        if "roles" in values:
            values["roles"] = msgspec.to_builtins(values["roles"])
        json.dumps(values)
    except UsageError as error:
        raise UsageError(f"{source}{error}") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{source}settings must be fit for JSON: {error}") from None
    return values
