"""Messages for people go to stderr, so that stdout holds only what was asked for."""

import contextlib

import click
import msgspec


def say(message: str) -> None:
    with contextlib.suppress(OSError):  # a closed terminal must not stop us from watching a pod
        click.echo(message, err=True)


def print_json(document: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(document)))
