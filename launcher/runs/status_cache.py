"""Runs that can no longer change, kept on this machine so that they are not read again."""

import threading
from datetime import datetime, timedelta
from functools import cached_property

import msgspec

from agent import __version__
from agent.core.records.model import PodState
from agent.core.records.run import RUN_PLACEHOLDER, Launch
from launcher.base import local_state
from launcher.runs.retry_rule import may_be_replaced
from launcher.runs.status import RunStatus

# For this long after a run has ended badly, a launcher may still write down why.
UNEXPLAINED_FOR = timedelta(hours=1)
# A cache that was written with another shape is in another file, and so is never read.
_SHAPE = (__version__, RunStatus.__struct_fields__, Launch.__struct_fields__, RUN_PLACEHOLDER)


class Recorded(msgspec.Struct, array_like=True):
    launch: Launch
    run: RunStatus


class StatusCache:
    def __init__(self, store_name: str) -> None:
        self._file = local_state.cache_file("runs", (store_name, _SHAPE))
        self._lock, self._is_dirty = threading.Lock(), False

    @cached_property
    def runs(self) -> dict[str, Recorded]:
        """By run id. A file that is missing or torn reads as empty."""
        return local_state.read_cached(self._file, dict[str, Recorded]) or {}

    def keep_if_settled(self, launch: Launch, run: RunStatus, moment: datetime) -> None:
        is_old = run.finished_at and moment - run.finished_at > UNEXPLAINED_FOR
        is_whole = run.outputs_complete and not run.held_until and launch.pod_id
        is_final = is_whole or (run.pod_state == PodState.GONE and is_old)
        may_go_on = run.retry_is_due or may_be_replaced(run, moment)
        if is_final and run.liveness(moment).is_at_rest and not may_go_on:
            with self._lock:
                brief = msgspec.structs.replace(launch, settings={})
                self.runs[run.run_id], self._is_dirty = Recorded(brief, run), True

    def forget(self, run_id: str) -> None:
        with self._lock:
            self._is_dirty |= self.runs.pop(run_id, None) is not None

    def save(self) -> None:
        with self._lock:
            if self._is_dirty:
                local_state.write_cached(self._file, msgspec.json.encode(self.runs))
                self._is_dirty = False
