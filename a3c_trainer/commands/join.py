"""`a3c join`, and the same on a node of a Ray cluster."""

import contextlib
import json
import os
import signal
import sys
from typing import Annotated

from a3c_trainer.errors import UsageError
from a3c_trainer.launch import probe
from a3c_trainer.logdir.joinkey import JoinKey
from a3c_trainer.multihost.host import Host
from a3c_trainer.multihost.uplink import Uplink
from a3c_trainer.settings import addresses
from a3c_trainer.settings.differences import require_same
from a3c_trainer.settings.fields import Group, setting
from a3c_trainer.settings.groups import MAX_WORKERS, Settings
from a3c_trainer.settings.memory import require_memory
from a3c_trainer.settings.parser import Parser
from a3c_trainer.supervisor import processes
from a3c_trainer.system import machine

WORKERS = setting("Number of workers on this machine", 1, MAX_WORKERS, alias="-w")


class Joining(Group, frozen=True):
    """This machine's part."""

    num_workers: Annotated[int, WORKERS] | None = None
    wait: Annotated[int, setting("Seconds to wait for the run's first answer", 1)] = 10


def main(arguments: list[str]) -> int:
    parser = Parser(
        prog="a3c join",
        description="Add this machine's workers to a run that has --listen, until the run ends.",
    )
    parser.add_argument("address", metavar="HOST:PORT")
    parser.add_argument(
        "--key-file", required=True, metavar="FILE", help="A copy of the run's join.key"
    )
    parser.add_settings(Joining)
    given = parser.parse_args(arguments)
    how = Joining.parse(vars(given))
    addresses.host_and_port(given.address, "the run's address")
    key = JoinKey.read(given.key_file)
    if os.stat(os.path.expanduser(given.key_file)).st_mode & 0o077:
        print(f"warning: other users can read {given.key_file}: chmod it to 600", file=sys.stderr)
    machine.require_memory(workers := how.num_workers or machine.default_workers())
    return _join(given.address, key, workers, how.wait)


def from_ray(_: list[str]) -> int:
    orders = json.load(sys.stdin)
    return _join(orders["gate"], JoinKey(*orders["key"]), orders["name"], Joining().wait)


def _join(address: str, key: JoinKey, wants: int | str, wait: float) -> int:
    processes.handle_endings(signal.default_int_handler)
    machine.allow_many_files()
    with contextlib.closing(Uplink(address, key)) as uplink:
        invitation = uplink.knock(wait)
        # The run's paths and remotes are its own. Here, a worker starts a remote for itself.
        here = {"import_paths": machine.import_paths_here(), "remotes": None}
        settings = Settings.parse(values := invitation["settings"] | here)
        env_id = settings.env.env_id
        try:
            found = Settings.parse(probe.ask(probe.Request(values, is_new=False)).values)
        except UsageError as error:
            raise UsageError(f"this machine cannot play {env_id}: {error}") from None
        require_same(settings, found, ["spaces"], f"the run's {env_id} has", " on this machine")
        require_memory(settings.run, more_workers=wants if isinstance(wants, int) else 1)
        return Host(uplink, invitation, settings, wants).run()
