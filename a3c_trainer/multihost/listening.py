"""Where a run listens for other machines, settled before it starts."""

import shlex
import socket

from a3c_trainer.errors import UsageError
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings import addresses
from a3c_trainer.settings.groups import Run
from a3c_trainer.system import imports

EVERY_ADDRESS = "0.0.0.0"


def address_for(settings: Run) -> str | None:
    """An address to listen on that is free, with a port that a restarted gate will keep."""
    listen = settings.listen
    if (settings.mode == "ray") != bool(settings.ray_address):
        raise UsageError("--mode ray and --ray-address HOST:PORT go together")
    if settings.ray_address:
        imports.require_extra("ray", "--mode ray")
        own_address = address_towards_ray(settings.ray_address)
        listen = listen or f"{own_address}:0"
    if listen is None:
        return None
    if settings.mode == "serial":
        raise UsageError("--mode serial has one worker and no other, so it cannot --listen")
    host, port = addresses.host_and_port(listen, "--listen")
    with addresses.listener(host, port) as trial:
        bound, port = trial.getsockname()
    is_meant = settings.listen and (host in ("localhost", bound))
    if addresses.is_loopback(bound) and not is_meant:
        source = host if settings.listen else f"--ray-address {settings.ray_address}"
        print(
            f"warning: {source} leads to {bound}, so the run listens on loopback, where no other "
            f"machine can reach it. Give this machine's network address, or listen on 0.0.0.0"
        )
    return f"{host}:{port}"


def address_towards_ray(ray_address: str) -> str:
    """Find this machine's address on the network that the cluster's head is on."""
    head = addresses.host_and_port(ray_address, "--ray-address")
    try:
        with socket.socket() as connection:
            connection.settimeout(10)
            connection.connect(head)
            return str(connection.getsockname()[0])
    except (OSError, TypeError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"cannot reach the Ray head at {ray_address}: {cause}") from None


def as_seen_from(listen: str, own_address: str) -> str:
    host, _, port = listen.partition(":")
    return f"{own_address if host == EVERY_ADDRESS else host}:{port}"


def join_command(run: RunDir, listen: str) -> str:
    address = as_seen_from(listen, socket.gethostname())
    return shlex.join(["a3c", "join", address, "--key-file", str(run.join_key)])
