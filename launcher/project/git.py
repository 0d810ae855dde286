"""Asks git, and keeps the file of keys out of it."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from pathspec import GitIgnoreSpec

from launcher.base.errors import ConfigError


def is_tracked(file: Path) -> bool:
    return _git_status(file, "--literal-pathspecs", "ls-files", "--error-unmatch") == 0


def could_be_committed(file: Path) -> bool:
    return _git_status(file, "check-ignore", "--quiet") == 1


def how_to_untrack(file: Path) -> str:
    return (
        f"Run `git rm --cached {shlex.quote(file.name)}`, and replace every key that was committed."
    )


def ignore(file: Path) -> bool:
    """Adds the file to the .gitignore beside it, and returns whether that was needed.

    The user's global rules do not count, since they do not protect a colleague's clone.
    """
    rules = file.parent / ".gitignore"
    before = rules.read_bytes() if rules.exists() else b""
    if b"\0" in before:
        raise ConfigError(f"{rules} is not UTF-8 text, so git cannot read it. Save it as UTF-8.")
    lines = before.decode("utf-8-sig", errors="replace").splitlines()
    try:
        if GitIgnoreSpec.from_lines(lines).match_file(file.name):
            return False
    except ValueError as error:
        raise ConfigError(f"{rules}: {error}. Correct or remove that pattern.") from None
    newline = b"\r\n" if b"\r\n" in before else b"\n"
    pattern = re.sub(r"[][*?!#\\ ]", r"\\\g<0>", file.name).encode()
    with rules.open("ab") as appending:
        if before and not before.endswith(b"\n"):
            appending.write(newline)
        appending.write(pattern + newline)
    return True


def ask_git(folder: Path, *arguments: str, typed: bytes = b"") -> bytes | None:
    """What git prints, or None where there is no git, no repository, or one that it distrusts."""
    if not shutil.which("git"):
        return None
    done = subprocess.run(["git", *arguments], cwd=folder, input=typed, capture_output=True)
    return done.stdout if done.returncode in (0, 1) else None


def _git_status(file: Path, *arguments: str) -> int | None:
    if not shutil.which("git"):
        return None
    argv = ["git", *arguments, "--", file.name]
    return subprocess.run(argv, cwd=file.parent, capture_output=True).returncode
