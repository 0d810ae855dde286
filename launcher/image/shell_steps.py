"""Reads a shell command as a list of simple steps, for guesses that may miss but never fail."""

import contextlib
import itertools
import posixpath
import re
import shlex
import string
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from agent.core.placeholders import Command

MAX_FILE_BYTES = 10**7
MAX_DEPTH = 4  # of files that name other files
_OPERATORS = "();&|<>\n"
_BEFORE_A_PROGRAM = ("env", "export", "sudo", "time", "exec", "if", "then", "else", "do", "{", "!")


class Step(NamedTuple):
    words: list[str]
    directory: Path
    variables: Mapping[str, str]


def steps_of(
    command: Command, directory: Path, variables: Mapping[str, str], depth: int = 0
) -> Iterator[Step]:
    """Follows `cd`, variables and the project's shell scripts. Every branch counts as taken."""
    lasting = dict(variables)
    for written in _split(command) if isinstance(command, str) else [list(command)]:
        words = [string.Template(word).safe_substitute(lasting) for word in written]
        given: dict[str, str] = {}
        while words and (words[0] in _BEFORE_A_PROGRAM or re.match(r"\w+=", words[0])):
            name, is_assignment, value = words.pop(0).partition("=")
            given |= {name: value} if is_assignment else {}
        if not words:
            lasting |= given
        elif words[0] == "cd" and len(words) == 2:
            directory /= words[1]
        elif (script := _script(words, directory)) and depth < MAX_DEPTH:
            yield from steps_of(script, directory, lasting | given, depth + 1)
        else:
            yield Step(words, directory, lasting | given)


def read_text(file: Path) -> str:
    """Returns "" for a file that is not on this machine, since `setup` may make it in the pod."""
    with contextlib.suppress(OSError, ValueError):
        if file.is_file() and file.stat().st_size <= MAX_FILE_BYTES:
            data = file.read_bytes()
            is_utf_16 = data[:2] in (b"\xff\xfe", b"\xfe\xff")  # as PowerShell's > writes it
            return data.decode("utf-16" if is_utf_16 else "utf-8-sig", errors="replace")
    return ""


def read_toml(file: Path) -> dict[str, Any]:
    """Like `read_text`. A file that is not valid TOML is empty too."""
    with contextlib.suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(read_text(file))
    return {}


def without_comments(text: str) -> str:
    """Also joins continued lines. The shell and pip's files agree on both."""
    return re.sub(r"(?m)(^|[ \t])#.*$", "", re.sub(r"\\\r?\n", " ", text))


def _split(text: str) -> Iterator[list[str]]:
    lexer = shlex.shlex(without_comments(text), posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    words: list[str] = []
    with contextlib.suppress(ValueError):  # a quote that is never closed
        for word in lexer:
            if not word or word.strip(_OPERATORS):
                words.append(word)
            elif "<" in word or ">" in word:
                lexer.get_token()
            else:
                yield words
                words = []
    yield words


def _script(words: list[str], directory: Path) -> str:
    if posixpath.basename(words[0]) not in ("bash", "sh", "source", "."):
        return read_text(directory / words[0]) if words[0].endswith(".sh") else ""
    flags = list(itertools.takewhile(lambda word: word.startswith("-"), words[1:]))
    operand = [*words, ""][1 + len(flags)]
    is_inline = any(re.fullmatch(r"-[a-z]*c", flag) for flag in flags)
    return operand if is_inline else read_text(directory / operand)
