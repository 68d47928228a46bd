"""The `ray` process: for each worker, a Ray task that joins the run as a host would.

Ray only places them. It is a process of its own, since Ray ends a driver that has lost its head.
"""

import collections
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

import msgspec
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


class _Placement(msgspec.Struct):
    """A worker's task, if it has one now, and how its earlier ones fared."""

    task: Any = None
    submitted_at: float = 0.0
    seated_at: float | None = None  # When the task's host was last known to the run.
    failures: int = 0
    retry_at: float = 0.0


class Placements:
    def __init__(self, supervisor: Link, orders: dict[str, Any]) -> None:
        self._supervisor, self._orders = supervisor, orders
        self._keep = ray.remote(num_cpus=1, max_retries=0, scheduling_strategy="SPREAD")(keep)
        self._workers = collections.defaultdict[str, _Placement](_Placement)

    def turn(self, states: dict[str, str]) -> None:
        """`states` has each worker that the run wants."""
        for name, worker in self._workers.items():
            if worker.task and name not in states:
                ray.cancel(worker.task, force=True)
                worker.task = None
        tasks = [worker.task for worker in self._workers.values() if worker.task]
        ended, _ = ray.wait(tasks, num_returns=len(tasks), timeout=0) if tasks else ([], [])
        for name, state in states.items():
            worker, now = self._workers[name], time.monotonic()
            if not worker.task:
                if now > worker.retry_at:
                    orders = {**self._orders, "name": name}
                    worker.task = self._keep.options(name=name).remote(orders)
                    worker.submitted_at, worker.seated_at = now, None
            elif worker.task in ended:
                self._on_end(name, worker)
            elif state not in ("waiting", "failed"):
                worker.seated_at = now
            elif state == "waiting" and worker.seated_at and now - worker.seated_at > ROOM_SECONDS:
                # The run has given up on its host, but Ray sees nothing wrong.
                ray.cancel(worker.task, force=True)
                worker.seated_at = None
        self._report_lack_of_room(states)

    def _on_end(self, name: str, worker: _Placement) -> None:
        try:
            code, cause = ray.get(worker.task)
        except ray.exceptions.RayError as error:
            code, cause = None, _cause_of(error)
        worker.task, now = None, time.monotonic()
        worker.failures = worker.failures + 1 if now - worker.submitted_at < SETTLED_SECONDS else 1
        has_failed = code == UsageError.exit_code or worker.failures >= MAX_FAILURES
        worker.retry_at = now + (RETRY_SECONDS if has_failed else 0)
        print(f"{name}: {cause}")
        state = "failed" if has_failed else "waiting"
        self._supervisor.send("placement", name=name, state=state, cause=cause)

    def _report_lack_of_room(self, states: dict[str, str]) -> None:
        ages = {n: time.monotonic() - w.submitted_at for n, w in self._workers.items() if w.task}
        waits = [age for n, age in ages.items() if states[n] == "waiting" and age > ROOM_SECONDS]
        if waits and ray.available_resources().get("CPU", 0) < 1:
            cpus = ray.cluster_resources().get("CPU", 0)
            # Some of them may have a CPU, and only be slow to start.
            if (lacking := len(ages) - int(cpus)) > 0:
                text = f"the Ray cluster has {cpus:g} CPUs, and {len(states)} workers need one each"
                self._supervisor.send("shortage", text=f"{text}: {lacking} must wait for room")
            elif min(waits) > 6 * ROOM_SECONDS:
                text = f"all {cpus:g} CPUs of the Ray cluster are in use"
                self._supervisor.send("shortage", text=f"{text}: {len(waits)} must wait for room")


def _cause_of(error: Exception) -> str:
    text = " ".join(str(error).split())
    what = "its Ray node was lost" if "NodeDied" in type(error).__name__ else "its Ray task ended"
    return f"{what} ({type(error).__name__}: {text[-300:]})"


def keep(orders: dict[str, Any]) -> tuple[int, str]:
    """Run a host, as a Ray task. Returns its exit code, and why it ended."""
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
    if addresses.is_loopback(own_address):  # The head is here, and Ray knows our address.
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
