"""Finds the failures that bash ignores: inside a pipeline, and on an earlier line.

`pipefail` would change what a line means (`yes | head && next`), so traps only take notes. The
line itself is never rewritten: where it is misread here, the worst is a wrong verdict.
"""

from __future__ import annotations

import contextlib
import posixpath
import re
import shlex
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from agent.core.placeholders import Command, end_of_code, operators, shell_in, to_argv

MAX_WARNINGS = 5
MAX_SHOWN_CHARACTERS = 200
SYNTAX_CHECK_S = 10.0

_FILTERS = {"tee", "grep", "egrep", "fgrep", "rg", "sed", "awk", "gawk", "mawk", "head", "tail"}
_FILTERS |= {"cat", "sort", "uniq", "cut", "tr", "ts", "wc", "less", "more", "jq", "column", "nl"}
_FILTERS |= {"pv", "fold", "fmt", "logger", "false"}
_FEEDERS = {"cat", "zcat", "echo", "printf", "yes", "seq"}
_QUESTIONS = {"test", "[", "[[", "grep", "which", "type", "command", "hash", "read", "pgrep"}
_QUESTIONS |= {"cmp", "diff", "false"}
_WRAPPERS = {"env", "stdbuf", "sudo", "nice", "nohup", "unbuffer"}
_NOTED_CHARACTERS = 400  # of a command; shell_watch.sh cuts it there
_BROKEN_PIPE_CODES = (141, 120)  # by the signal, and of Python
_LEAVES_EARLY = re.compile(r"head\b|[ef]?grep\b.* (-[a-zA-Z]*[qm]|--quiet|--max-count)|sed\b.*q\b")
# With any of these, the script looks after its background jobs itself.
_MANAGES_ITS_JOBS = re.compile(r"\b(trap|disown|p?kill|coproc)\b|[<>]\(|\bwait +[^\s;&|#]")

_SEPARATOR = re.compile(r"\|\||&&|(?<!>)\|&?|;;&?|;&|[;\n)]|(?<![<>])&(?!>)|\Z")
_KEYWORD = re.compile(
    r"\s*(?:(?P<opens>if|while|until|\{|for|select|case)|(?P<goes_on>then|do|else|elif)"
    r"|(?P<closes>fi|done|esac|\})|(?P<denies>!)|time(?: -p)?|function +\S+|[\w-]+ *\(x)(?!\S)"
)
# The last argument keeps $_, and the braces keep `set -x` from showing all this.
_TRAPS = (
    """trap '{ __mayfly_failed $LINENO $? "${PIPESTATUS[*]}" "$_"; } 2>/dev/null' ERR; """
    """trap '__mayfly_terminated "${PIPESTATUS[0]}"' TERM; """
    """trap '{ __mayfly_step $LINENO "${PIPESTATUS[*]}" "$_"; } 2>/dev/null || exit $?' DEBUG; """
)
# With &&, its exit code sets off neither `set -e` nor the user's own trap.
_END = """\n\n{ __mayfly_end $? "${PIPESTATUS[*]}" && __mayfly_end 0 0; } 2>/dev/null"""


class _Stage(NamedTuple):
    """One of the members of a pipeline."""

    text: str
    start: str | None  # its start as the DEBUG trap reports it; a compound command has none


@dataclass
class _Pipeline:
    members: list[_Stage]
    first_line: int
    last_line: int
    is_handled: bool  # the script asks for its exit code, or does not wait for it
    is_guard: bool = False  # && follows, so bash's own trap says nothing of it


@dataclass
class _Block:
    """A compound command that is being read, or the whole line."""

    start: int = 0
    in_condition: bool = False
    is_denied: bool = False
    members: list[_Stage] = field(default_factory=list)  # of the pipeline so far
    pipeline_start: int = 0
    chain_from: int = 0  # the first pipeline of the present chain of && and ||


class _Note(NamedTuple):
    kind: str
    line: int
    codes: tuple[int, ...]
    commands: tuple[str, ...]


