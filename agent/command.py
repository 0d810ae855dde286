"""Fills in a command's {placeholders} so that each value stays one piece of text."""

from __future__ import annotations

import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping

from agent.records import Command

PLACEHOLDERS = {
    "run_id": "MAYFLY_RUN_ID",
    "model": "MAYFLY_MODEL",
    "output": "MAYFLY_OUTPUT_DIR",
    "checkpoints": "MAYFLY_CHECKPOINT_DIR",
}
BRACED = re.compile(r"(?<!\$)\{(\w+)\}")
_SHELL_TOKEN = re.compile(rf"{BRACED.pattern}|\$\(|(?<!\S)#|.", re.DOTALL)


def variable_of(parameter: str) -> str:
    return f"MAYFLY_PARAM_{parameter.upper()}"


def to_argv(
    command: Command,
    env: Mapping[str, str],
    stop_on_error: bool = False,
    parameters: Iterable[str] = (),
) -> list[str]:
    variables = {name: variable_of(name) for name in parameters} | PLACEHOLDERS
    values = {name: env[variable] for name, variable in variables.items()}
    if not isinstance(command, str):
        return [BRACED.sub(lambda m: values.get(m[1], m[0]), word) for word in command]

    line, position = "", 0
    for found, quote in braces_in_shell(command):
        if (value := values.get(found[1])) is None:
            continue
        if shlex.quote(value) != value:
            # The shell never parses what a variable expands to.
            reference = f"${{{variables[found[1]]}}}"
            value = {"": f'"{reference}"', '"': reference, "'": f"'\"{reference}\"'"}[quote]
        line += command[position : found.start()] + value
        position = found.end()
    bash = shutil.which("bash") or "/bin/bash"
    return [bash, "-ec" if stop_on_error else "-c", line + command[position:]]


def braces_in_shell(line: str) -> Iterator[tuple[re.Match[str], str]]:
    """Each {word} of a shell line, with the quote that it stands in ("" for none)."""
    quotes, escaped, in_comment = [""], False, False
    for token in _SHELL_TOKEN.finditer(line):
        text, quote = token[0], quotes[-1]
        if escaped:
            escaped = False
        elif in_comment:
            in_comment = text != "\n"
        elif token[1]:
            yield token, quote
        elif quote and text == quote:
            quotes.pop()
        elif quote == "'":
            continue
        elif text == "\\":
            escaped = True
        elif text == "$(" or (text == "(" and not quote):
            quotes.append("")
        elif not quote:
            in_comment = text == "#"
            if text in ("'", '"'):
                quotes.append(text)
            elif text == ")" and len(quotes) > 1:
                quotes.pop()
