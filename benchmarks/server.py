"""The parameter server alone, fed by workers that compute nothing."""

import contextlib
import math
import multiprocessing
import socket
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import msgspec
import numpy as np
import psutil
import zmq
from numpy.typing import NDArray

from a3c_trainer.a3c import A3C
from a3c_trainer.logdir import joinkey
from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.multihost import listening
from a3c_trainer.multihost.gate import Gate
from a3c_trainer.ps import messages
from a3c_trainer.ps.accumulator import GradientAccumulator
from a3c_trainer.ps.client import Client, Guest
from a3c_trainer.ps.server import Server
from a3c_trainer.ps.shared import Shared
from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.trajectory import Arrays, Rollout, Trajectory
from a3c_trainer.settings.groups import Settings
from a3c_trainer.supervisor import processes
from a3c_trainer.supervisor.link import Link
from a3c_trainer.system import machine
from a3c_trainer.system.heartbeat import Heartbeat
from benchmarks.runs import recorded

WEIGHTS = 207_127  # Of the default network on Pong.
WORKER_RATE, ACTING = 1000, 0.75  # Steps a second, and the share of its time that it acts.
WARM_UP_SECONDS, SECONDS = 4, 10
AT_ONCE = 8  # With one request in flight, we would time the round trip, and not the server.


def _serve(run: RunDir, launch: Launch) -> None:
    cpus = run.read_settings().run.num_workers  # As if each worker had one.
    Server(run, launch, Heartbeat.create(), lambda kind, **fields: None, cpus).serve(lambda: False)


def _keep_gate(run: RunDir, launch: Launch) -> None:
    ours, _unused = socket.socketpair()
    Gate(run, launch, Link(ours)).serve(lambda: None)


@contextlib.contextmanager
def _started(settings: Settings) -> Iterator[tuple[RunDir, Launch, dict[str, psutil.Process]]]:
    machine.limit_blas_threads()
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as ending:
        run, started = RunDir(directory), {}
        run.write_settings(settings)
        joinkey.ensure(run)
        launch = Launch("benchmark", 0, directory, time.monotonic(), 0.0, directory, 0)
        for name, job in {
            "server": _serve,
            **({"gate": _keep_gate} if settings.run.listen else {}),
        }.items():
            process = multiprocessing.get_context("spawn").Process(target=job, args=(run, launch))
            process.start()
            ending.callback(process.kill)
            started[name] = psutil.Process(process.pid)
        yield run, launch, started


class Idler:
    """It sends a worker's messages at a worker's pace, but computes and copies nothing."""

    def __init__(self, launch: Launch, name: str, settings: Settings) -> None:
        self.socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.connect(launch.server_address)
        self._me: dict[str, Any] = {"run": launch.run_id, "name": name, "token": name, "serial": 0}
        self._length = settings.learning.rollout_length
        self._period = self._length / WORKER_RATE
        (counts := GradientAccumulator()).add_counts(
            rollout := _rollout(settings), _layout(settings)
        )
        self._moments = counts.arrays()
        gradient = np.random.default_rng(0).standard_normal(WEIGHTS, np.float32)
        shapes = messages.Shapes([[WEIGHTS]], list(rollout.trajectory.observations.shape[2:]))
        self._send(messages.Join(shapes), {"flat": gradient})
        self.receive()
        self._me["epoch"] = self._reply.epoch
        mailbox = Shared.open(name, self._reply.mailbox)
        assert mailbox
        mailbox.array[:] = gradient

    def receive(self) -> None:
        header, _ = messages.decode(self.socket.recv_multipart(copy=False))
        self._reply = messages.read(header, messages.Reply)
        self._count = max(1, math.ceil(self._reply.pace / self._period))
        self.has_gradient, self.due = True, time.monotonic() + (self._count - ACTING) * self._period

    def push(self) -> int:
        """Returns the steps that it has pushed."""
        version, steps = self._reply.version, self._count * self._length
        scalars = {f"model/loss_{n}": 1.0 for n in range(10)}
        push = messages.Push(version, steps, 0, [], scalars, [], self._count, in_mailbox=True)
        self._send(push, self._moments)
        self.has_gradient, self.due = False, time.monotonic() + ACTING * self._period
        return steps

    def pull(self) -> None:
        self._send(messages.Pull(self._reply.version, can_read_shared=True), {})
        self.due = math.inf

    def _send(self, request: messages.Request, arrays: Arrays) -> None:
        self._me["serial"] += 1
        signed = msgspec.structs.replace(request, **self._me)
        self.socket.send_multipart(messages.encode(signed, arrays))


