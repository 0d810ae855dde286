"""Sees the failures that bash passes over: in a pipeline, and on an earlier line.

`pipefail` would change what a line means (`yes | head && next`), so traps only take notes.
"""

from __future__ import annotations

import contextlib
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from agent.command import end_of_code, operators

MAX_WARNINGS = 5

_FILTERS = {"tee", "grep", "egrep", "rg", "sed", "awk", "gawk", "head", "tail", "cat", "sort"}
_FILTERS |= {"uniq", "cut", "tr", "ts", "wc", "less", "jq", "column"}
_FEEDERS = {"cat", "zcat", "echo", "printf", "yes", "seq"}
_QUESTIONS = {"test", "grep", "which", "type", "command", "hash", "read", "pgrep", "cmp", "diff"}
_BROKEN_PIPE_CODES = (141, 120)  # by the signal, and of Python
_HANDLES_FAILURE = re.compile(r"\|\||(^|[\s;&({])(if|elif|while|until|!)\s")
_IS_EXCUSED = re.compile(r"\|\|\s*(true|:)|(^|[\s;&({])(if|elif|while|until|!)\s[^;]*\|")
# Bash shows the trap neither of these, so the commands that it names are then not the right ones.
_SUBSHELL = re.compile(r"(^|[;&|]|\b(do|then|else))\s*\((?!\()")
_PIPED_GROUP = re.compile(r"(?<!\|)\|&?\s*([({]|(while|until|for|if|case)\s)")
# The last argument keeps $_, and the braces keep `set -x` from showing all this.
_TRAPS = (
    """trap '__mayfly_terminated "${PIPESTATUS[0]}"' TERM; """
    """trap '{ __mayfly_step $LINENO "${PIPESTATUS[*]}" "$_"; } 2>/dev/null' DEBUG; """
)
_END = """\n\n{ __mayfly_end $? "${PIPESTATUS[*]}"; } 2>/dev/null"""


class _Note(NamedTuple):
    is_last: bool
    line: int
    codes: list[int]
    commands: list[str]


