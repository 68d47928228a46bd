"""`tf`: TensorFlow, imported at first use. So a launch reads an algorithm's settings at no cost."""

import importlib
from typing import Any


class _TensorFlow:
    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("tensorflow"), name)


tf: Any = _TensorFlow()
Tensor = Any
