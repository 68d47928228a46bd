"""The `view` process of `--visualise`: it plays with the newest weights, in a window.

It has an environment of its own, so drawing can neither slow a worker down nor kill one.
"""

import signal
import time

from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.ps.client import Client
from a3c_trainer.settings.fields import HUGE
from a3c_trainer.settings.playing import Playing
from a3c_trainer.supervisor import processes
from a3c_trainer.system import tensorflow_setup
from a3c_trainer.system.heartbeat import Heartbeat

REFRESH_SECONDS = 1.0


def serve(run: RunDir, launch: Launch, heartbeat: Heartbeat) -> None:
    processes.offer_to_oom_killer()
    tensorflow_setup.load(uses_gpu=False)
    from a3c_trainer.evaluation.episodes import play
    from a3c_trainer.evaluation.policy import Policy

    policy, refreshed = Policy(run.read_settings().replace(envs_per_worker=1)), 0.0
    server = Client(launch.server_address, launch.run_id, "view", heartbeat.tick)
    while not (params := server.peek()):
        time.sleep(REFRESH_SECONDS)
    policy._take(params, server.statistics)
    try:
        for _ in play(policy, Playing(episodes=HUGE, visualise=True)):
            heartbeat.worked()
            if time.monotonic() - refreshed > REFRESH_SECONDS:
                params, refreshed = server.peek() or params, time.monotonic()
                policy._take(params, server.statistics)
    except KeyboardInterrupt:  # The window was closed, so it must stay stopped.
        signal.raise_signal(signal.SIGINT)
