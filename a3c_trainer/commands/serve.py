"""`a3c serve`, and the server that a worker starts for itself."""

import json
import os
import shlex
import signal
import sys
import tempfile
import threading
from typing import Annotated, Any, NoReturn

import msgspec

from a3c_trainer.errors import RunError, UsageError
from a3c_trainer.launch import command_line
from a3c_trainer.logdir import passwords
from a3c_trainer.settings.addresses import Remote
from a3c_trainer.settings.fields import Group, setting
from a3c_trainer.settings.groups import Environment
from a3c_trainer.settings.parser import Parser
from a3c_trainer.supervisor.link import json_line
from a3c_trainer.system import machine

LOOPBACK = "127.0.0.1"


class Serving(Group, frozen=True):
    """The server."""

    env_kwargs: Annotated[
        dict[str, Any], setting("Arguments for the environment's constructor, as a JSON object")
    ] = {}
    host: Annotated[str, setting("Address to listen on")] = LOOPBACK
    vnc_port: Annotated[int, setting("Port for VNC. With 0, a free one is used", 0, 65535)] = 5900
    rewarder_port: Annotated[
        int, setting("Port for the rewarder. With 0, a free one is used", 0, 65535)
    ] = 15900


def main(arguments: list[str]) -> NoReturn:
    parser = Parser(
        prog="a3c serve",
        description="Host an environment in real time, for an agent and for VNC viewers. The "
        f"password is that in ${passwords.VARIABLE}, or else {passwords.WELL_KNOWN}.",
    )
    parser.add_argument("env_id", metavar="ENV_ID", help="A Gymnasium, gym-core or browser id")
    parser.add_settings(Serving)
    given = parser.parse_args(command_line.hide_secrets(arguments))
    how = Serving.parse(vars(given))
    settings = Environment.parse({**vars(given), "import_paths": [os.getcwd()]})
    if not settings.is_remote:
        module, colon, name = settings.env_id.rpartition(":")
        settings = msgspec.structs.replace(settings, env_id=f"{module}{colon}gym-core.{name}")

    machine.limit_blas_threads()
    from a3c_trainer.environments.vnc import games, serve

    def announce(game: games.Game, remote: Remote) -> None:
        keys = ", ".join(keys.replace(" ", "+") or "(none)" for keys in game.keys)
        print(f"{game.describe()}\n  keys:    {keys}")
        viewer = f"{remote.host}:{remote.vnc_port}"
        print(f"  watch:   a VNC viewer at {viewer}, with {passwords.hint()}")
        kwargs = ["--env-kwargs", json.dumps(how.env_kwargs)] if how.env_kwargs else []
        words = ["--env-id", settings.env_id, *kwargs, "--remotes", str(remote)]
        print(f"  train:   {shlex.join(words)}")

    serve.require_fit_password(how.host)
    listeners = [serve.listen(how.host, port) for port in (how.vnc_port, how.rewarder_port)]
    scratch = tempfile.mkdtemp(prefix="a3c-")
    serve.serve(settings, listeners, scratch, announce)


def for_worker(arguments: list[str]) -> NoReturn:
    """The other end of `OwnServer`."""
    machine.limit_blas_threads()
    from a3c_trainer.environments.vnc import serve

    wanted_port, scratch = int(arguments[0]), arguments[1]
    settings = Environment.parse(json.loads(sys.stdin.readline()))
    answer = os.dup(1)
    os.dup2(2, 1)

    def announce(_: object, remote: Remote) -> None:
        os.write(answer, json_line({"remote": remote}))

    def confess(error: RunError) -> None:
        is_final = isinstance(error, UsageError)
        os.write(answer, json_line({"error": str(error), "is_final": is_final}))

    def end_with_parent() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        vnc = serve.listen(LOOPBACK, wanted_port)
    except UsageError:
        vnc = serve.listen(LOOPBACK, 0)
    listeners = [vnc, serve.listen(LOOPBACK, 0)]
    serve.serve(settings, listeners, scratch, announce, confess)