def watch(
    step: str,
    command: Command,
    env: Mapping[str, str],
    parameters: Iterable[str],
    strict: bool,
    report: Path,
) -> tuple[list[str], ShellWatch | None]:
    """Return the argv for `setup` or the command, and a ShellWatch if bash is to run it."""
    argv = to_argv(command, env, step == "setup" or strict, parameters)
    shell, at = shell_in(argv) or ("", 0)
    if shell != "bash":
        return argv, None
    shell_watch = ShellWatch(step, argv[at], report, strict)
    stopping = "set -e; " if strict and not isinstance(command, str) else ""
    argv[at] = stopping + shell_watch.line()
    return argv, shell_watch


class ShellWatch:
    """Adds traps to one run of `setup` or of the command, and reads their notes afterwards."""

    def __init__(self, step: str, text: str, report: Path, strict: bool) -> None:
        self._step, self._text, self._report, self._strict = step, text, report, strict
        self._stopping = Path(f"{report}.stopping")
        self._pipelines = _pipelines(text)

    def line(self) -> str:
        """The text to give to bash. A line in which no failure can hide gets no traps."""
        for file in (self._report, self._stopping):
            file.unlink(missing_ok=True)
        text = self._text
        code = operators(text)[: end_of_code(text)].strip()
        if not re.search(r"[;|\n]|(?<![&<>])&(?![&>])", code) or not _is_whole(text):
            return text
        jobs = "nothing" if _MANAGES_ITS_JOBS.search(text) else "stop" if self._strict else "note"
        script = shlex.join([str(Path(__file__).with_suffix(".sh")), str(self._report)])
        return f". {script} $LINENO {shlex.join([jobs, *self._rules()])}; {_TRAPS}{text}{_END}"

    def _rules(self) -> list[str]:
        """The rules by which the trap recognises each pipeline, the most exact first.

        Each has its number (- to pass it over), its first and last line, a letter for each member
        (f where a failure ends the script), and how the commands last seen begin, newest first.
        """
        rules = []
        for number, pipeline in enumerate(self._pipelines):
            starts = [f"={m.start}" for m in pipeline.members if m.start is not None]
            lines = f"{pipeline.first_line} {pipeline.last_line}"
            is_noted = pipeline.is_guard or len(pipeline.members) > 1
            name = number if is_noted and not pipeline.is_handled else "-"
            letters = "".join(self._letter(pipeline, n) for n in range(len(pipeline.members)))
            if starts or len(letters) > 1:
                rules.append((f"{name} {lines} {letters}", starts[::-1]))
            # While a pipeline is being started, the codes are still those of the one before.
            rules += [(f"- {lines} *", starts[n - 1 :: -1]) for n in range(1, len(starts))]
        rules.sort(key=lambda rule: -len("".join(rule[1])))
        is_needed = any(not head.startswith("-") for head, _ in rules)
        return [" ".join([head, *starts]) for head, starts in rules if is_needed]

    def _letter(self, pipeline: _Pipeline, n: int) -> str:
        commands = [member.text for member in pipeline.members]
        if n == len(commands) - 1:  # otherwise `set -e` sees to it
            return "f" if self._strict and pipeline.is_guard else "-"
        may_lose_its_reader = any(_LEAVES_EARLY.match(reader) for reader in commands[n + 1 :])
        return "f" if (self._strict or _is_main(commands, n)) and not may_lose_its_reader else "-"

    def note_stop(self) -> None:
        with contextlib.suppress(OSError):
            self._stopping.touch()

    def conclude(
        self,
        exit_code: int,
        output: str,
        warn: Callable[[str, str], None],
        mask: Callable[[str], str] = str,
    ) -> int:
        """Warn of ignored failures, and return the run's exit code. `output` is the log's end."""
        notes = list(self._notes())
        if notes and (notes[-1].kind == "last" or exit_code) and exit_code in notes[-1].codes:
            last = notes[-1]
            if last.kind == "last":
                exit_code = self._verdict(last, output)
            while exit_code and notes and notes[-1][1:] == last[1:]:
                notes.pop()  # the run's own failure needs no warning
        sentences = (
            self._sentence(note, n, mask) for note in notes for n in _failed_members(note, output)
        )
        for sentence in list(dict.fromkeys(sentences))[:MAX_WARNINGS]:
            warn(sentence, sentence)
        return exit_code

    def _verdict(self, note: _Note, output: str) -> int:
        failed, commands = _failed_members(note, output), list(note.commands)
        # A filter that fails can take the job down with it.
        is_cut_short = note.codes[0] and _program(commands[0]) not in _FEEDERS
        fatal = (n for n in failed if self._strict or is_cut_short or _is_main(commands, n))
        return next((note.codes[n] for n in fatal), 0)

    def _sentence(self, note: _Note, n: int, mask: Callable[[str], str]) -> str:
        where = f"Line {note.line} of {'`setup`' if self._step == 'setup' else 'the command'}"
        words = mask(note.commands[n]).replace("\\\n", "").split()
        if note.kind == "alone" and len(note.commands[n].encode()) >= _NOTED_CHARACTERS:
            words.pop()  # it may be the start of a secret, which no mask would know
        command = " ".join(words)[:MAX_SHOWN_CHARACTERS]
        advice = "" if self._strict else " With strict = true, that ends the run."
        if note.kind == "job":
            return f"{where}: a job in the background exited with code {note.codes[n]}.{advice}"
        what = f"`{command}` exited with code {note.codes[n]}"
        return f"{where}: {what}, and the rest went on.{advice}"

    def _notes(self) -> Iterator[_Note]:
        fields = []
        with contextlib.suppress(OSError):
            fields = self._report.read_bytes().decode(errors="replace").split("\0")
        for kind, where, said, command in zip(*[iter(fields)] * 4):
            with contextlib.suppress(ValueError, IndexError):  # a full disk can tear a note
                codes = tuple(map(int, said.split()))
                if kind in ("alone", "job"):
                    yield _Note(kind, int(where), codes, (command,))
                elif len((pipeline := self._pipelines[int(where)]).members) == len(codes):
                    commands = tuple(member.text for member in pipeline.members)
                    yield _Note(kind, pipeline.first_line, codes, commands)


