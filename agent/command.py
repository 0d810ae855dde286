"""Fills in a command's {placeholders} so that each value stays one piece of text."""

from __future__ import annotations

import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from agent.records import Command

PLACEHOLDERS = {
    "run_id": "MAYFLY_RUN_ID",
    "model": "MAYFLY_MODEL",
    "output": "MAYFLY_OUTPUT_DIR",
    "checkpoints": "MAYFLY_CHECKPOINT_DIR",
}
RESUME_ARGS = "resume_args"
LAST_SAVE = "MAYFLY_LAST_SAVE"  # set when a save was restored; {last_save} in `resume_args`
BRACED = re.compile(r"(?<!\$)\{(\w+)\}")
_SHELL_TOKEN = re.compile(rf"{BRACED.pattern}|\$\(|(?<!\S)#|.", re.DOTALL)


def variable_of(parameter: str) -> str:
    return f"MAYFLY_PARAM_{parameter.upper()}"


def as_line(command: Command) -> str:
    return command if isinstance(command, str) else " ".join(command)


def fill_in(text: str, env: Mapping[str, str], parameters: Iterable[str] = ()) -> str:
    """For text that no shell reads."""
    variables = _variables(env, parameters)
    return BRACED.sub(lambda m: env[variables[m[1]]] if m[1] in variables else m[0], text)


def with_resume_args(command: Command, arguments: str, parameters: Iterable[str] = ()) -> Command:
    """At {resume_args}, or else at the end, which the launcher allows only of a simple command."""
    placeholder = f"{{{RESUME_ARGS}}}"
    if RESUME_ARGS in parameters:
        return command
    if isinstance(command, str):
        if placeholder in command or not arguments:
            return re.sub(rf"(?<!\$){placeholder}", lambda _: arguments, command)
        end = end_of_code(command)
        return f"{command[:end]} {arguments}{command[end:]}"
    if placeholder not in "".join(command):
        return [*command, *shlex.split(arguments)]
    # Within a longer word, such as the text of `bash -c`, a shell will read them.
    for_shell = arguments.replace("{last_save}", f'"${LAST_SAVE}"')
    return [
        part
        for word in command
        for part in (
            shlex.split(arguments)
            if word == placeholder
            else [word.replace(placeholder, for_shell)]
        )
    ]


def _variables(env: Mapping[str, str], parameters: Iterable[str]) -> dict[str, str]:
    last_save = {"last_save": LAST_SAVE} if LAST_SAVE in env else {}
    return last_save | {name: variable_of(name) for name in parameters} | PLACEHOLDERS


def to_argv(
    command: Command,
    env: Mapping[str, str],
    stop_on_error: bool = False,
    parameters: Iterable[str] = (),
) -> list[str]:
    if not isinstance(command, str):
        return [fill_in(word, env, parameters) for word in command]

    variables = _variables(env, parameters)
    values = {name: env[variable] for name, variable in variables.items()}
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
    return (
        (token.match, token.quote) for token in _tokens(line) if token.match[1] and token.is_code
    )


def operators(line: str) -> str:
    """A shell line without its comments, and with x for all that is quoted, escaped or nested."""
    parts = []
    for token in _tokens(line):
        text = token.match[0]
        is_kept = token.is_bare and len(text) == 1
        parts.append(text if is_kept else (" " if token.is_blank else "x") * len(text))
    return "".join(parts)


def end_of_code(line: str) -> int:
    """Where comments and blanks begin that nothing follows."""
    return len(re.sub(r"[\s;]+$", "", operators(line)))


def is_simple(line: str) -> bool:
    """Whether it is one program and its arguments, perhaps with redirections."""
    code = operators(line)[: end_of_code(line)].strip()
    return not re.search(r"[;|\n()]|<<|(?<![<>])&(?!>)|^\{ ", code)


class _Token(NamedTuple):
    match: re.Match[str]
    quote: str
    is_code: bool = True  # neither escaped nor in a comment
    is_bare: bool = False  # outside all quotes and brackets
    is_blank: bool = False  # a comment, or a line's continuation


def _tokens(line: str) -> Iterator[_Token]:
    quotes, escaped, in_comment = [""], False, False
    for match in _SHELL_TOKEN.finditer(line):
        text, quote = match[0], quotes[-1]
        token = _Token(match, quote, is_bare=quotes == [""])
        if escaped:
            escaped, token = False, _Token(match, quote, False, is_blank=text == "\n")
        elif in_comment:
            if in_comment := text != "\n":
                token = _Token(match, quote, False, is_blank=True)
        elif match[1]:
            pass
        elif quote and text == quote:
            quotes.pop()
        elif quote == "'":
            pass
        elif text == "\\":
            escaped = True
            token = _Token(match, quote, False, is_blank=line.startswith("\n", match.end()))
        elif text == "$(" or (text == "(" and not quote):
            quotes.append("")
        elif not quote:
            if in_comment := text == "#" and not line[match.start() - 1 : match.start()].strip():
                token = _Token(match, quote, False, is_blank=True)
            elif text in ("'", '"'):
                quotes.append(text)
            elif text == ")" and len(quotes) > 1:
                quotes.pop()
        yield token
