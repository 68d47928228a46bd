"""Where things listen: the grammar of `--remotes`, which is Universe's, and of HOST:PORT."""

import ipaddress
import re
import socket
import urllib.parse
from typing import NamedTuple

from a3c_trainer.errors import UsageError

SCHEME = "vnc://"
MAX_CHARACTERS = 2**16
_HOST, _PORT = r"([A-Za-z0-9_][A-Za-z0-9_.-]{0,252})", r"([0-9]{1,5})"


class Remote(NamedTuple):
    host: str
    vnc_port: int
    rewarder_port: int

    def __str__(self) -> str:
        return f"{SCHEME}{self.host}:{self.vnc_port}+{self.rewarder_port}"


def remotes_in(text: str) -> dict[Remote, str | None]:
    """Each remote, in order, with its password if the text has one. No error shows a password."""
    if len(text) > MAX_CHARACTERS:
        raise UsageError(f"--remotes is longer than {MAX_CHARACTERS:,} characters")
    if not text.startswith(SCHEME):
        raise UsageError(f"--remotes must start with {SCHEME}, as in vnc://localhost:5900+15900")
    remotes: dict[Remote, str | None] = {}
    for group in text.removeprefix(SCHEME).split(f",{SCHEME}"):
        entries, has_query, query = group.partition("?")
        if has_query and not re.fullmatch("password=.+", query):
            raise UsageError("in --remotes, only password=PASSWORD may follow a ?")
        password = urllib.parse.unquote(query.removeprefix("password=")) or None
        for entry in entries.split(","):
            match = re.fullmatch(rf"{_HOST}:{_PORT}\+{_PORT}", entry)
            if not match or not all(0 < int(port) < 2**16 for port in match.groups()[1:]):
                raise UsageError(
                    f"entry {len(remotes) + 1} of --remotes is not HOST:VNC_PORT+REWARDER_PORT, "
                    "as in localhost:5900+15900"
                )
            remote = Remote(match[1], int(match[2]), int(match[3]))
            if remote in remotes:
                raise UsageError(f"--remotes has {remote} twice, and a remote serves one worker")
            remotes[remote] = password
    return remotes


def host_and_port(text: str, what: str) -> tuple[str, int]:
    match = re.fullmatch(f"{_HOST}:{_PORT}", text)
    if not match or int(match[2]) >= 2**16:
        raise UsageError(f"{what} must be HOST:PORT, as in 10.0.0.1:2222, not {text!r:.80}")
    return match[1], int(match[2])


def listener(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port))
    except (OSError, OverflowError, TypeError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (")[0]
        raise UsageError(f"cannot listen on {host}:{port}: {cause}") from None


def is_loopback(address: str) -> bool:
    """Of a numeric address."""
    return ipaddress.ip_address(address).is_loopback
