"""Parses a command's shell text, and fills in its {placeholders} so that no value is split."""

from __future__ import annotations

import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Union

Command = Union[str, list[str]]  # a shell line, or a program and its arguments

PLACEHOLDERS = {
    "run_id": "MAYFLY_RUN_ID",
    "model": "MAYFLY_MODEL",
    "output": "MAYFLY_OUTPUT_DIR",
    "checkpoints": "MAYFLY_CHECKPOINT_DIR",
}
RESUME_ARGS = "resume_args"
LAST_SAVE = "MAYFLY_LAST_SAVE"  # set when a save was restored; {last_save} in `resume_args`
NAME = r"\w+(?:[.-]\w+)*"  # such as lr, optimizer.lr or batch-size
BRACED = re.compile(rf"(?<!\$)\{{({NAME})\}}")
_SHELL_TOKEN = re.compile(rf"{BRACED.pattern}|\$\(|.", re.DOTALL)
_HEREDOC = re.compile(r"""(?<!<)<<-?[ \t]*['"\\]?([A-Za-z_][\w.-]*)""")
_OPAQUE = re.compile(r"`[^`]*`|\$\{[^}\n]*\}|(?<!\S)\[\[\s.*?\s\]\]", re.DOTALL)
_SHELL = re.compile(r"(.*/)?(ba|da|k|z)?sh")
_SHELL_OPTIONS = re.compile(r"((--[a-z-]+|[-+][a-zA-Z]*[oO] \w+|[-+][a-zA-Z]+) )+")


def variable_of(parameter: str) -> str:
    return f"MAYFLY_PARAM_{re.sub('[.-]', '_', parameter).upper()}"


def as_line(command: Command) -> str:
    return command if isinstance(command, str) else " ".join(command)


def fill_in(text: str, env: Mapping[str, str], parameters: Iterable[str] = ()) -> str:
    """Fills in placeholders without quoting. Use it only for text that no shell will read."""
    variables = _variables(env, parameters)
    return BRACED.sub(lambda m: env[variables[m[1]]] if m[1] in variables else m[0], text)


def preview(command: Command, model: str, params: Mapping[str, str]) -> Command:
    """The command with the values written out. Those that only the pod knows stay placeholders."""
    env = {variable_of(name): value for name, value in params.items()}
    return written_out(command, env | {PLACEHOLDERS["model"]: model}, params)


def written_out(command: Command, env: Mapping[str, str], parameters: Iterable[str]) -> Command:
    """The command as one would type it, with each value that these variables give."""
    if isinstance(command, str):
        return _filled_line(command, env, parameters, as_literal=True)
    return [fill_in(word, env, parameters) for word in command]


def with_resume_args(
    command: Command, arguments: str, env: Mapping[str, str], parameters: Iterable[str] = ()
) -> Command:
    """Puts the arguments at {resume_args}, or else at the command's end.

    The launcher allows the second only for a simple command.
    """
    if RESUME_ARGS in parameters:
        return command
    arguments = arguments[: end_of_code(arguments)]

    def put_in(line: str, is_own_shell: bool) -> str:
        for found, quote in reversed(places_of_resume_args(line)):
            # Inside quotes the arguments are for a nested shell, so their values are filled in now.
            is_direct = is_own_shell and not quote
            text = (
                arguments
                if is_direct
                else _filled_line(arguments, env, parameters, as_literal=True)
            )
            line = line[: found.start()] + _escaped(text, quote) + line[found.end() :]
        return line

    if isinstance(command, str):
        if places_of_resume_args(command) or not arguments:
            return put_in(command, True)
        end = end_of_code(command)
        return f"{command[:end]} {arguments}{command[end:]}"
    if not any(map(places_of_resume_args, command)):
        return [*command, *shlex.split(arguments)]
    alone = f"{{{RESUME_ARGS}}}"
    words = (shlex.split(arguments) if word == alone else [put_in(word, False)] for word in command)
    return [word for each in words for word in each]


def places_of_resume_args(line: str) -> list[tuple[re.Match[str], str]]:
    return [(found, quote) for found, quote in braces_in_shell(line) if found[1] == RESUME_ARGS]


