"""Faults in a command's own text."""

import contextlib
import re
import shlex
from collections.abc import Mapping, Sequence

from agent.core.placeholders import (
    BRACED,
    PLACEHOLDERS,
    RESUME_ARGS,
    Command,
    braces_in_shell,
    end_of_code,
    is_simple,
    operators,
    places_of_resume_args,
    shell_in,
    variable_of,
)
from launcher.base.errors import ConfigError, did_you_mean
from launcher.base.reporter import Reporter
from launcher.launch.parameters import is_compound


def check_commands(
    commands: Sequence[Command],
    params: Mapping[str, str],
    resume_args: str,
) -> None:
    """Refuse commands that are bound to fail. The first is the training command."""
    known = [*PLACEHOLDERS, *params]
    # The training command and `resume_args` may each use one more placeholder.
    allowed = [RESUME_ARGS, *("" for _ in commands[1:]), "last_save"]
    words = [
        (word, extra)
        for command, extra in zip([*commands, resume_args], allowed, strict=True)
        for word in _placeholders(command)
        if word != extra and _could_be_meant(word, params)
    ]
    for word, extra in words:
        if word in (RESUME_ARGS, "last_save") and word not in known:
            raise ConfigError(
                "{last_save} belongs in `resume_args`, and {resume_args} in the command."
            )
        hint = " Give --configs." if word == "config" else did_you_mean(word, [*known, extra])
        if word not in known and (hint or params):
            raise ConfigError(f"The command has an unknown placeholder {{{word}}}.{hint}")
    _refuse_background(commands[0])
    if resume_args:
        _check_resume_args(commands[0], resume_args, params)


def warn_of_unused(command: Command, params: Mapping[str, str], reporter: Reporter) -> None:
    for word in _placeholders(command) if params else ():
        if not _could_be_meant(word, params):
            reporter.warn(f"No parameter is called {word}, so {{{word}}} stays as it is.")
    for name in params:
        if not any(w in "".join(command) for w in (f"{{{name}}}", variable_of(name))):
            reporter.warn(
                f"The command has no {{{name}}}, so the job must read ${variable_of(name)}."
            )


def check_output_paths(paths: Sequence[str], params: Mapping[str, str]) -> None:
    known = [*PLACEHOLDERS, *params]
    for word in (word for path in paths for word in BRACED.findall(path) if word not in known):
        # Without a sweep, as in `doctor`, it may be the parameter of one.
        if ((hint := did_you_mean(word, known)) or params) and _could_be_meant(word, params):
            raise ConfigError(f"[outputs] paths has an unknown placeholder {{{word}}}.{hint}")


def _could_be_meant(word: str, params: Mapping[str, str]) -> bool:
    """Unless the sweep has such names, a word like {model.name} is the program's own syntax."""
    return not is_compound(word) or any(map(is_compound, params))


def as_shell_text(words: Command | None) -> str:
    if isinstance(words, list):
        return " ".join(map(shlex.quote, words))
    return (words or "").strip()


def has_resume_args_placeholder(command: Command, params: Mapping[str, str]) -> bool:
    texts = [command] if isinstance(command, str) else command
    return any(map(places_of_resume_args, texts)) and RESUME_ARGS not in params


def _text_for_shell(command: Command) -> str | None:
    """TEXT, if the command is a simple one such as `bash -c TEXT`."""
    with contextlib.suppress(ValueError):
        if not isinstance(command, str) or is_simple(command):
            words = shlex.split(command, comments=True) if isinstance(command, str) else command
            return words[found[1]] if (found := shell_in(words)) else None
    return None


def _ends_in_background(command: Command) -> bool:
    if (text := _text_for_shell(command)) and _ends_in_background(text):
        return True
    if not isinstance(command, str):
        return command[-1] == "&"
    code = operators(command)[: end_of_code(command)]
    return bool(re.search(r"(?<![&;])&(\s*disown( -\w+)?)?$", code))


def _refuse_background(command: Command) -> None:
    if _ends_in_background(command):
        raise ConfigError(
            "The command ends in `&`, so the run would end at once and the job be killed. Drop "
            "the `&`: a run goes on by itself, with the laptop closed. After several, add `wait`."
        )


def _check_resume_args(command: Command, resume_args: str, params: Mapping[str, str]) -> None:
    if RESUME_ARGS in params:
        raise ConfigError(
            "{resume_args} is Mayfly's own placeholder. Call the parameter otherwise."
        )
    try:
        shlex.split(resume_args)
    except ValueError as error:
        raise ConfigError(f"`resume_args` cannot be split into words: {error}.") from None
    if not is_simple(resume_args):
        raise ConfigError("`resume_args` takes only arguments, on one line. Quote any ; & or |.")
    is_shell = _text_for_shell(command) is not None
    has_parts = is_shell or (isinstance(command, str) and not is_simple(command))
    if has_parts and not has_resume_args_placeholder(command, params):
        raise ConfigError(
            "The command has several parts, so `resume_args` has no clear place. Write "
            "{resume_args} where they belong, as in: python train.py {resume_args} | tee log"
        )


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
