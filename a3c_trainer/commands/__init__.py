"""The `a3c` command."""

from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.parser import Parser


def run_parser(command: str, description: str) -> Parser:
    parser = Parser(prog=f"a3c {command}", description=description)
    parser.add_argument("run", metavar="DIR", type=RunDir, help="the run's log directory")
    return parser
