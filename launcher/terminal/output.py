"""All that the commands print. Messages for people go to stderr, and answers to stdout."""

import contextlib
import re

import click
import msgspec

from agent.core.condensing import with_only_colours

_RAW_IN_JSON = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def echo(text: object = "", *, nl: bool = True, err: bool = False) -> None:
    """Like `click.echo`. Text can come from a pod, so of its controls only colours get through."""
    if isinstance(text, bytes):
        lines = text.decode(errors="replace").split("\r")  # an old log redraws its progress bars
        click.echo("\r".join(map(with_only_colours, lines)).encode(), nl=nl, err=err)
    else:
        click.echo(with_only_colours(str(text)), nl=nl, err=err)


def say(message: str) -> None:
    with contextlib.suppress(OSError):  # a closed terminal must not stop us from watching a pod
        echo(message, err=True)


def print_json(document: object) -> None:
    text = msgspec.json.format(msgspec.json.encode(document)).decode()
    click.echo(_RAW_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode())
