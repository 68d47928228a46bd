"""The roles of a game, as a run stores them."""

from typing import Any

import msgspec

MAX_ROLES = 16


class Role(msgspec.Struct, frozen=True):
    """Agents that share a policy."""

    name: str
    agents: list[str]  # In the order of their seats.
    settings: dict[str, Any] = {}  # Those in which it differs from the first role.


def changed(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A setting that the user changes holds for every role, whatever default each had."""
    names = {name for name, value in changes.items() if values.get(name) != value}
    roles = [
        role | {"settings": {n: x for n, x in role["settings"].items() if n not in names}}
        for role in values.get("roles", [])
    ]
    return values | ({"roles": roles} if roles else {}) | changes
