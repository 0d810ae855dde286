"""Runs that can no longer change, kept on this machine so that they are not read again."""

import contextlib
import threading
from datetime import timedelta
from pathlib import Path

import msgspec

from agent import __version__
from agent.core.records.model import PodState
from agent.core.records.run import Launch, now
from launcher.base import local_state
from launcher.runs.status import RunStatus

# Until then a launcher may still be writing down why such a run ended.
UNEXPLAINED_FOR = timedelta(hours=1)


class Settled(msgspec.Struct, array_like=True):
    launch: Launch
    run: RunStatus


class StatusCache:
    def __init__(self, store_name: str) -> None:
        shape = (__version__, RunStatus.__struct_fields__, Launch.__struct_fields__)
        self._file: Path = local_state.cache_file("runs", (store_name, shape))
        self._lock, self._is_dirty = threading.Lock(), False
        self.runs: dict[str, Settled] = {}
        with contextlib.suppress(OSError, msgspec.DecodeError):
            self.runs = msgspec.json.decode(self._file.read_bytes(), type=dict[str, Settled])

    def note(self, launch: Launch, run: RunStatus) -> None:
        is_old = run.finished_at and now() - run.finished_at > UNEXPLAINED_FOR
        is_whole = run.outputs_complete and not run.held_until and launch.pod_id
        if not run.pod_state.exists and (is_whole or (run.pod_state == PodState.GONE and is_old)):
            with self._lock:
                brief = msgspec.structs.replace(launch, settings={})
                self.runs[run.run_id], self._is_dirty = Settled(brief, run), True

    def save(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            if self._is_dirty:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                self._file.write_bytes(msgspec.json.encode(self.runs))  # torn, it reads as empty
                self._is_dirty = False
