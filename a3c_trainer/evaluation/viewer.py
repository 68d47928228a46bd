"""The `view` process of `--visualise`: it plays with the newest weights, in a window.

It has an environment of its own, so drawing can neither slow a worker down nor kill one.
"""

import time

from a3c_trainer.evaluation import episodes
from a3c_trainer.evaluation.policy import Policy
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.ps.client import Client
from a3c_trainer.settings.groups import MAX_EPISODE_STEPS
from a3c_trainer.system.heartbeat import Heartbeat

REFRESH_SECONDS = 1.0


def watch(run: RunDir, heartbeat: Heartbeat) -> None:
    launch, policy = run.read_launch(), Policy(run.read_settings())
    assert launch
    server = Client(launch.server_address, launch.run_id, "view", heartbeat.tick)
    while not (params := server.peek()):
        time.sleep(REFRESH_SECONDS)
    policy.params, refreshed = params, time.monotonic()
    for _ in episodes.play(policy, seed=None, max_episode_steps=MAX_EPISODE_STEPS, visualise=True):
        heartbeat.worked()
        if time.monotonic() - refreshed > REFRESH_SECONDS:
            policy.params, refreshed = server.peek() or policy.params, time.monotonic()
