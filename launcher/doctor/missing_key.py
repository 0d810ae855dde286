"""Tries what no source settles about a store's S3 API, for `doctor --live`."""

import secrets
from collections.abc import Callable

from agent.core import layout
from agent.core.errors import MissingObjectError, StoreError
from agent.core.store.base import Store
from agent.core.store.s3 import S3Store
from launcher.doctor.findings import Finding

NAME = "live missing key"


def missing_key_finding(store: Store) -> Finding:
    """Every run begins by asking for keys that do not exist yet."""
    key = f"{layout.INTERNAL}/doctor-{secrets.token_hex(8)}/absent"
    requests: dict[str, Callable[[], object]] = {
        "GET": lambda: store.get(key),
        "HEAD": lambda: store.stat(key),
        "a ranged GET": lambda: list(store.read(key, 0, 1)),
        "a copy": lambda: store.copy(key, f"{key}-copy"),
        "DELETE": lambda: _delete(store, key),
    }
    answers = _answers(store, key)
    wrong = [f"{name}: {why}" for name, ask in requests.items() if (why := _misreading(ask))]
    if wrong:
        fix = "No run can start in this store. Please report it, with the output of --json."
        return Finding(NAME, "failed", " ".join([*wrong, answers]).strip(), fix)
    return Finding(NAME, "ok", f"A missing key reads as missing. {answers}".strip())


def _delete(store: Store, key: str) -> None:
    if store.delete(key):
        for marker in store.versions(key):
            store.delete_version(marker)


def _misreading(ask: Callable[[], object]) -> str:
    try:
        return "It found something." if ask() else ""
    except MissingObjectError:
        return ""
    except StoreError as error:
        return str(error)


def _answers(store: Store, key: str) -> str:
    if not isinstance(store, S3Store):
        return ""
    answers = ", ".join(f"{answer} to {name}" for name, answer in store.answers_for(key).items())
    return f"The store answers {answers}."
