"""The document of `doctor --json`, which a user can paste where anyone may read it."""

import platform
import re
from collections.abc import Sequence
from pathlib import Path

from agent import __version__
from launcher.doctor.findings import Finding, all_pass

# A webhook's secret is its path, and a broken config can show one that the masker has not seen.
_PATH_OF_URL = re.compile(r"(?i)\b(https?://[^/\s]+)/[^\s'\"`]*[^\s'\"`.,;:)]")


def bug_report(findings: Sequence[Finding]) -> dict[str, object]:
    """`findings` have had their keys masked."""
    return {
        "ok": all_pass(findings),
        "checks": [finding.rewritten(_for_anyone) for finding in findings],
        "versions": {
            "mayfly": __version__,
            "python": platform.python_version(),
            "system": f"{platform.system()} {platform.machine()}",
        },
    }


def _for_anyone(text: str) -> str:
    homes = {str(Path.home()), str(Path.home().resolve())} - {"/"}
    for home in sorted(homes, key=len, reverse=True):
        text = re.sub(rf"(?<![\w.-]){re.escape(home)}(?![\w-])", "~", text)
    return _PATH_OF_URL.sub(r"\1/...", text)
