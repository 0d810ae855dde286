"""Reads TOML that is somebody else's, and so may have any shape."""

from typing import Any


def at(table: object, *keys: str) -> Any:
    """Returns the value under these nested keys, or None if a level is missing or is no table."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table
