"""What a check found."""

import re
from collections.abc import Callable, Iterable
from typing import Literal

import msgspec

from agent.core.errors import MayflyError
from agent.core.masking import MASK, Masker

Verdict = Literal["ok", "warning", "failed"]

_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s]+(?=@)")
_QUERY = re.compile(r"(?<=\S\?)[\w.%-]+=[^\s'\"`]*")  # it may be a signature


class Finding(msgspec.Struct):
    """One item of `checks` in `doctor --json`."""

    name: str
    status: Verdict
    detail: str
    fix: str | None = None

    def rewritten(self, change: Callable[[str], str]) -> "Finding":
        return Finding(self.name, self.status, change(self.detail), self.fix and change(self.fix))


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
    def mask(text: str) -> str:
        return _QUERY.sub(MASK, _LOGIN_IN_URL.sub(MASK, masker.mask(text)))

    return [finding.rewritten(mask) for finding in findings]


def all_pass(findings: Iterable[Finding]) -> bool:
    """A warning passes."""
    return all(finding.status != "failed" for finding in findings)
