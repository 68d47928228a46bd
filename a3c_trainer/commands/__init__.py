"""The `a3c` command."""

from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.parser import Parser


def run_parser(command: str, description: str, is_read_only: bool = False) -> Parser:
    def run_in(path: str) -> RunDir:
        run = RunDir(path, is_read_only)
        if not is_read_only:
            run.require_own()
        return run

    parser = Parser(prog=f"a3c {command}", description=description)
    parser.add_argument("run", metavar="DIR", type=run_in, help="The run's log directory")
    return parser