class ShellWatch:
    """For one run of `setup` or of the command."""

    def __init__(self, step: str, text: str, report: Path, strict: bool) -> None:
        self._step, self._text, self._report, self._strict = step, text, report, strict
        self._stopping = Path(f"{report}.stopping")
        code, ends = operators(text), [found.start() for found in re.finditer("\n", f"{text}\n")]
        # Each line, with nothing quoted.
        self._lines = [code[start + 1 : end] for start, end in zip([-1, *ends], ends)]

    def around(self, line: str) -> str:
        """The line to give to bash. One that can pass over no failure stays as it is."""
        for file in (self._report, self._stopping):
            file.unlink(missing_ok=True)
        code = operators(line)
        if not re.search(r"[;|\n]", code[: end_of_code(line)].strip()) or _ends_in_text(line):
            return line
        stops_at = "all" if self._strict else "first" if self._step == "setup" else "none"
        excused = (n for n, text in enumerate(self._lines, 1) if _IS_EXCUSED.search(text))
        script = Path(__file__).with_suffix(".sh")
        words = [str(script), str(self._report), stops_at, f" {' '.join(map(str, excused))} "]
        return f". {shlex.join(words)}; {_TRAPS}{line}{_END}"

    def note_stop(self) -> None:
        with contextlib.suppress(OSError):
            self._stopping.touch()

    def conclude(self, exit_code: int, output: str, warn: Callable[[str, str], None]) -> int:
        """The exit code that counts. `output` is the end of what the job printed."""
        sentences = []
        for note in self._notes():
            failures = list(self._failures(note, output))
            if note.is_last and exit_code in note.codes:
                fatal = [code for code, _, is_main in failures if is_main or self._strict]
                exit_code = fatal[0] if fatal else 0
                failures = [] if fatal else failures
            sentences += [self._sentence(note, code, command) for code, command, _ in failures]
        for sentence in list(dict.fromkeys(sentences))[:MAX_WARNINGS]:
            warn(sentence, sentence)
        return exit_code

    def _failures(self, note: _Note, output: str) -> Iterator[tuple[int, str, bool]]:
        """Each exit code that is a failure, its command, and whether that is no mere filter."""
        programs = [_program(command) for command in note.commands]
        if self._is_dealt_with(note):
            return
        for n, (code, command) in enumerate(zip(note.codes, note.commands)):
            is_end = n == len(programs) - 1
            if code and (is_end or not _has_lost_its_reader(code, note.commands[n + 1], output)):
                is_fed = is_end or set(programs[:n]) <= _FEEDERS
                is_check = programs[n] == "grep" and re.search(r" (-\w*q|--quiet)", command)
                is_filter = n > 0 and (not is_fed or (programs[n] in _FILTERS and not is_check))
                yield code, command, not is_filter

    def _is_dealt_with(self, note: _Note) -> bool:
        """Whether the script itself asks for this exit code, or says that it does not care."""
        statement = self._statement(note)
        if not note.codes[-1]:  # bash has seen no failure
            return bool(_IS_EXCUSED.search(statement))
        is_question = _program(note.commands[-1]) in _QUESTIONS and "&&" in statement
        return not note.is_last and (is_question or bool(_HANDLES_FAILURE.search(statement)))

    def _statement(self, note: _Note) -> str:
        """The part of its line that the pipeline stands in, with nothing quoted."""
        text = self._lines[note.line - 1] if 0 < note.line <= len(self._lines) else ""
        start = re.escape(note.commands[0].partition(" ")[0])
        parts = [part for part in text.split(";") if re.search(rf"(?<![\w-]){start}(?!\w)", part)]
        return parts[0] if len(parts) == 1 else text

    def _sentence(self, note: _Note, code: int, command: str) -> str:
        where = f"Line {note.line} of {'`setup`' if self._step == 'setup' else 'the command'}"
        advice = "" if self._strict else " With strict = true, that ends the run."
        return f"{where}: `{command}` exited with code {code}, and the rest went on.{advice}"

    def _notes(self) -> Iterator[_Note]:
        with contextlib.suppress(OSError):
            for record in self._report.read_bytes().decode(errors="replace").split("\0\0"):
                with contextlib.suppress(ValueError):
                    kind, line, next_line, said, *commands = record.strip("\0").split("\0")
                    codes = [int(code) for code in re.findall(r"\d+", said)]
                    note = _Note(kind == "last", int(line), codes, commands)
                    yield self._corrected(note, int(next_line))

    def _corrected(self, note: _Note, next_line: int) -> _Note:
        code, lines = operators(self._text), self._text.split("\n")
        if len(note.codes) != len(note.commands) or (note.codes[1:] and _PIPED_GROUP.search(code)):
            return note._replace(commands=["..."] * len(note.codes))
        for number in range(min(max(next_line, note.line), len(lines)), max(note.line, 1) - 1, -1):
            is_between = number < next_line or number <= max(note.line, 1)
            if is_between and not note.codes[1:] and _SUBSHELL.search(self._lines[number - 1]):
                return note._replace(line=number, commands=[lines[number - 1].strip()])
        return note


def _has_lost_its_reader(code: int, reader: str, output: str) -> bool:
    """Python and Rust say so, unless their errors went into the pipe too."""
    if code in _BROKEN_PIPE_CODES:
        return True
    head = re.match(r"head(?: +-(?:n *)?(\d+))?", reader)
    has_had_enough = head and output.count("\n") >= int(head[1] or 10)
    is_said = re.search("Broken ?[Pp]ipe", output)
    return code in (1, 101) and bool(is_said or (has_had_enough and "Traceback" not in output))


def without_watch(command_line: str) -> str:
    """A process's command line as the user wrote it."""
    start, has_traps, rest = command_line.partition(_TRAPS)
    line = f"{start.partition(' . ')[0]} {rest.removesuffix(_END)}" if has_traps else start
    return line.strip()


def _program(command: str) -> str:
    words = (word for word in command.split() if "=" not in word)
    return posixpath.basename(next(words, ""))


def _ends_in_text(line: str) -> bool:
    """A here-document with no end would take our last line for its own."""
    marks = re.findall(r"""(?<!<)<<-?\s*['"\\]?([A-Za-z_]\w*)""", line)
    return any(not re.search(rf"(?m)^\t*{mark}$", line) for mark in marks)
