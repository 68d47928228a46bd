"""cmd.sh and kill.sh. Each acts on the directory that it lies in, even after a copy or a move."""

import os
import shlex

from a3c_trainer.logdir.rundir import RunDir, replace_file
from a3c_trainer.supervisor import processes

# The parentheses keep the user's shell as it was, if they source the script. Sourced in dash, a
# script is not told its own name, but it is among the shell's open files.
TEMPLATE = """#!/bin/sh
(
  log_dir={log_dir}  # Only if this script lies in no log directory.
  for file in "${{BASH_SOURCE:-$0}}" $(ls -d /proc/$$/fd/* 2>/dev/null); do
    file=$(readlink -f -- "$file" 2>/dev/null) || continue
    if [ "${{file##*/}}" = {name} ] && [ -f "${{file%/*}}/config.json" ]; then
      log_dir=${{file%/*}}
      break
    fi
  done
  cd {working_dir} && exec {command}"$log_dir" "$@"
)
"""


def write(run: RunDir, working_dir: str, flags: list[str]) -> None:
    train = f"{shlex.join(processes.a3c_command('train', *flags))} --log-dir="
    stop = f"{shlex.join(processes.a3c_command('stop'))} "
    for name, directory, command in (("cmd.sh", working_dir, train), ("kill.sh", "/", stop)):
        places = {"log_dir": shlex.quote(str(run)), "working_dir": shlex.quote(directory)}
        text = TEMPLATE.format(name=name, command=command, **places)
        replace_file(run.path / name, os.fsencode(text), private=True)
        (run.path / name).chmod(0o755 if run.can_be_closed else 0o700)
