"""Mayfly from Python. The commands are built on this, and docs/python.md describes it.

`Mayfly` is put together from one class for each topic. A command makes only the one that it needs,
so that it starts fast. For the same reason, the names here are imported on first use.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from launcher.api.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        return getattr(importlib.import_module("launcher.api.public"), name)

    def __dir__() -> list[str]:
        return __getattr__("__all__")
