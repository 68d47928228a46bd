"""The passwords of remotes. They travel in the environment, and rest in one private file.

So no command line, script, config.json or log has them.
"""

import contextlib
import json
import os
import re
import secrets
import string

from a3c_trainer.errors import UsageError
from a3c_trainer.logdir.rundir import RunDir, read_json, replace_file
from a3c_trainer.settings import addresses
from a3c_trainer.settings.addresses import Remote

WELL_KNOWN = "openai"  # Universe's default.
VARIABLE = "A3C_VNC_PASSWORD"
VNC_LENGTH = 8  # It uses no more of a password.
_BY_REMOTE = "A3C_PASSWORDS_BY_REMOTE"
_OTHERS = "others"  # The key under which VARIABLE is saved.
_OWN = "own"  # And that of the password of the remotes that the run starts itself.


def default() -> str:
    return os.environ.get(VARIABLE) or WELL_KNOWN


def for_server() -> str:
    if ":" in default() or not default().isascii():
        raise UsageError(f"${VARIABLE} must be ASCII, with no colon")
    return default()


def hint() -> str:
    """Which password a server of ours has. The default is no secret."""
    return f"the password {WELL_KNOWN if default() == WELL_KNOWN else f'in ${VARIABLE}'}"


def of(remote: Remote) -> str:
    known = _known()
    return known.get(str(remote)) or os.environ.get(VARIABLE) or known.get(_OTHERS, WELL_KNOWN)


def of_own_remotes() -> str:
    """Return the user's password, or else a random one."""
    if os.environ.get(VARIABLE):
        return default()
    if _OWN not in _known():
        letters = (secrets.choice(string.ascii_letters + string.digits) for _ in range(VNC_LENGTH))
        os.environ[_BY_REMOTE] = json.dumps({**_known(), _OWN: "".join(letters)})
    return _known()[_OWN]


def told(run: RunDir) -> str:
    """Say which password the run's own remotes have. Only its owner may see this."""
    password = read_json(run.passwords).get(_OWN)
    return hint() if password == os.environ.get(VARIABLE) else f"the password {password}"


def take_from(text: str) -> str:
    """Remember the passwords in a value of `--remotes`, and return it without them."""
    remotes = addresses.remotes_in(text)
    given = {str(remote): password for remote, password in remotes.items() if password}
    if given:
        os.environ[_BY_REMOTE] = json.dumps({**_known(), **given})
    return ",".join(map(str, remotes))


def take_from_flags(arguments: list[str]) -> list[str]:
    def without(word: str) -> str:
        match = re.fullmatch(r"(-r=?|--rem\w*=|)(vnc://.*\?.*)", word, re.DOTALL)
        return match[1] + take_from(match[2]) if match else word

    return [without(word) for word in arguments]


def save(run: RunDir, remotes: str | None) -> None:
    """Store the passwords for workers that are started by hand, and for later launches."""
    given = _known()
    given.pop(_OWN, None)  # That of another run in this process.
    os.environ[_BY_REMOTE] = json.dumps(given)
    recall(run)
    known = _known()
    if os.environ.get(VARIABLE):
        known[_OTHERS] = default()
    names = [*(remotes or "").split(","), _OTHERS]
    secret = {name: known[name] for name in names if name in known} | {_OWN: of_own_remotes()}
    replace_file(run.passwords, json.dumps(secret).encode(), private=True)


def recall(run: RunDir) -> None:
    with contextlib.suppress(UsageError):
        stored = read_json(run.passwords, True)
        own = {_OWN: stored[_OWN]} if _OWN in stored else {}  # We may have inherited another's.
        os.environ[_BY_REMOTE] = json.dumps(stored | _known() | own)


def _known() -> dict[str, str]:
    known: dict[str, str] = json.loads(os.environ.get(_BY_REMOTE, "{}"))
    return known