def capacity(_: list[int]) -> None:
    for workers in (32, 128):
        settings = Settings.parse({"num_workers": workers})
        with recorded(f"server-{workers}") as record, _started(settings) as (_, launch, started):
            idlers = [Idler(launch, n, settings) for n in processes.worker_names(settings.run)]
            _play(idlers, WARM_UP_SECONDS)
            before = sum(started["server"].cpu_times()[:2])
            pushes = _play(idlers, SECONDS)
            cpu = sum(started["server"].cpu_times()[:2]) - before
            record["pushes_per_second"] = round(len(pushes) / SECONDS)
            record["steps_per_second"] = round(sum(pushes) / SECONDS)
            record["server_cpu_ms_per_push"] = round(1000 * cpu / len(pushes), 2)
            for idler in idlers:
                idler.socket.close(0)


def _play(idlers: list[Idler], seconds: float) -> list[int]:
    """The steps of each push."""
    began, pushes, asking = time.monotonic(), [], set[Idler]()
    for number, idler in enumerate(idlers):  # Real workers are not in step with each other.
        idler.due = max(idler.due, began + number / WORKER_RATE)
    while (now := time.monotonic()) < began + seconds or asking:
        for idler in idlers:
            if idler.due > now or now >= began + seconds:
                continue
            if idler.has_gradient:
                pushes.append(idler.push())
            else:
                idler.pull()
                asking.add(idler)
        owners = {idler.socket: idler for idler in asking}
        if not asking:
            time.sleep(0.001)
        for ready, _ in zmq.zmq_poll([(one, zmq.POLLIN) for one in owners], 1) if asking else []:
            owners[ready].receive()
            asking.remove(owners[ready])
    return pushes


def _layout(settings: Settings) -> Layout:
    side = settings.env.frame_size
    return Layout(images=((side, side, 1),), depth=settings.env.frame_stack)


def _rollout(settings: Settings) -> Rollout:
    ones = np.ones((settings.learning.rollout_length, settings.run.num_envs), np.float32)
    frames = np.zeros(
        (2, 1, *_layout(settings).shape), np.uint8
    )  # Only their moments travel, so few will do.
    arrays = dict.fromkeys(Trajectory._fields, ones) | {"observations": frames}
    return Rollout(Trajectory.from_arrays(arrays), 0, [])


def capacity_through_gate(_: list[int]) -> None:
    """128 joined workers, with encryption: sending every gradient, and summing them."""
    for name, rate in (("gate", 1e9), ("gate-summing", 50)):
        settings = Settings.parse(
            {"num_workers": 128, "listen": "127.0.0.1:0", "max_push_rate": rate}
        )
        settings = settings.replace(listen=listening.address_for(settings.run))
        with (
            recorded(name, max_push_rate=rate) as record,
            _started(settings) as (run, launch, started),
        ):
            guest = Guest(joinkey.JoinKey.read(run.join_key), host=1, cpus=128)
            address, names = f"tcp://{settings.run.listen}", processes.worker_names(settings.run)
            clients = [Client(address, launch.run_id, name, guest=guest) for name in names]
            record |= _feed(clients, settings, started)


def _feed(
    clients: list[Client], settings: Settings, watched: dict[str, psutil.Process]
) -> dict[str, float]:
    """The workers take turns, so each push is late by about one of each of the others."""
    gradient = np.random.default_rng(0).standard_normal(WEIGHTS, np.float32)
    rollout = _rollout(settings)
    a3c = A3C.Settings()
    pushes_per_rollout = max(1, round(a3c.reuse * rollout.steps / a3c.batch_size))
    for client in clients:
        client.join([gradient], _layout(settings))

    def counters() -> NDArray[np.float64]:
        """Seconds, bytes on loopback, and then each process's seconds of CPU."""
        cpu = [sum(process.cpu_times()[:2]) for process in watched.values()]
        return np.array(
            [time.monotonic(), psutil.net_io_counters(pernic=True)["lo"].bytes_sent, *cpu]
        )

    def play(share: list[Client], until: float) -> tuple[int, int]:
        """The gradients offered, and the pushes that carried them."""
        rounds = pushes = 0
        while time.monotonic() < until:
            for client in share:
                if not rounds % pushes_per_rollout:
                    client.count(rollout)
                client.push(gradient, {})
                pushes += not client.is_summing
                client.pull()
            rounds += 1
        return rounds * len(share), pushes

    shares = [clients[first::AT_ONCE] for first in range(AT_ONCE)]
    with ThreadPoolExecutor(AT_ONCE) as threads:
        for seconds in (WARM_UP_SECONDS, SECONDS):
            before = counters()
            played = list(threads.map(partial(play, until=before[0] + seconds), shares))
    elapsed, sent, *cpu = counters() - before
    for client in clients:
        client.close()
    gradients, pushes = np.sum(played, axis=0)
    steps = gradients * rollout.steps / pushes_per_rollout
    return {
        "pushes_per_second": round(pushes / elapsed),
        "steps_per_second": round(steps / elapsed),
        "bytes_per_push_both_ways": round(sent / pushes),
        **{
            f"{n}_cpu_ms_per_push": round(float(1000 * s / pushes), 2)
            for n, s in zip(watched, cpu, strict=True)
        },
    }
