"""An asynchronous A3C parameter-server trainer.

The names in `__all__`, the command line and the log directory are public. The modules are not.
"""

from a3c_trainer.api import connect, evaluate, fit, load
from a3c_trainer.errors import RunError, UsageError

__all__ = ["RunError", "UsageError", "connect", "evaluate", "fit", "load"]
