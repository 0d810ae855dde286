"""Words for people go to stderr, so that stdout holds only what was asked for."""

import contextlib
import threading

import click
import msgspec

_said: set[str] = set()
_lock = threading.Lock()


def say(message: str) -> None:
    with contextlib.suppress(OSError):  # a closed terminal must not interrupt the care of a pod
        click.echo(message, err=True)


def warn(message: str) -> None:
    """Once, however many runs it applies to."""
    with _lock:
        if message not in _said:
            _said.add(message)
            say(f"Warning: {message}")


def print_json(document: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(document)))
