"""The `ray` process: for each worker, a Ray task that joins the run as a host would.

Ray only places them. It is a process of its own, since Ray ends a driver that has lost its head.
"""

import importlib.machinery
import json
import logging
import signal
import socket
import subprocess
import tempfile
import time
from functools import partial
from typing import Any, NoReturn

import ray

from a3c_trainer.errors import RunError, UsageError
from a3c_trainer.logdir.joinkey import JoinKey
from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.multihost import listening
from a3c_trainer.settings import addresses
from a3c_trainer.settings.groups import Settings
from a3c_trainer.supervisor import deaths, processes
from a3c_trainer.supervisor.link import Link
from a3c_trainer.system.heartbeat import Heartbeat

ROOM_SECONDS = 5.0  # A task that has waited this long for a full cluster is reported.
MAX_FAILURES = 3  # Of one worker's tasks in a row, each soon after its start.
SETTLED_SECONDS = 60.0
RETRY_SECONDS = 30.0  # After that many.
_UNSEATED = ("waiting", "failed")


class Placements:
    def __init__(self, supervisor: Link, orders: dict[str, Any]) -> None:
        self._supervisor, self._orders = supervisor, orders
        self._task = ray.remote(num_cpus=1, max_retries=0, scheduling_strategy="SPREAD")(keep)
        self._tasks: dict[str, tuple[Any, float]] = {}  # And when each was submitted.
        self._failures: dict[str, int] = {}
        self._seated_at: dict[str, float] = {}  # When a task's host was last known to the run.
        self._retry_at: dict[str, float] = {}

    def turn(self, states: dict[str, str]) -> None:
        """`states` has each worker that the run wants."""
        for name in self._tasks.keys() - states.keys():
            ray.cancel(self._tasks.pop(name)[0], force=True)
        for name in states:
            if name not in self._tasks and time.monotonic() > self._retry_at.get(name, 0):
                task = self._task.options(name=name).remote({**self._orders, "name": name})
                self._tasks[name] = task, time.monotonic()
                self._seated_at.pop(name, None)
        tasks = [task for task, _ in self._tasks.values()]
        ended, _ = ray.wait(tasks, num_returns=len(tasks), timeout=0) if tasks else ([], [])
        for name, (task, submitted_at) in list(self._tasks.items()):
            if task in ended:
                del self._tasks[name]
                self._on_end(name, task, time.monotonic() - submitted_at)
        self._cancel_silent_tasks(states)
        self._report_lack_of_room(states)

    def _cancel_silent_tasks(self, states: dict[str, str]) -> None:
        """The run has given up on their hosts, but Ray sees nothing wrong."""
        self._seated_at |= {n: time.monotonic() for n in self._tasks if states[n] not in _UNSEATED}
        long_ago = time.monotonic() - ROOM_SECONDS
        for name, seated_at in list(self._seated_at.items()):
            if states.get(name) == "waiting" and name in self._tasks and seated_at < long_ago:
                ray.cancel(self._tasks[name][0], force=True)
                del self._seated_at[name]

    def _on_end(self, name: str, task: Any, seconds: float) -> None:
        try:
            code, cause = ray.get(task)
        except ray.exceptions.RayError as error:
            code, cause = None, _cause_of(error)
        self._failures[name] = self._failures.get(name, 0) + 1 if seconds < SETTLED_SECONDS else 1
        has_failed = code == UsageError.exit_code or self._failures[name] >= MAX_FAILURES
        self._retry_at[name] = time.monotonic() + (RETRY_SECONDS if has_failed else 0)
        self._tell(name, "failed" if has_failed else "waiting", cause)

    def _report_lack_of_room(self, states: dict[str, str]) -> None:
        old = [n for n, (_, at) in self._tasks.items() if time.monotonic() - at > ROOM_SECONDS]
        waiting = [name for name in old if states[name] == "waiting"]
        if waiting and ray.available_resources().get("CPU", 0) < 1:
            total = ray.cluster_resources().get("CPU", 0)
            # Some of them may have a CPU, and only be slow to start.
            if (lacking := len(self._tasks) - int(total)) > 0:
                text = (
                    f"the Ray cluster has {total:g} CPUs, and {len(states)} workers need one each"
                )
                self._supervisor.send("shortage", text=f"{text}: {lacking} must wait for room")
            elif min(time.monotonic() - self._tasks[n][1] for n in waiting) > 6 * ROOM_SECONDS:
                text = f"all {total:g} CPUs of the Ray cluster are in use"
                self._supervisor.send("shortage", text=f"{text}: {len(waiting)} must wait for room")

    def _tell(self, name: str, state: str, cause: str) -> None:
        print(f"{name}: {cause}")
        self._supervisor.send("placement", name=name, state=state, cause=cause)


def _cause_of(error: Exception) -> str:
    text = " ".join(str(error).split())
    what = "its Ray node was lost" if "NodeDied" in type(error).__name__ else "its Ray task ended"
    return f"{what} ({type(error).__name__}: {text[-300:]})"


def keep(orders: dict[str, Any]) -> tuple[int, str]:
    """The task. Returns its host's exit code, and why it ended."""
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        code = subprocess.run(
            processes.a3c_command("_join_from_ray"),
            input=json.dumps(orders).encode(),
            stderr=errors,
            preexec_fn=partial(processes.signal_when_parent_dies, signal.SIGKILL),
        ).returncode
        errors.seek(0)
        output = errors.read()
    _, has_error, error = output.rpartition("error: ")
    cause = error.strip()[: deaths.MAX_CAUSE] if has_error else ""
    return code, f"on {socket.gethostname()}: {cause or deaths.cause_of_death(code, output, None)}"


def users_modules(settings: Settings) -> list[str]:
    """The files or packages of the environment, the model and the algorithm, unless installed."""
    named = settings.env.env_id, settings.model.model or "", settings.run.algo
    names = [name.rpartition(":")[0] for name in named]
    paths = []
    for name in dict.fromkeys(name.partition(".")[0] for name in names if name):
        if spec := importlib.machinery.PathFinder.find_spec(name, settings.env.import_paths):
            paths += [next(iter(spec.submodule_search_locations or []), None) or str(spec.origin)]
    return paths


def serve(run: RunDir, launch: Launch, heartbeat: Heartbeat) -> NoReturn:
    settings = run.read_settings()
    assert settings.run.ray_address and settings.run.listen
    own_address = listening.address_towards_ray(settings.run.ray_address)
    ray.init(
        address=settings.run.ray_address,
        runtime_env={"py_modules": modules} if (modules := users_modules(settings)) else None,
        log_to_driver=False,
        logging_level=logging.WARNING,
    )
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Ray's handler would wait for a lost head.
    print(f"connected to Ray at {settings.run.ray_address}")
    if addresses.is_loopback(
        own_address
    ):  # The head is on this machine, and Ray knows its address.
        own_address = ray.util.get_node_ip_address()
    gate = listening.as_seen_from(settings.run.listen, own_address)
    supervisor = Link.connect(launch.supervisor_socket)
    placements = Placements(supervisor, {"gate": gate, "key": JoinKey.read(run.join_key)})
    while not supervisor.closed:
        supervisor.send("seats")
        time.sleep(0.5)
        for message in supervisor.receive()[-1:]:
            placements.turn(message["states"])
        heartbeat.worked()
    raise RunError("the supervisor is gone")
