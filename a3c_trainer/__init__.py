"""An asynchronous A3C parameter-server trainer.

The names in `__all__`, the command line and the log directory are public. The modules are not.
"""

import importlib
from typing import TYPE_CHECKING, Any

from a3c_trainer.api import compare, connect, evaluate, fit, load, study
from a3c_trainer.errors import RunError, UsageError
from a3c_trainer.settings.fields import setting

if TYPE_CHECKING:
    from a3c_trainer.a3c import A3C
    from a3c_trainer.algorithms.base import Algorithm

__version__ = "0.2.0"
__all__ = ["compare", "connect", "evaluate", "fit", "load", "study"]
__all__ += ["A3C", "Algorithm", "RunError", "UsageError", "setting"]
_NEED_NUMPY = {"Algorithm": "a3c_trainer.algorithms.base", "A3C": "a3c_trainer.a3c"}


def __getattr__(name: str) -> Any:
    if name not in _NEED_NUMPY:
        raise AttributeError(f"module 'a3c_trainer' has no attribute {name!r}")
    return getattr(importlib.import_module(_NEED_NUMPY[name]), name)
