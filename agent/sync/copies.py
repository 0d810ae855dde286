"""Makes consistent local copies of files that the job may be writing."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from importlib.util import find_spec
from pathlib import Path

from agent.core.errors import FileChangedError
from agent.core.transfer.hashing import hash_blocks
from agent.core.transfer.local_files import read_span
from agent.core.transfer.progress import Progress

SIDECARS = ("-journal", "-wal", "-shm")
ATTEMPTS = 3
LOCK_WAIT_S = 5.0

_SQLITE = b"SQLite format 3\0"


def is_database(head: bytes) -> bool:
    return head.startswith(_SQLITE) and bool(find_spec("_sqlite3"))


def sidecars_of(local: str) -> list[str]:
    """Returns the journal files that SQLite has beside this database."""
    return [local + ending for ending in SIDECARS if os.path.exists(local + ending)]


def copy_file(local: str, copy: Path, progress: Progress) -> bool:
    """Copies a file, and returns whether the copy is a state that the file really had.

    It is one if the file, read again, still begins with the bytes of the copy.
    """
    for _ in range(ATTEMPTS):
        progress.advance()
        shutil.copyfile(local, copy)
        size = copy.stat().st_size
        if _hash_start(local, size, progress) == _hash_start(str(copy), size, progress):
            return True
    return False


def copy_database(local: str, copy: Path, progress: Progress) -> None:
    """Copies a SQLite database to one file that holds every committed transaction.

    Raises ValueError if SQLite cannot read it, and FileChangedError if a later try may succeed.
    """
    import sqlite3

    try:
        if _copy_without_locks(local, copy, progress):
            # Opening the copy makes SQLite apply its journal, as it would after a power cut.
            with contextlib.closing(sqlite3.connect(copy)) as database:
                database.execute("SELECT count(*) FROM sqlite_master").fetchall()
        else:
            _back_up(local, copy, progress)
    except sqlite3.OperationalError as error:
        raise FileChangedError(f"SQLite could not copy it: {error}.") from None
    except sqlite3.DatabaseError as error:
        raise ValueError(str(error)) from None


def _copy_without_locks(local: str, copy: Path, progress: Progress) -> bool:
    """Copies the database with its journals, and returns whether they held still meanwhile.

    This is tried before SQLite's own backup, whose lock could make the job's next write fail.
    """
    endings = ("", "-journal", "-wal")

    def hashes(base: str) -> list[str]:
        return [_hash_start(base + ending, None, progress) for ending in endings]

    for _ in range(ATTEMPTS):
        for ending in endings:
            try:
                shutil.copyfile(local + ending, f"{copy}{ending}")
            except FileNotFoundError:
                if not ending:
                    raise
                Path(f"{copy}{ending}").unlink(missing_ok=True)
        if hashes(str(copy)) == hashes(local):
            return True
    for ending in endings:
        Path(f"{copy}{ending}").unlink(missing_ok=True)
    return False


def _back_up(local: str, copy: Path, progress: Progress) -> None:
    import sqlite3

    deadline = time.monotonic() + LOCK_WAIT_S

    def while_locked(status: int, *_: int) -> None:
        progress.advance()
        if status in (5, 6) and time.monotonic() > deadline:  # SQLITE_BUSY, SQLITE_LOCKED
            raise FileChangedError("The job keeps it locked.")

    address = f"{Path(local).as_uri()}?mode=ro"
    source, target = sqlite3.connect(address, uri=True, timeout=1), sqlite3.connect(copy)
    with contextlib.closing(source), contextlib.closing(target):
        source.backup(target, progress=while_locked, sleep=0.01)


def _hash_start(local: str, size: int | None, progress: Progress) -> str:
    progress.advance()
    with contextlib.suppress(FileNotFoundError), open(local, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size if size is None else size
        return hash_blocks(read_span(file.fileno(), 0, size))
    return ""
