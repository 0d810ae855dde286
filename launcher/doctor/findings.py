"""What a check found, and how it is shown."""

from collections.abc import Callable, Iterable
from typing import Literal

import click
import msgspec

from agent.core.errors import MayflyError
from agent.core.masking import Masker

Status = Literal["ok", "warning", "failed"]

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


class Finding(msgspec.Struct):
    """One item of `checks` in `doctor --json`."""

    name: str
    status: Status
    detail: str
    fix: str | None = None


def guarded(name: str, check: Callable[[], Iterable[Finding]], fix: str) -> list[Finding]:
    """Whatever goes wrong in one check, the others are still shown."""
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


def print_findings(findings: Iterable[Finding], err: bool) -> None:
    for finding in findings:
        status = click.style(f"{finding.status:8}", fg=_COLOURS[finding.status])
        click.echo(f"{status} {finding.name:15} {finding.detail}", err=err)
        if finding.fix:
            click.echo(f"{'':24} Fix: {finding.fix}", err=err)
