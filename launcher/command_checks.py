"""Faults in a command's own text."""

import re
from collections.abc import Mapping, Sequence

from agent.command import BRACED, PLACEHOLDERS, braces_in_shell, variable_of
from agent.records import Command
from launcher.console import warn
from launcher.errors import ConfigError, did_you_mean


def check_commands(commands: Sequence[Command], params: Mapping[str, str]) -> None:
    """The first is the training command."""
    known = [*PLACEHOLDERS, *params]
    for word in (word for command in commands for word in _placeholders(command)):
        hint = " Give --configs." if word == "config" else did_you_mean(word, known)
        if word not in known and (hint or params):
            raise ConfigError(f"The command has an unknown placeholder {{{word}}}.{hint}")
    for name in params:
        if not any(w in "".join(commands[0]) for w in (f"{{{name}}}", variable_of(name))):
            warn(f"The command has no {{{name}}}, so the job must read ${variable_of(name)}.")


def _placeholders(command: Command) -> list[str]:
    if "\0" in "".join(command):
        raise ConfigError("The command holds a NUL character. Remove it.")
    if re.search("[\udc80-\udcff]", "".join(command)):
        raise ConfigError("The command holds a byte that is not UTF-8. Type it again.")
    if isinstance(command, list) and re.match(r"[^/]* ", command[0]):
        raise ConfigError(
            f"A list is one program and its arguments, and {command[0]!r} is no program. "
            "Write several commands in one string, a line each."
        )
    # Braces within quotes, or within a longer text, may be awk's or Python's.
    if isinstance(command, str):
        return [found[1] for found, quote in braces_in_shell(command) if not quote]
    return [w for arg in command if not re.search(r"[\s'\"]", arg) for w in BRACED.findall(arg)]
