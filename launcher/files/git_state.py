"""Which commit a project's code is of."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from agent.core.records.provenance import GitState
from agent.core.transfer.scan import Source
from launcher.project.git import ask_git


def git_state(root: Path, code: Sequence[Source]) -> GitState | None:
    """None if git tracks none of the code. An untracked file counts only if a pod gets it."""
    if not (commit := ask_git(root, "rev-parse", "--verify", "--quiet", "HEAD")):
        return None
    listed = ask_git(root, "ls-files", "-z", "--recurse-submodules") or b""
    tracked = {_composed(os.fsdecode(path)) for path in listed.split(b"\0")}
    sent = {_composed(source.entry.path) for source in code if source.entry.kind != "dir"}
    if sent.isdisjoint(tracked):  # the project merely lies within some repository's folder
        return None
    status = ("--no-optional-locks", "status", "--porcelain", "--untracked-files=no", "--", ".")
    is_dirty = not sent <= tracked or ask_git(root, *status) != b""
    return GitState(commit.decode().strip(), is_dirty)


def _composed(path: str) -> str:
    """On macOS, git and the disk spell an accent differently."""
    return unicodedata.normalize("NFC", path)
