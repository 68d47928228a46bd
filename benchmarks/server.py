"""The parameter server alone, fed as fast as it answers by workers that compute nothing."""

import multiprocessing
import tempfile
import time

import numpy as np
import psutil

from a3c_trainer import machine
from a3c_trainer.config import Settings
from a3c_trainer.heartbeat import Heartbeat
from a3c_trainer.params.client import Client
from a3c_trainer.params.server import Server
from a3c_trainer.rollout import Rollout, Sequences
from a3c_trainer.rundir import Launch, RunDir
from benchmarks.runs import recorded

WEIGHTS = 207_127  # Of the default network on Pong.
WARM_UP_SECONDS, SECONDS = 4, 8


def _serve(run: RunDir, launch: Launch) -> None:
    cpus = run.read_settings().num_workers  # As if each worker had one.
    Server(run, launch, Heartbeat.create(), lambda kind, **fields: None, cpus).serve(lambda: False)


def capacity(_: list[int]) -> None:
    machine.limit_blas_threads()
    for workers in (32, 128):
        with recorded(f"server-{workers}") as record, tempfile.TemporaryDirectory() as directory:
            run, settings = RunDir(directory), Settings(num_workers=workers)
            run.write_settings(settings)
            launch = Launch("benchmark", 0, directory, time.monotonic(), 0.0, directory, 0)
            server = multiprocessing.get_context("spawn").Process(target=_serve, args=(run, launch))
            server.start()
            try:
                record |= _feed(launch, settings, psutil.Process(server.pid))
            finally:
                server.kill()


def _feed(launch: Launch, settings: Settings, server: psutil.Process) -> dict[str, float]:
    """The workers take turns, so each push is as late as it can be: by all the others'."""
    gradient = np.random.default_rng(0).standard_normal(WEIGHTS, np.float32)
    shape = (settings.frame_size, settings.frame_size, settings.frame_stack)
    ones = np.ones((settings.rollout_length, settings.num_envs), np.float32)
    frames = np.zeros((2, 1, *shape), np.uint8)  # Only their moments travel, so few will do.
    rollout = Rollout(Sequences._make([frames, *[ones] * 8]), 0, [])
    pushes_per_rollout = settings.gradient_plan()[0]
    clients = [
        Client(launch.server_address, launch.run_id, f"w-{task}")
        for task in range(settings.num_workers)
    ]
    for client in clients:
        client.join([gradient], shape)

    for seconds in (WARM_UP_SECONDS, SECONDS):
        rounds, started, cpu = 0, time.monotonic(), sum(server.cpu_times()[:2])
        while time.monotonic() - started < seconds:
            for client in clients:
                client.push(gradient, {}, None if rounds % pushes_per_rollout else rollout)
                client.pull()
            rounds += 1
    pushes, elapsed = rounds * len(clients), time.monotonic() - started
    for client in clients:
        client.close()
    return {
        "pushes_per_second": round(pushes / elapsed),
        "steps_per_second": round(pushes / elapsed * rollout.steps / pushes_per_rollout),
        "server_cpu_ms_per_push": round(1000 * (sum(server.cpu_times()[:2]) - cpu) / pushes, 2),
    }
