"""Shows what `launcher doctor` found."""

from collections.abc import Iterable

import click

from launcher.doctor.findings import Finding
from launcher.terminal.output import echo

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


def print_findings(findings: Iterable[Finding], err: bool) -> None:
    for finding in findings:
        status = click.style(f"{finding.status:8}", fg=_COLOURS[finding.status])
        echo(f"{status} {finding.name:16} {finding.detail}", err=err)
        if finding.fix:
            echo(f"{'':25} Fix: {finding.fix}", err=err)
