"""Questions that a person or a pipe can answer, and that never leave a script hanging."""

import contextlib
import os
import select
import sys

import click

from agent.core.condensing import without_controls
from launcher.base.errors import ConfigError
from launcher.terminal.output import echo

PIPE_WAIT_S = 1.0


def has_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def agrees(question: str) -> bool:
    """Asks for a yes or no. Without a terminal, it raises unless a pipe answers at once."""
    if has_terminal():
        return click.confirm(without_controls(question), err=True)
    echo(question, err=True)
    with contextlib.suppress(OSError):
        is_ready = sys.stdin and select.select([sys.stdin], [], [], PIPE_WAIT_S)[0]
        if is_ready and (answer := os.read(sys.stdin.fileno(), 1024).split()):
            return answer[0].lower() in (b"y", b"yes")
    raise ConfigError("There is no terminal to ask on. Give --yes to agree.")
