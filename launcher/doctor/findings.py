"""What a check found."""

from collections.abc import Callable, Iterable
from typing import Literal

import msgspec

from agent.core.errors import MayflyError
from agent.core.masking import Masker

Verdict = Literal["ok", "warning", "failed"]


class Finding(msgspec.Struct):
    """One item of `checks` in `doctor --json`."""

    name: str
    status: Verdict
    detail: str
    fix: str | None = None


def guarded(name: str, check: Callable[[], Iterable[Finding]], fix: str) -> list[Finding]:
    """Runs a check, and turns whatever it raises into a failed finding with this name and fix."""
    found: list[Finding] = []
    try:
        found.extend(check())
    except (MayflyError, OSError) as error:
        found.append(Finding(name, "failed", str(error), fix))
    except Exception as error:  # its text could hold a reply, and so a key
        found.append(Finding(name, "failed", f"The check broke: {type(error).__name__}.", fix))
    return found


def masked(findings: Iterable[Finding], masker: Masker) -> list[Finding]:
    return [
        Finding(f.name, f.status, masker.mask(f.detail), f.fix and masker.mask(f.fix))
        for f in findings
    ]


def all_pass(findings: Iterable[Finding]) -> bool:
    """A warning passes."""
    return all(finding.status != "failed" for finding in findings)