def shell_in(words: Sequence[str]) -> tuple[str, int] | None:
    """Recognises `env A=1 bash -lc TEXT` and the like. Returns the shell and the index of TEXT."""
    for start in (n for n, word in enumerate(words) if _SHELL.fullmatch(word)):
        found = _SHELL_OPTIONS.match(" ".join(words[start + 1 :]))
        options = found[0].split() if found else []
        if any(re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", option) for option in options):
            return words[start].rpartition("/")[2], min(start + 1 + len(options), len(words) - 1)
    return None


def _variables(env: Mapping[str, str], parameters: Iterable[str]) -> dict[str, str]:
    """The variable of each placeholder that has a value."""
    own = {name: variable_of(name) for name in parameters}
    known = {"last_save": LAST_SAVE} | own | PLACEHOLDERS
    return {name: variable for name, variable in known.items() if variable in env}


def to_argv(
    command: Command,
    env: Mapping[str, str],
    stop_on_error: bool = False,
    parameters: Iterable[str] = (),
) -> list[str]:
    if not isinstance(command, str):
        return [fill_in(word, env, parameters) for word in command]

    bash = shutil.which("bash") or "/bin/bash"
    return [bash, "-ec" if stop_on_error else "-c", _filled_line(command, env, parameters)]


def _filled_line(
    line: str, env: Mapping[str, str], parameters: Iterable[str], as_literal: bool = False
) -> str:
    """Fills in a shell line's placeholders.

    A value that needs quoting becomes a reference to its variable, whose content the shell never
    parses. With `as_literal`, the value itself is quoted and written out.
    """
    variables = _variables(env, parameters)
    for found, quote in reversed(list(braces_in_shell(line))):
        if found[1] not in variables:
            continue
        value = env[variables[found[1]]]
        if shlex.quote(value) != value and as_literal:
            value = _escaped(value, quote) if quote else shlex.quote(value)
        elif shlex.quote(value) != value:
            reference = f"${{{variables[found[1]]}}}"
            value = {"": f'"{reference}"', '"': reference, "'": f"'\"{reference}\"'"}[quote]
        line = line[: found.start()] + value + line[found.end() :]
    return line


def _escaped(text: str, quote: str) -> str:
    if quote == '"':
        return re.sub(r'["$`\\]', r"\\\g<0>", text)
    return text.replace("'", "'\\''") if quote else text


def braces_in_shell(line: str) -> Iterator[tuple[re.Match[str], str]]:
    """Yields each {word} of a shell line, with the quote that it is inside ("" for none)."""
    return (
        (token.match, token.quote) for token in _tokens(line) if token.match[1] and token.is_code
    )


def operators(line: str) -> str:
    """Masks a shell line so that its operators can be searched for. The length stays the same.

    All that is quoted, escaped or nested becomes x. Comments and here-documents become blanks.
    """
    parts = []
    for token in _tokens(line):
        text = token.match[0]
        is_kept = token.is_bare and len(text) == 1
        parts.append(text if is_kept else (" " if token.is_blank else "x") * len(text))
    return _OPAQUE.sub(lambda found: "x" * len(found[0]), "".join(parts))


def end_of_code(line: str) -> int:
    """Returns where the line's trailing comments, blanks and semicolons begin."""
    return len(re.sub(r"[\s;]+$", "", operators(line)))


def is_simple(line: str) -> bool:
    """Whether it is one program and its arguments, perhaps with redirections."""
    code = operators(line)[: end_of_code(line)].strip()
    return not re.search(r"[;\n()]|(?<!>)\||(?<![<>])&(?!>)", code)


class _Token(NamedTuple):
    match: re.Match[str]
    quote: str
    is_code: bool = True  # neither escaped nor in a comment
    is_bare: bool = False  # outside all quotes and brackets
    is_blank: bool = False  # a comment, a here-document, or a line's continuation


def _tokens(line: str, start: int = 0, end: int | None = None) -> Iterator[_Token]:
    quotes, escaped, in_comment, has_escapes = [""], False, False, False
    marks: list[str] = []  # the end marks of the here-documents that begin on the next line
    end = len(line) if end is None else end
    while match := _SHELL_TOKEN.match(line, start, end):
        text, quote, before, start = match[0], quotes[-1], line[start - 1 : start], match.end()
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
        elif quote == "'" and not (has_escapes and text == "\\"):
            pass
        elif text == "\\":
            escaped = True
            token = _Token(match, quote, False, is_blank=line.startswith("\n", start))
        elif text == "$(" or (text == "(" and not quote):
            quotes.append("")
        elif not quote:
            if in_comment := text == "#" and not before.strip(" \t\n;&|("):
                token = _Token(match, quote, False, is_blank=True)
            elif text in ("'", '"'):
                quotes.append(text)
                has_escapes = before == "$"
            elif text == ")" and len(quotes) > 1:
                quotes.pop()
            elif text == "<" and (heredoc := _HEREDOC.match(line, match.start())):
                marks.append(heredoc[1])
        yield token
        while marks and text == "\n" and token.is_code and not quote:
            # A here-document is parsed by itself, so that a quote in it does not affect later
            # lines.
            last = re.compile(rf"(?m)^\t*{re.escape(marks.pop(0))}$\n?").search(line, start, end)
            if last:
                for inner in _tokens(line, start, last.end()):
                    yield inner._replace(is_bare=False, is_blank=True)
                start = last.end()
