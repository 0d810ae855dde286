"""A project that is a package itself, as `uv sync` tells one."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

PROJECT_FILES = ("pyproject.toml", "uv.lock")


def is_package(requirements: Path) -> bool:
    with contextlib.suppress(OSError, UnicodeError):
        text = requirements.with_name("pyproject.toml").read_text("utf-8-sig")
        return requirements.name in PROJECT_FILES and bool(
            re.search(r"(?m)^\s*\[build-system", text)
        )
    return False


def import_root(requirements: Path) -> Path:
    src = requirements.with_name("src")
    return src if src.is_dir() and not (src / "__init__.py").exists() else requirements.parent
