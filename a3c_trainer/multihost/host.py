"""A machine that has joined a run: it keeps its own workers, and reports on them."""

import os
import shutil
import time
from typing import Any

import msgspec

from a3c_trainer.errors import INTERRUPTED, RunError
from a3c_trainer.logdir import passwords
from a3c_trainer.logdir.rundir import Launch, RunDir, write_json
from a3c_trainer.multihost.uplink import Uplink
from a3c_trainer.settings.groups import MAX_WORKERS, Settings
from a3c_trainer.supervisor import guests, processes
from a3c_trainer.supervisor.group import ProcessGroup
from a3c_trainer.supervisor.launchers import Local
from a3c_trainer.supervisor.link import Link, Message
from a3c_trainer.supervisor.member import Member
from a3c_trainer.supervisor.view import View
from a3c_trainer.system import machine

REPORT_SECONDS = 0.5
TRACEBACK_BUDGET = 2**17  # Characters in one report.


class Host:
    def __init__(
        self, uplink: Uplink, invitation: dict[str, Any], settings: Settings, wants: int | str
    ) -> None:
        """It `wants` a count of workers, or on Ray one worker by name."""
        self._uplink, self._wants, self._run_id = uplink, wants, invitation["run"]
        self._hang_timeout = settings.run.hang_timeout
        self._patience = guests.patience(settings.run.hang_timeout)
        self._orders = uplink.ask("report", guests.LOST_SECONDS, **self._report([]))
        self._signals: list[int] = []
        self._view = View(is_plain=True)

        # Keepers and workers find all that they need in this, as in a log directory.
        self._run = run = RunDir(machine.private_directory())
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
        self._group = ProcessGroup(run, here, Local(run), self._tell, self._answer)

    def run(self) -> int:
        processes.handle_endings(lambda signum, _: self._signals.append(signum))
        try:
            return self._keep_workers()
        finally:
            self._uplink.send("report", **self._report(self._group.workers, is_leaving=True))
            self._group.shut_down("stopped")
            self._view.close()
            shutil.rmtree(self._run.path, ignore_errors=True)

    def _keep_workers(self) -> int:
        group, address = self._group, self._uplink.address
        group.set_members(list(self._orders.get("workers", [])))
        self._tell(
            f"joined {address} as {', '.join(group.members)}; their output is in {self._run}"
        )
        heard_at, reported_at, is_cut_off = time.monotonic(), 0.0, False
        while not self._signals:
            if "ended" in self._orders:
                state, reason = self._orders["ended"]
                if state == "failed":
                    raise RunError(f"the run failed: {reason}")
                self._tell(f"the run has {state}: {reason}")
                return 0
            if not self._orders["workers"]:
                raise RunError("the run has no more place for this machine's workers")
            # On Ray we stay, for `a3c restart`.
            if isinstance(self._wants, int) and all(w.state == "failed" for w in group.workers):
                raise RunError(f"every worker here has failed: {group.workers[0].last_error}")

            if group.turn(self._hang_timeout):
                heard_at = time.monotonic()
            if time.monotonic() - reported_at > REPORT_SECONDS:
                reported_at = time.monotonic()
                self._uplink.send("report", **self._report(self._group.workers))
            if (orders := self._uplink.receive()) and orders["kind"] == "report":
                self._obey(orders)
                heard_at = time.monotonic()
            silence = time.monotonic() - heard_at
            if silence > self._patience:
                raise RunError(f"nothing has come from {address} for {silence:.0f} s: giving up")
            if is_cut_off != (silence > guests.LOST_SECONDS):
                is_cut_off = not is_cut_off
                self._tell(f"{address} {'does not answer; waiting' if is_cut_off else 'is back'}")
        return INTERRUPTED

    def _obey(self, orders: dict[str, Any]) -> None:
        for name, count in orders.get("workers", {}).items():
            if count > self._orders["workers"][name]:
                self._tell(f"restarting {name} on request")
                self._group.members[name].restart()
        self._orders = orders

    def _report(self, workers: list[Member], is_leaving: bool = False) -> dict[str, Any]:
        each = msgspec.to_builtins([worker.describe() for worker in workers])
        for death in filter(None, (worker["last_death"] for worker in each)):
            death["traceback"] = death["traceback"][-TRACEBACK_BUDGET // len(each) :]
        return dict(run=self._run_id, wants=self._wants, processes=each, is_leaving=is_leaving)  # noqa: C408

    def _answer(self, link: Link, message: Message) -> None:
        if message["kind"] == "hello":
            self._group.attach(self._group.members[message["name"]], link, message)

    def _tell(self, text: str, traceback: str = "") -> None:
        self._view.say(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {text}\n{traceback}".rstrip())
