"""The supervisor of a machine that has joined a run: it reports on its workers, and obeys."""

import os
import time
from typing import Any

import msgspec

from a3c_trainer.errors import RunError
from a3c_trainer.logdir import passwords
from a3c_trainer.logdir.rundir import Launch, RunDir, write_json
from a3c_trainer.multihost.uplink import Uplink
from a3c_trainer.settings.groups import MAX_WORKERS, Settings
from a3c_trainer.supervisor import guests, view
from a3c_trainer.supervisor.member import Member
from a3c_trainer.supervisor.supervisor import Supervisor
from a3c_trainer.system import machine
from a3c_trainer.system.background import Background

REPORT_SECONDS = 0.5
TRACEBACK_BUDGET = 2**17  # Characters in one report.


class Host(Supervisor):
    def __init__(
        self, uplink: Uplink, invitation: dict[str, Any], settings: Settings, wants: int | str
    ) -> None:
        """It `wants` a count of workers, or on Ray one worker by name."""
        self._uplink, self._wants, self._run_id = uplink, wants, invitation["run"]
        self._orders = uplink.ask("report", guests.LOST_SECONDS, **self._report([]))
        self._heard_at, self._reported_at, self._is_cut_off = time.monotonic(), 0.0, False
        self._screen = Background()

        # Keepers and workers find all that they need in this, as in a log directory.
        run = RunDir(machine.private_directory())
        everybody = min(MAX_WORKERS, self._orders.get("num_workers", 1))
        run.write_settings(settings.replace(num_workers=everybody))
        uplink.key.write(run.join_key)
        if settings.env.is_remote:
            passwords.save(run, None)
        here = Launch(
            run_id=self._run_id,
            number=invitation["launch"] + (self._orders.get("ticket", 0) << 16),
            sockets=str(run),
            started=time.monotonic(),
            seconds_before=0.0,
            working_dir=os.getcwd(),
            inode=run.path.stat().st_ino,
            gate=uplink.address,
        )
        write_json(run.launch, here)
        super().__init__(run, here)

    def _begin(self) -> None:
        self._set_members(list(self._orders.get("workers", [])))
        names = ", ".join(self._members)
        self._tell(f"joined {self._uplink.address} as {names}; their output is in {self._run}")

    def _tell(self, text: str, traceback: str = "") -> None:
        self._screen.write(1, view.log_entry(text, traceback))

    def _keep_in_touch(self, was_away: bool) -> None:
        now, address = time.monotonic(), self._uplink.address
        if was_away:
            self._heard_at = now
        if now - self._reported_at > REPORT_SECONDS:
            self._reported_at = now
            self._uplink.send("report", **self._report(self._workers))
        if (orders := self._uplink.receive()) and orders["kind"] == "report":
            for name, count in orders.get("workers", {}).items():
                if count > self._orders["workers"][name]:
                    self._tell(f"restarting {name} on request")
                    self._members[name].restart()
            self._orders, self._heard_at = orders, now
        silence = now - self._heard_at
        if silence > guests.patience(self._settings.run.hang_timeout):
            raise RunError(f"nothing has come from {address} for {silence:.0f} s: giving up")
        if self._is_cut_off != (silence > guests.LOST_SECONDS):
            self._is_cut_off = not self._is_cut_off
            self._tell(f"{address} {'does not answer; waiting' if self._is_cut_off else 'is back'}")

    def _judge(self) -> None:
        if "ended" in self._orders:
            state, reason = self._orders["ended"]
            if state == "failed":
                raise RunError(f"the run failed: {reason}")
            self._tell(f"the run has {state}: {reason}")
            self._conclude(state, reason)
        elif not self._orders["workers"]:
            raise RunError("the run has no more place for this machine's workers")
        # On Ray we stay, for `a3c restart`.
        elif isinstance(self._wants, int) and all(w.state == "failed" for w in self._workers):
            raise RunError(f"every worker here has failed: {self._workers[0].last_error}")

    def _shut_down(self) -> None:
        self._uplink.send("report", **self._report(self._workers, is_leaving=True))
        super()._shut_down()
        self._screen.drain(1)

    def _report(self, workers: list[Member], is_leaving: bool = False) -> dict[str, Any]:
        each = msgspec.to_builtins([worker.describe() for worker in workers])
        for death in filter(None, (worker["last_death"] for worker in each)):
            death["traceback"] = death["traceback"][-TRACEBACK_BUDGET // len(each) :]
        return dict(run=self._run_id, wants=self._wants, processes=each, is_leaving=is_leaving)  # noqa: C408
