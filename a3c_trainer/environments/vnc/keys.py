"""Actions as a person would take them: keys held down, and perhaps the pointer's button."""

import re
from typing import NamedTuple

from a3c_trainer.errors import UsageError

KEYSYMS = {
    "left": 0xFF51,
    "up": 0xFF52,
    "right": 0xFF53,
    "down": 0xFF54,
    "space": 0x20,
    "enter": 0xFF0D,
    "esc": 0xFF1B,
    "tab": 0xFF09,
    "bsp": 0xFF08,
    "shift": 0xFFE1,
    "ctrl": 0xFFE3,
    "alt": 0xFFE9,
}


class Press(NamedTuple):
    keys: frozenset[int] = frozenset()
    click: tuple[int, int] | None = None  # From the top left corner of the game's region.


def press_of(text: str) -> Press:
    """From words such as "left up", "x" or "click:40,120". No words press nothing."""
    keys, click = set(), None
    for word in text.split():
        if place := re.fullmatch("click:([0-9]{1,4}),([0-9]{1,4})", word):
            click = int(place[1]), int(place[2])
        elif word in KEYSYMS or re.fullmatch("[!-~]", word):
            keys.add(KEYSYMS.get(word) or ord(word))
        else:
            raise UsageError(
                f"{word!r:.40} is no key: use one character, click:X,Y, or {', '.join(KEYSYMS)}"
            )
    return Press(frozenset(keys), click)
