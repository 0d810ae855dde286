"""Reads a points file or a sweep file as text."""

import json
import re
from pathlib import Path

from launcher.base.errors import ConfigError
from launcher.launch.parameters import MAX_RUNS
from launcher.project.project import Project

MAX_FILE_BYTES = 2 * 10**6


def read_text(project: Project, given: str | Path) -> str:
    """UTF-8 or UTF-16, with any line ends. The file may be a pipe, so it is read only once."""
    path = Path(given).expanduser()
    try:
        with (path if path.exists() else project.root / path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise ConfigError(f"{given} cannot be read: {why}. Give the path of a file.") from None
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise ConfigError(f"{given} is a workbook or an archive. Save its sheet as CSV UTF-8.")
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(
            f"{given} is over 2 MB, which is too much for the {MAX_RUNS:,} runs that one launch "
            "takes at most. Split it, or check that it is the right file."
        )
    text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data), errors="replace"))
    if found := re.search("[\0\ufffd]", text):
        raise ConfigError(
            f"{given}, line {line_at(text, found.start())}: this is not UTF-8 text. Save the file "
            "again as UTF-8."
        )
    return text


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1
