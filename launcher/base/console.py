"""Words for people go to stderr, so that stdout holds only what was asked for."""

import contextlib
import threading
from datetime import datetime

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


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(size_bytes: float) -> str:
    from rich.filesize import decimal

    return decimal(round(size_bytes))


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = [(hours, "h"), (minutes, "m"), (0 if hours else seconds, "s")]
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def dollars(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"
