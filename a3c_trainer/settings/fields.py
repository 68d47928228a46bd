"""How a setting is declared, and how a value from a flag, a file or a keyword becomes its type."""

import functools
import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import msgspec
from msgspec import inspect

from a3c_trainer.errors import UsageError

HUGE = 10**12


def setting(
    help: str,
    low: float | None = None,
    high: float | None = HUGE,
    *,
    fixed: bool = False,
    **more: Any,
) -> msgspec.Meta:
    """As in `gamma: Annotated[float, setting("Discount of future rewards", 0, 1)] = 0.99`.

    A `fixed` setting shapes the network or its input, so a resume cannot change it. `more` may have
    a text's `pattern` and what is `wanted` in words, a `check`, and a flag's `alias` and `metavar`.
    A `repeated` flag is given once for each element of a list.
    """
    bounds: dict[str, Any] = {} if low is None else {"ge": low, "le": high}
    extra = {"help": help, "fixed": fixed, **more}
    return msgspec.Meta(**bounds, pattern=more.get("pattern"), extra=extra)


class Field(NamedTuple):
    name: str
    annotation: Any
    default: Any
    type: inspect.Type  # Apart from None, which it may also be if it `is_optional`.
    is_optional: bool
    about: dict[str, Any]  # What `setting` was given.

    @property
    def has_flag(self) -> bool:
        return not self.about.get("derived")

    def parse(self, value: Any, title: str = "") -> Any:
        value, title = plain_value(value), title or flag_of(self.name)
        if self.is_optional and value in (None, "none"):  # TOML has no null.
            return None
        if self.about.get("repeated") and isinstance(value, str):
            value = [] if value == "none" else [value]
        try:
            value = msgspec.convert(value, self.annotation, strict=False)  # So that 1e6 is whole.
        except (msgspec.ValidationError, UnicodeError):
            if instead := self.about.get("instead", {}).get(str(value).lower()):
                raise UsageError(f"there is no {title} {value}: use {instead}") from None
            shown = "" if self.about.get("secret") else f", not {value!r:.80}"
            raise UsageError(f"{title} must be {self._wanted()}{shown}") from None
        if value is not None and "check" in self.about:
            self.about["check"](value)
        return value

    def _wanted(self) -> str:
        match self.type:
            case inspect.IntType(ge=low, le=high) | inspect.FloatType(ge=low, le=high):
                words = "a whole number" if type(self.type) is inspect.IntType else "a number"
                ends = {"from": low, "to": high}
                return words + "".join(f" {w} {n:g}" for w, n in ends.items() if n is not None)
            case inspect.LiteralType(values=values):
                return " or ".join(map(str, values))
        usual = {bool: "true or false", dict: "a JSON object", list: "a list", tuple: "a list"}
        return str(self.about.get("wanted") or usual.get(type(self.default), "some text"))


class Group(msgspec.Struct, frozen=True):
    """Each field is a flag, a key of a settings file, and a key of config.json."""

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """From those of the values that are its own. A missing one takes its default."""
        return cls(**{n: f.parse(values[n]) for n, f in fields_of(cls).items() if n in values})


@functools.cache
def fields_of(group: type[Group]) -> dict[str, Field]:
    fields, defaults = {}, group()
    for field in msgspec.structs.fields(group):
        kind: Any = inspect.type_info(field.type)
        if is_optional := isinstance(kind, inspect.UnionType) and kind.includes_none:
            kind = next(one for one in kind.types if not isinstance(one, inspect.NoneType))
        about = getattr(kind, "extra", None) or {}
        kind = kind.type if isinstance(kind, inspect.Metadata) else kind
        default = getattr(defaults, field.name)
        fields[field.name] = Field(field.name, field.type, default, kind, is_optional, about)
    return fields


def plain_value(value: Any) -> Any:
    """Paths as text, and NumPy's numbers as Python's."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def as_text(value: Any) -> str:
    """As a flag takes it."""
    if value is None or isinstance(value, str):
        return "none" if value is None else value
    return json.dumps(value, ensure_ascii=False)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")
