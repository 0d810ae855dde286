"""What was learnt about runs that can no longer change, kept on this machine."""

import contextlib
import os
import secrets
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Generic, TypeVar

import msgspec

from agent import __version__
from agent.core.records.model import PodState
from launcher.base import local_state
from launcher.runs.status import RunStatus
from launcher.runs.status_cache import UNEXPLAINED_FOR
from launcher.runs.status_reader import READERS

T = TypeVar("T")
U = TypeVar("U")


def in_parallel(task: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """After an error or Ctrl-C, no further item is begun."""
    with ThreadPoolExecutor(READERS) as pool:
        try:
            return list(pool.map(task, items))
        finally:
            pool.shutdown(cancel_futures=True)


def final_stamp(run: RunStatus, moment: datetime) -> str:
    """Tells one ending of a run from another. It is "" while the run may still write anything."""
    is_old = run.finished_at and moment - run.finished_at > UNEXPLAINED_FOR
    is_final = run.outputs_complete or (is_old and run.pod_state == PodState.GONE)
    if not (is_final and run.liveness(moment).is_at_rest):
        return ""
    return f"{run.status} {run.attempts} {run.finished_at and run.finished_at.timestamp()}"


class StampedCache(Generic[T]):
    """A value counts only while its stamp is the same. A missing or torn file reads as empty."""

    def __init__(self, store_name: str, name: str, kind: type[T]) -> None:
        shape = getattr(kind, "__struct_fields__", ())
        self._file = local_state.cache_file(name, (store_name, __version__, shape))
        self._kept: dict[str, tuple[str, T]] = {}
        with contextlib.suppress(OSError, msgspec.DecodeError):
            decoder = msgspec.json.Decoder(dict[str, tuple[str, kind]])  # type: ignore[valid-type]
            self._kept = decoder.decode(self._file.read_bytes())

    def known(self, stamps: Mapping[str, str]) -> dict[str, T]:
        return {
            name: kept[1]
            for name, stamp in stamps.items()
            if stamp and (kept := self._kept.get(name)) and kept[0] == stamp
        }

    def keep(self, stamps: Mapping[str, str], values: Mapping[str, T]) -> None:
        if not (new := {name: (stamps[name], v) for name, v in values.items() if stamps[name]}):
            return
        self._kept |= new
        draft = self._file.with_suffix(f".{secrets.token_hex(4)}")
        with contextlib.suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(msgspec.json.encode(self._kept))
                os.replace(draft, self._file)
            finally:
                draft.unlink(missing_ok=True)

    def get(self, stamps: Mapping[str, str], read: Callable[[str], T | None]) -> dict[str, T]:
        """Reads in parallel what is not known. A None is left out, and is read again next time."""
        known, fresh = self.known(stamps), dict[str, T]()

        def read_one(name: str) -> None:
            if (value := read(name)) is not None:
                fresh[name] = value

        try:
            in_parallel(read_one, [name for name in stamps if name not in known])
        finally:
            self.keep(stamps, fresh)
        return known | fresh