def without_watch(command_line: str) -> str:
    """A process's command line as the user wrote it."""
    start, has_traps, rest = command_line.partition(_TRAPS)
    line = f"{start.partition(' . ')[0]} {rest.removesuffix(_END)}" if has_traps else start
    return line.strip()


def _pipelines(text: str) -> list[_Pipeline]:
    """Find the pipelines, except those in brackets, which run in a shell of their own."""
    code, at = operators(text), 0
    pipelines: list[_Pipeline] = []
    blocks = [_Block()]
    for separator in _SEPARATOR.finditer(code):
        end, compound_from = separator.start(), None
        while word := _KEYWORD.match(code, at, end):
            block, at = blocks[-1], word.end()
            if word["opens"]:
                is_test = block.in_condition or word["opens"] in ("if", "while", "until")
                blocks.append(_Block(word.start("opens"), is_test, chain_from=len(pipelines)))
                at = end if word["opens"] in ("for", "select", "case") else at
            elif word["goes_on"] and len(blocks) > 1:
                block.in_condition = blocks[-2].in_condition or word["goes_on"] == "elif"
            elif word["closes"] and len(blocks) > 1:
                compound_from = blocks.pop().start
            block.is_denied |= bool(word["denies"])
        block, piece, sign = blocks[-1], code[at:end], separator[0]
        start = at + len(piece) - len(piece.lstrip()) if compound_from is None else compound_from
        at = separator.end()
        if sign == ")":  # these were the patterns of a `case`
            block.members = []
        if sign == ")" or not code[start:end].strip():
            continue
        end = start + len(code[start:end].rstrip())
        is_seen = compound_from is None and (code[start] != "(" or text.startswith("((", start))
        block.pipeline_start = block.pipeline_start if block.members else start
        block.members.append(_Stage(text[start:end], _start(text[start:end]) if is_seen else None))
        if sign in ("|", "|&"):
            continue
        lines = (text.count("\n", 0, place) + 1 for place in (block.pipeline_start, at - 1))
        is_guard = sign == "&&" and not _is_question(block.members[-1].text)
        is_handled = block.in_condition or block.is_denied or (sign == "&&" and not is_guard)
        pipelines.append(_Pipeline(block.members, next(lines), next(lines), is_handled, is_guard))
        block.members, block.is_denied = [], False
        for pipeline in pipelines[block.chain_from :] if sign in ("||", "&") else ():
            # `a | tee log || exit 1` means to end the script, and bash would not.
            goes_on = sign == "&" or re.match(r"\s*(true|:)(?![\w.-])", code[at:])
            pipeline.is_handled |= bool(goes_on) or not _ends_in_filter(pipeline)
            pipeline.is_guard = False
        if sign not in ("&&", "||"):
            block.chain_from = len(pipelines)
    return pipelines


