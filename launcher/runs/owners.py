"""Whose a run is. An owner is a label that spares mistakes, and grants or denies nothing."""

import getpass
import os
import socket
from collections.abc import Mapping

from launcher.base.text import count
from launcher.project.git import ask_git
from launcher.project.project import Project

OWNER_VARIABLE = "MAYFLY_OWNER"
MAX_CHARACTERS = 100


def current_owner(project: Project) -> str:
    """MAYFLY_OWNER; else git's address, which is the same on all of a user's machines."""
    return (
        _tidied(project.variables.get(OWNER_VARIABLE, ""))
        or _tidied(os.fsdecode(ask_git(project.root, "config", "user.email") or b""))
        or _tidied(f"{_login()}@{socket.gethostname().partition('.')[0]}")
    )


def is_anothers(owner: str | None, me: str) -> bool:
    """A run of an older launcher has no owner, and so is nobody else's."""
    return bool(owner and owner.casefold() != me.casefold())


def belonging(owners: Mapping[str, str]) -> str:
    """Says whose these runs are, with no full stop. They are given by id."""
    who = " and ".join(sorted({_tidied(owner) for owner in owners.values()}))
    if len(owners) == 1:
        return f"{next(iter(owners))} belongs to {who}"
    return f"{count(len(owners), 'run')} belong to {who}"


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return str(os.getuid())


def _tidied(text: str) -> str:
    """It never refuses, since `down` asks for the owner too."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return " ".join(printable.split())[:MAX_CHARACTERS]
