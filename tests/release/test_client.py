"""A script written for the first release still works."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.release.directories import ROOT

LEFT_OUT = ("TMUX", "DISPLAY", "WAYLAND_DISPLAY", "A3C_VNC_PASSWORD")


def end_processes_of(temp):
    """Only what the script started has this directory for tmux's socket."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("TMUX_TMPDIR") == temp:
                process.kill()


def test_a_script_that_uses_everything_public(tmp_path):
    for name in ("client.py", "beacon.py"):
        shutil.copy(Path(__file__).with_name(name), tmp_path)
    # Short, to hold sockets.
    with tempfile.TemporaryDirectory(prefix="t", dir="/tmp", ignore_cleanup_errors=True) as temp:
        env = {name: value for name, value in os.environ.items() if name not in LEFT_OUT}
        env |= {"TMPDIR": temp, "TMUX_TMPDIR": temp, "HOME": temp, "XDG_CONFIG_HOME": temp}
        env |= {"PYTHONPATH": str(ROOT), "SDL_VIDEODRIVER": "dummy"}
        command = [sys.executable, "client.py", ROOT]
        try:
            done = subprocess.run(
                command, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, timeout=500
            )
        finally:
            end_processes_of(temp)
    assert done.returncode == 0, "see the script's traceback in the captured output"
