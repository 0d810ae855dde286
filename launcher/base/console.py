"""Words for people go to stderr, so that stdout holds only what was asked for."""

import contextlib
from collections.abc import Callable

import click
import msgspec

latest_warn: Callable[[str], None] | None = None


def say(message: str) -> None:
    with contextlib.suppress(OSError):  # a closed terminal must not interrupt the care of a pod
        click.echo(message, err=True)


def warn(message: str) -> None:
    """For code that has no reporter yet: warns through the newest TerminalReporter."""
    if latest_warn:
        latest_warn(message)
    else:
        say(f"Warning: {message}")


def print_json(document: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(document)))
