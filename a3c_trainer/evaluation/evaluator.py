"""The `eval` process of `--evaluate-every`: it plays the checkpoints that the server hands it."""

import time
from collections.abc import Callable

from a3c_trainer.logdir import passwords
from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.ps.client import Client
from a3c_trainer.ps.messages import Played
from a3c_trainer.settings.groups import Settings
from a3c_trainer.settings.playing import Playing
from a3c_trainer.supervisor import processes
from a3c_trainer.system import tensorflow_setup
from a3c_trainer.system.heartbeat import Heartbeat

ASK_SECONDS = 0.2


class Evaluator:
    def __init__(self, settings: Settings, launch: Launch, on_progress: Callable[[], None]) -> None:
        from a3c_trainer.evaluation.policy import Policy

        self._settings, self._on_progress = settings, on_progress
        self._told_at = 0.0
        self._policy = Policy(settings.beside_the_workers())
        self.server = Client(launch.server_address, launch.run_id, "eval", on_progress)

    def play_what_is_due(self, on_played: Callable[[], None] = lambda: None) -> None:
        from a3c_trainer.evaluation.episodes import evaluate

        policy, played = self._policy, None
        while due := self.server.examine(played):
            if played:
                on_played()
            policy.steps, params, policy._longest = due
            policy._take(params, self.server.statistics)
            settings = self._settings.replace(**self.server.changes.values)
            policy._settings, how = (
                settings.beside_the_workers().env,
                Playing.during(settings, due[0]),
            )
            result = evaluate(policy, how, self._on_step, on_progress=self._on_step)
            cuts = f", with {sum(result.cut)} episodes cut" * any(result.cut)
            print(f"evaluation at step {policy.steps:,}: a mean return of {result.mean:.4g}{cuts}")
            played = Played(policy.steps, result.returns, result.info, result.cut)
        on_played()

    def _on_step(self, *_: object) -> None:
        self._on_progress()
        if time.monotonic() - self._told_at > ASK_SECONDS:
            self._told_at = time.monotonic()
            self.server.say_still_playing()


def serve(run: RunDir, launch: Launch, heartbeat: Heartbeat) -> None:
    processes.offer_to_oom_killer()
    tensorflow_setup.load(uses_gpu=False)
    passwords.recall(run)
    evaluator = Evaluator(run.read_settings(), launch, heartbeat.tick)
    while True:
        evaluator.play_what_is_due(heartbeat.worked)
        time.sleep(ASK_SECONDS)
