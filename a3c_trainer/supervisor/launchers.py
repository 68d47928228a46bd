"""Where keepers run: in tmux windows, or out of sight."""

import contextlib
import itertools
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from subprocess import DEVNULL

from a3c_trainer.errors import RunError, UsageError
from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.supervisor import processes
from a3c_trainer.supervisor.processes import Identity
from a3c_trainer.system import inheritance, machine

_PANE_VARIABLES = ("TERM", "TMUX", "TMUX_PANE")
_CLEAN_SHELL = 'exec env -i TERM="$TERM" TMUX="$TMUX" TMUX_PANE="$TMUX_PANE" /bin/sh "$0"'


def spawn(run: RunDir, name: str, command: list[str]) -> Identity | None:
    """Start a command out of sight, with our environment. None if it did not start."""
    with open(run.open_output(name), "wb") as errors, contextlib.suppress(OSError):
        # Its own session, so that the terminal's signals reach the supervisor alone.
        process = subprocess.Popen(
            command, stdin=DEVNULL, stdout=DEVNULL, stderr=errors, start_new_session=True
        )
        return processes.identify(process.pid)
    return None


class Tmux:
    """Opens windows in the session that this process runs in."""

    def __init__(self, run: RunDir, launch: Launch) -> None:
        self._run, self._launch = run, launch
        self._pane = os.environ["TMUX_PANE"]
        where = _tmux("display-message", "-p", "-t", self._pane, "#{session_id} #{session_name}")
        self._session_id, self.session = where.split(" ", 1)

    def spawn(self, name: str, command: list[str]) -> Identity | None:
        try:
            pane, pid = _tmux(
                *("new-window", "-d", "-t", f"{self._session_id}:", "-n", name),
                *("-P", "-F", "#{pane_id} #{pane_pid}"),
                *_window_command(self._run, self._launch, name, command),
            ).split()
            _tmux("set-option", "-w", "-t", pane, "remain-on-exit", "off")
        except (RunError, OSError):
            return None
        return processes.identify(int(pid))

    def close_own_window(self) -> None:
        """The session goes with its last window. Windows that the user added are theirs."""
        subprocess.run(["tmux", "kill-pane", "-t", self._pane], capture_output=True, timeout=10)


class ForkServer:
    """A handle on the fork server. It can begin to import before the launch has any sockets."""

    def __init__(self, run: RunDir) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        if sys.platform != "linux":  # Elsewhere, the system's libraries do not survive a fork.
            return
        machine.allow_many_files()
        self._door = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        room = " " * 32  # For the longer command lines of its forks.
        with contextlib.suppress(OSError):
            self._process = subprocess.Popen(
                processes.a3c_command("_fork_server", str(self._door.fileno()), str(run), room),
                env={**os.environ, "PYTHONUNBUFFERED": "1"},
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=DEVNULL,
                stderr=DEVNULL,
                pass_fds=[self._door.fileno()],
                start_new_session=True,
            )

    def open(self, launch: Launch) -> None:
        """From now on, keepers can queue at its socket while it imports."""
        if self._process and self._process.stdin and self._door.fileno() >= 0:
            with contextlib.suppress(OSError), self._door:
                self._door.bind(launch.fork_server)
                self._door.listen(socket.SOMAXCONN)
                self._process.stdin.write(b"\n")

    def close(self) -> None:
        """The forks that it has made go on."""
        if process := self._process:
            self._process = None
            self._door.close()
            process.kill()
            process.communicate()


def require_tmux() -> None:
    if shutil.which("tmux") is None:
        raise UsageError(
            "tmux is not installed: install it (`sudo apt-get install tmux` or "
            "`brew install tmux`), or run without it by adding `-m nohup`"
        )


def attach_command(session: str) -> str:
    """Inside tmux, `attach` refuses to nest."""
    verb = "switch-client" if os.environ.get("TMUX") else "attach"
    return shlex.join(["tmux", verb, "-t", session])


def open_session(run: RunDir, launch: Launch, command: list[str]) -> Identity | None:
    """Run the supervisor in a new session: `a3c`, or the first of `a3c-2`, ... that is free."""
    window = _window_command(run, launch, "supervisor", command)
    number, attempts = 1, itertools.count()
    while True:
        session = "a3c" if number == 1 else f"a3c-{number}"
        try:
            pid, *exits = _tmux(
                *("new-session", "-d", "-s", session, "-n", "status", "-P", "-F", "#{pane_pid}"),
                *window,
                # In the same call, or the user's configuration might destroy the session first.
                *(";", "show-options", "-sv", "exit-unattached"),
                *(";", "set-option", "-s", "exit-unattached", "off"),
                *(";", "set-option", "-t", f"={session}:", "destroy-unattached", "off"),
                *(";", "set-option", "-w", "-t", f"={session}:", "remain-on-exit", "off"),
            ).split()
            if exits == ["on"]:
                print("Note: tmux's exit-unattached would end the run, so it is now off.")
            return processes.identify(int(pid))
        except RunError as error:
            if "duplicate session" in str(error):
                number += 1
            elif next(attempts) == 3:  # A server that has just lost its last session is exiting.
                raise


def _window_command(run: RunDir, launch: Launch, name: str, command: list[str]) -> list[str]:
    """Words for tmux that run `command` in our environment and directory, not its server's.

    They go through a private script, since tmux expands `#{...}` and splits on `;`.
    """
    os.umask(mask := os.umask(0o077))
    lines = ['rm -f "$0"', f"umask {mask:03o}"]
    lines += [
        f"export {key}={shlex.quote(value)}"
        for key, value in {**os.environ, inheritance.VARIABLE: inheritance.bequest()}.items()
        if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII)
        and key not in (*_PANE_VARIABLES, "COLUMNS", "LINES", "SHELLOPTS", "BASHOPTS", "UID")
    ]
    lines += [
        f"cd {shlex.quote(launch.working_dir)}",
        f"exec {shlex.join(command)} 2>>{shlex.quote(str(run.output(name)))}\n",
    ]
    script = Path(launch.sockets, f"{name}.sh")
    script.write_bytes(os.fsencode("\n".join(lines)))
    return ["/bin/sh", "-c", _CLEAN_SHELL, str(script)]


def _tmux(*arguments: str) -> str:
    try:
        done = subprocess.run(
            ["tmux", *arguments], stdin=DEVNULL, capture_output=True, errors="replace", timeout=30
        )
    except subprocess.TimeoutExpired:
        raise RunError("tmux does not answer: `-m nohup` runs without it") from None
    if done.returncode or not (done.stdout or arguments[0] == "set-option"):
        raise RunError(f"tmux failed: {done.stderr.strip()} (`-m nohup` runs without it)")
    return done.stdout.strip()
