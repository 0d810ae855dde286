"""What was learnt about runs that can no longer change, kept on this machine."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Generic, TypeVar

import msgspec

from agent import __version__
from agent.core.records.model import PodState
from launcher.base import local_state
from launcher.base.parallel import in_parallel
from launcher.runs.status import RunStatus
from launcher.runs.status_cache import UNEXPLAINED_FOR

T = TypeVar("T")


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
        stamped = dict[str, tuple[str, kind]]  # type: ignore[valid-type]
        self._kept: dict[str, tuple[str, T]] = local_state.read_cached(self._file, stamped) or {}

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
        local_state.write_cached(self._file, msgspec.json.encode(self._kept))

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
