"""Real runs for the tests to poke at, each with its own directories and tmux server."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np
import psutil
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from a3c_trainer.logdir import checkpoint
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.supervisor import status

ROOT = Path(__file__).parents[2]
LIGHT = ("--total-envs", 2, "--rollout-length", 8, "--reuse", 1)
PATIENCE = 150  # Seconds. Only a failing test waits this long.


def wait_for(condition, timeout=PATIENCE):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)
    return value


def scalars_in(log_dir):
    """Each of TensorBoard's tags, with its values in order."""
    events = EventAccumulator(str(log_dir / "events"), size_guidance={"scalars": 0}).Reload()
    return {tag: [e.value for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Run:
    def __init__(self, home):
        self.home = home
        self.dir = home / "log"
        self.control = home / "control"
        self.control.mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("faulty.py"), home)
        self.temp = Path(tempfile.mkdtemp(prefix="t", dir="/tmp"))  # Short, to hold sockets.
        # Every process that we start inherits the mark. That is how we find, and end, only ours.
        self.mark = uuid.uuid4().hex
        left_out = ("TMUX", "PYTHONPATH", "DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")
        self.env = {k: v for k, v in os.environ.items() if k not in left_out}
        self.env |= {"TEST_MARK": self.mark, "HOME": str(home), "TMPDIR": str(self.temp)}
        self.env |= {"TMUX_TMPDIR": str(self.temp), "XDG_CONFIG_HOME": str(home)}
        self.child = None

    def command(self, *flags, mode="child", workers=1, **env_kwargs):
        """Given no limit or pace, a run mostly sleeps, and leaves the CPUs to what starts up."""
        if "--max-steps" not in flags and "pause" not in env_kwargs:
            flags, env_kwargs["pause"] = (*LIGHT, *flags), 0.01
        env_kwargs = json.dumps({"control": str(self.control), **env_kwargs})
        return [
            *(sys.executable, str(ROOT / "train.py"), f"--log-dir={self.dir}", "--no-tensorboard"),
            *("-e", "faulty:Faulty-v0", "--env-kwargs", env_kwargs, "-m", mode, "-w", str(workers)),
            *map(str, flags),
        ]

    def call(self, command, **options):
        options = {"cwd": self.home, "env": self.env, "stdin": subprocess.DEVNULL, **options}
        command = list(map(str, command))
        return subprocess.run(command, capture_output=True, text=True, timeout=400, **options)

    def train(self, *flags, **options):
        """To the end in child mode, or until it is under way in the others."""
        return self.call(self.command(*flags, **options))

    def train_py(self, *flags):
        return self.call([sys.executable, ROOT / "train.py", *flags])

    def spawn(self, command, **options):
        with (self.home / "output").open("a") as output:
            defaults = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            options = {**defaults, "cwd": self.home, "env": self.env, **options}
            return subprocess.Popen(list(map(str, command)), start_new_session=True, **options)

    def start(self, *flags, wait=True, prefix=(), **options):
        """In child mode, in the background."""
        self.child = self.spawn([*prefix, *self.command(*flags, **options)])
        if wait:
            self.wait_until_all_run()

    def a3c(self, name, *arguments):
        return self.call(
            [sys.executable, "-m", "a3c_trainer", name, self.dir, *arguments], cwd=ROOT
        )

    def tmux(self, *arguments):
        return self.call(["tmux", *arguments]).stdout

    def pane(self, window):
        return self.tmux("capture-pane", "-p", "-J", "-S", "-", "-t", f"=a3c:={window}")

    def order(self, who, fault, place="step", when="once"):
        (self.control / "draft").write_text(fault)
        return (self.control / "draft").rename(self.control / f"{who}.{place}.{when}")

    def status(self):
        return status.current(RunDir(self.dir))

    def settings(self):
        return RunDir(self.dir).read_settings()

    def process(self, name):
        return wait_for(lambda: [p for p in self.status().processes if p.name == name])[0]

    def pid(self, name):
        return wait_for(lambda: self.process(name).pid)

    def keeper(self, name):
        return next(p for p in self.processes() if p.cmdline()[3::2] == ["_keep", name])

    def signal(self, name, signum=signal.SIGKILL):
        os.kill(self.pid(name), signum)

    def output(self, name=None):
        path = self.dir / f"a3c.{name}.out" if name else self.home / "output"
        return path.read_text() if path.exists() else ""

    def records(self, event):
        path = self.control / "record"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [record for record in map(json.loads, lines) if record["event"] == event]

    def wait_until_all_run(self):
        def all_run():
            assert self.child is None or self.child.poll() is None, self.output()
            now = self.status()
            return now.state == "running" and all(p.state == "running" for p in now.processes)

        wait_for(all_run)

    def wait_for_state(self, name, state):
        wait_for(lambda: self.process(name).state == state)

    def wait_for_updates(self, name="ps"):
        before = self.process(name).updates
        wait_for(lambda: self.process(name).updates > before)

    def wait_for_restart(self, name, restarts):
        """Until it has been restarted that often, and is of use again. Returns its last error."""
        wait_for(lambda: self.process(name).restarts >= restarts)
        self.wait_for_state(name, "running")
        self.wait_for_updates(name)
        assert self.process(name).restarts == restarts
        return self.process(name).last_error

    def checkpoints(self):
        return checkpoint.newest_first(RunDir(self.dir))

    def saved(self):
        return checkpoint.load(self.checkpoints()[0])

    def episodes(self):
        return list(map(json.loads, (self.dir / "episodes.jsonl").read_text().splitlines()))

    def events(self):
        events = EventAccumulator(str(self.dir / "events"), size_guidance={"scalars": 0})
        return events.Reload()

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == self.mark:
                    found.append(process)
        return found

    def assert_nothing_left(self):
        wait_for(lambda: not self.processes())
        assert not list(self.temp.glob("a3c-*"))

    def assert_sound(self):
        """What must hold after any fault."""
        assert all(np.isfinite(array).all() for array in self.saved().arrays.values())
        steps = [episode["step"] for episode in self.episodes()]
        assert steps == sorted(steps)
        curve = [event.step for event in self.events().Scalars("model/var_global_norm")]
        assert curve == sorted(set(curve))

    def stop(self):
        """Stop the run, and check that it was saved to the last step and left nothing."""
        done = self.a3c("stop")
        assert done.returncode == 0, done.stderr
        assert self.child is None or self.child.wait(PATIENCE) == 0
        assert self.saved().state["steps"] == self.status().steps
        self.assert_sound()
        self.assert_nothing_left()
        self.child = None

    def clean_up(self):
        print(self.output(), self.output("supervisor"))  # Shown if the test has failed.
        while leftovers := self.processes():
            for process in leftovers:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        shutil.rmtree(self.temp)
