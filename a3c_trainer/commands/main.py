"""`a3c COMMAND ...`. Each command imports only what it needs, so that all start quickly."""

import importlib
import sys
from typing import NoReturn

from a3c_trainer import __version__
from a3c_trainer.errors import UsageError, exit_with, suggest
from a3c_trainer.system import inheritance

# Name: module, function, help. Those without help are for a run's own processes.
COMMANDS = {
    "train": ("train", "main", "start or resume a run; the same as train.py"),
    "status": ("commands.control", "show_status", "the run at a glance, live or ended"),
    "stop": ("commands.control", "stop", "save a final checkpoint and end every process"),
    "restart": ("commands.control", "restart", "restart one process, such as w-3 or ps"),
    "scale": ("commands.control", "scale", "change the number of workers of a live run"),
    "set": ("commands.control", "change", "change settings of a live run"),
    "study": ("commands.studies", "study", "train several seeds of a grid of settings"),
    "compare": ("commands.studies", "compare", "say which settings did better, if seeds can tell"),
    "evaluate": ("commands.results", "evaluate", "play a checkpoint, perhaps to a video"),
    "plot": ("commands.results", "plot", "draw the learning curves of some runs"),
    "export": ("commands.results", "export", "write a policy as ONNX or as a SavedModel"),
    "join": ("commands.join", "main", "add this machine's workers to a run elsewhere"),
    "serve": ("commands.serve", "main", "host an environment in real time, over VNC"),
    "worker": ("worker", "main", "run one process in this shell; the same as worker.py"),
    "_fit": ("train", "for_fit", ""),
    "_study": ("commands.studies", "for_python", ""),
    "_probe": ("launch.probe", "answer", ""),
    "_supervise": ("launch.lifecycle", "supervise_detached", ""),
    "_keep": ("supervisor.keeper", "main", ""),
    "_fork_server": ("launch.fork_server", "main", ""),
    "_helper": ("worker", "helper", ""),
    "_remote": ("commands.serve", "for_worker", ""),
    "_join_from_ray": ("commands.join", "from_ray", ""),
}


def main() -> NoReturn:
    inheritance.adopt()
    exit_with(lambda: dispatch(sys.argv[1:]))


def dispatch(arguments: list[str]) -> int:
    public = {name: about for name, (_, _, about) in COMMANDS.items() if about}
    if not arguments or arguments[0] in ("-h", "--help"):
        print("usage: a3c COMMAND [--help] ...\n       a3c --version\n")
        print("\n".join(f"  {name:10}{about}" for name, about in public.items()))
        return 0 if arguments else UsageError.exit_code
    name, *rest = arguments
    if name == "--version":
        print(f"a3c {__version__}")
        return 0
    if name not in COMMANDS:
        raise UsageError(f"there is no command {name!r}{suggest(name, public)}")
    module, function, _ = COMMANDS[name]
    return int(getattr(importlib.import_module(f"a3c_trainer.{module}"), function)(rest))
