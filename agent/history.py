"""What the store already knows of this run when an agent starts."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import structlog
import tenacity

from agent import layout, pod_env
from agent.errors import RecordError, StoreError
from agent.pod_env import PodEnv
from agent.records import Result, RunRecords, Spec, State
from agent.store.base import Store
from agent.store.directory import DirectoryStore

log = structlog.get_logger()


@dataclass(frozen=True)
class History:
    records: RunRecords
    result: Result | None
    state: State | None
    spec: Spec | RecordError


def read_history(pod: PodEnv, patience_s: float) -> History:
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(StoreError),
        stop=tenacity.stop_after_delay(patience_s),
        wait=tenacity.wait_exponential(max=15),
        before_sleep=lambda _: log.warning("store_unreachable", retrying=True),
        reraise=True,
    )
    return retrying(_read, RunRecords(_open_store(pod), pod.run_id))


def _read(records: RunRecords) -> History:
    result, state = records.result(), records.state()
    try:
        spec = records.spec() or RecordError(f"{records.key('spec')} is not in the store.")
    except RecordError as error:
        return History(records, result, state, error)
    return History(records, result, state, spec)


def _open_store(pod: PodEnv) -> Store:
    """The mount when it really shows this run, since it is many times faster than S3."""
    if mount := pod.get(pod_env.MOUNT):
        spec = Path(mount, layout.record(pod.run_id, "spec"))
        if os.access(spec, os.R_OK) and os.access(spec.parent, os.W_OK):
            return DirectoryStore(Path(mount))
        log.warning("mount_unusable", path=mount, using="S3")
    return pod.store.open()
