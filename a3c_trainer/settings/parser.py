"""Command lines, with a flag made from each field of a group of settings."""

import argparse
import contextlib
import json
import re
from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import Any, NoReturn

from msgspec import inspect

from a3c_trainer.errors import UsageError, suggest
from a3c_trainer.settings.fields import Field, Group, fields_of, flag_of

_DERIVED = {
    "num_workers": "the usable CPUs",
    "envs_per_worker": "its share of --total-envs",
    "max_episode_steps": "27000, or the environment's own limit if that is longer",
}


class Parser(argparse.ArgumentParser):
    """Its errors are one line, with no page of usage around them."""

    def error(self, message: str) -> NoReturn:
        if unknown := re.match(r"unrecognized arguments: (-[^\s=]+)", message):
            message += suggest(unknown[1], self._option_string_actions)
        raise UsageError(f"{message} (see --help)")

    def add_settings(
        self,
        group: type[Group],
        title: str = "",
        shown: Mapping[str, Any] = {},
        listed: Container[str] | None = None,
    ) -> None:
        """Only the flags that are typed get a value, since a resume must know which they are.

        `shown` has the defaults that differ from the group's own, for the help. That leaves out
        any that is not `listed`.
        """
        self.add_fields(fields_of(group), title or str(group.__doc__).rstrip("."), shown, listed)

    def add_fields(
        self,
        fields: Mapping[str, Field],
        title: str,
        shown: Mapping[str, Any] = {},
        listed: Container[str] | None = None,
        has_defaults: bool = True,
    ) -> None:
        section = self.add_argument_group(title)
        for name, field in fields.items():
            if field.has_flag and flag_of(name) not in self._option_string_actions:
                default = {name: field.default, **_DERIVED, **shown}[name]
                default = f" (default: {'none' if default in (None, []) else default})"
                about = (field.about.get("help", "") + default * has_defaults).replace("%", "%%")
                section.add_argument(
                    *filter(None, [field.about.get("alias"), flag_of(name)]),
                    default=argparse.SUPPRESS,
                    help=about if listed is None or name in listed else argparse.SUPPRESS,
                    **_reader_of(field),
                )


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(
            f"""not valid JSON ({error}); write it as '{{"name": 1}}'"""
        ) from None


def _reader_of(field: Field) -> dict[str, Any]:
    def parsed(read: Callable[[str], Any], text: str) -> Any:
        return field.parse(read(text))

    if field.about.get("repeated"):
        return {"type": field.parse, "action": "extend", "metavar": field.about["metavar"]}
    match field.type:
        case inspect.BoolType():
            return {"action": argparse.BooleanOptionalAction}
        case inspect.IntType() | inspect.FloatType():
            is_whole = isinstance(field.type, inspect.IntType)
            return {"type": partial(parsed, _number), "metavar": "N" if is_whole else "X"}
        case inspect.LiteralType(values=values):
            return {"type": field.parse, "choices": values}
        case inspect.StrType():
            return {"type": field.parse, "metavar": field.about.get("metavar")}
    return {"type": partial(parsed, _json), "metavar": "JSON"}


def _number(text: str) -> float | str:
    """As Python spells it, so 1_000 and .5 will do. Other text stays, to be refused by name."""
    for read in (int, float):
        with contextlib.suppress(ValueError):
            return read(text)
    return "none" if text.lower() == "none" else text
