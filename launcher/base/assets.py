"""The Dockerfile and the entrypoint scripts, wherever this package was installed from."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


def asset(path: str) -> Path:
    """Where a file is, given its path in the repository. A wheel carries them in _context/."""
    bundled = _PACKAGE / "_context"
    return (bundled if bundled.is_dir() else _PACKAGE.parent) / path