def _start(command: str) -> str:
    """The plain text that begins a command. Bash may show the rest in its own spelling."""
    plain = re.split(r"\d*[<>]|[&$`\\(]", command, maxsplit=1)[0]
    return "".join(plain.split())[:100]


def _ends_in_filter(pipeline: _Pipeline) -> bool:
    return len(pipeline.members) > 1 and _program(pipeline.members[-1].text) in ("tee", "ts")


def _is_question(command: str) -> bool:
    return command.startswith("((") or _program(command) in _QUESTIONS


def _is_main(commands: list[str], n: int) -> bool:
    """Whether a member does the work: the first, and any other that is no mere filter."""
    command = commands[n]
    if n == 0 or re.match(r"[ef]?grep\b.* (-[a-zA-Z]*q|--quiet)", command):
        return True
    if _program(command) in _FILTERS:
        return False
    is_written_here = re.match(r"[({]|while\s|\S+ +-\w*[ce] +['\"]", command)
    return not is_written_here or {_program(feeder) for feeder in commands[:n]} <= _FEEDERS


def _failed_members(note: _Note, output: str) -> list[int]:
    return [
        n
        for n, code in enumerate(note.codes)
        if code and not _has_lost_its_reader(code, note.commands[n + 1 :], output)
    ]


def _has_lost_its_reader(code: int, readers: tuple[str, ...], output: str) -> bool:
    """Whether a member failed only of a broken pipe.

    Python and Rust print that, unless their errors went into the pipe too.
    """
    if not readers or code in _BROKEN_PIPE_CODES:
        return bool(readers)
    heads = (re.match(r"head\b(?: +-(?:n *)?(\d+))?", reader) for reader in readers)
    has_had_enough = any(output.count("\n") >= int(head[1] or 10) for head in heads if head)
    last_lines = "\n".join(output.splitlines()[-3:])
    is_said = re.search("Broken ?[Pp]ipe", last_lines)
    # A crashing trainer's workers also print "Broken pipe". So that only counts as one if a later
    # program can have closed the pipe, which these never do.
    may_have_left = any(_program(reader) not in ("tee", "cat", "ts", "tail") for reader in readers)
    is_likely = is_said or (has_had_enough and "Traceback" not in output)
    return code in (1, 101) and may_have_left and bool(is_likely)


def _program(command: str) -> str:
    words = (posixpath.basename(word) for word in command.split() if not re.match(r"-|\w+=", word))
    return next((word for word in words if word not in _WRAPPERS), "")


def _is_whole(text: str) -> bool:
    """Whether bash can parse the text. An open pipe or here-document would swallow _END."""
    argv = [*to_argv("", {})[:1], "-O", "extglob", "-nc", text]
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(argv, env={}, capture_output=True, timeout=SYNTAX_CHECK_S)
        return not (done.returncode or done.stderr)
    return False
