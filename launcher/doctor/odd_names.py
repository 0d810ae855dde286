"""Tries whether a file that a pod wrote on a volume's mount can be read over S3, by its name."""

import contextlib
from collections.abc import Mapping
from typing import Any

from agent.core.clock import Clock
from agent.core.errors import StoreError
from agent.core.store.base import Store
from launcher.doctor.findings import Finding
from launcher.doctor.hello_job import NAMES_FOLDER, ODD_CHARACTERS, name_with

NAME = "live odd names"
SHOWS_WITHIN_S = 20


def check_names(store: Store, report: Mapping[str, Any], avoided: str, clock: Clock) -> Finding:
    """`report` is the hello job's. Results get keys without the characters of `avoided`."""

    def is_served(character: str) -> bool:
        with contextlib.suppress(StoreError):
            return store.get(_key(character)) == str(report["run_id"]).encode()
        return False

    if not report.get("wrote_names"):
        detail = "Not tried: the pod could not write on the volume's mount, so it used S3."
        return Finding(NAME, "warning", detail, "Runs work, but more slowly. Report this.")
    deadline = clock.monotonic() + SHOWS_WITHIN_S
    while not is_served(""):  # the plain name, which the job wrote last
        if clock.monotonic() > deadline:
            detail = "Not tried: S3 does not show even a plain name that was written on the mount."
            return Finding(NAME, "warning", detail, "Run this again.")
        clock.sleep(1)
    served = [character for character in ODD_CHARACTERS if is_served(character)]
    for character in ("", *served):  # the next check writes over the others
        with contextlib.suppress(StoreError):
            store.delete(_key(character))
    unserved = "".join(character for character in ODD_CHARACTERS if character not in served)
    if not unserved:
        return Finding(NAME, "ok", f'S3 serves names from the mount with "{ODD_CHARACTERS}".')
    detail = f'S3 does not serve names from the mount with any of "{unserved}".'
    if set(unserved) <= set(avoided):
        return Finding(NAME, "ok", f"{detail} Results are stored under keys without them.")
    # The new ones go in the middle, since a space at either end of a variable is dropped.
    wanted = "".join(dict.fromkeys(avoided[:1] + unserved + avoided[1:]))
    fix = f"Set MAYFLY_AVOID_IN_KEYS='{wanted}' in .env.runpod, and run this again."
    return Finding(NAME, "failed", f"{detail} A result with such a name could not be fetched.", fix)


def _key(character: str) -> str:
    return f"{NAMES_FOLDER}/{name_with(character)}"
