"""Finds a binary's missing shared libraries before it is run."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

import structlog

from agent.core.records.model import Reason
from agent.core.records.run import Outcome
from agent.guards.diagnosis import LIBRARY_ADVICE

log = structlog.get_logger()

TIMEOUT_S = 60


def check_libraries(binaries: Path, command: str, env: Mapping[str, str]) -> Outcome | None:
    """Fail only for a binary that the command names. A script may set paths for the others."""
    ldd = shutil.which("ldd")
    for binary in sorted(binaries.glob("*")) if ldd else ():
        argv = [str(ldd), str(binary.resolve())]
        try:
            listed = subprocess.run(argv, env=env, capture_output=True, timeout=TIMEOUT_S)
        except subprocess.TimeoutExpired:
            log.warning("libraries_unchecked", binary=binary.name, why="ldd took too long")
            return None
        text = (listed.stdout + listed.stderr).decode(errors="replace")
        found = re.findall(r"(\S+) => not found|version `(\S+)' not found", text)
        if not (missing := ", ".join(dict.fromkeys(a or b for a, b in found))):
            continue
        log.warning("missing_library", binary=binary.name, needs=missing)
        is_named = re.search(rf"(?<![\w.-]){re.escape(binary.name)}(?![\w.-])", command)
        if is_named and "LD_LIBRARY_PATH" not in command:
            detail = f"{binary.name} needs {missing}, which the image lacks. {LIBRARY_ADVICE}"
            return Outcome.failed(Reason.MISSING_LIBRARY, detail)
    return None
