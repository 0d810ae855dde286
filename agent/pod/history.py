"""What the store already knows of this run when an agent starts."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import structlog
import tenacity

from agent.core import layout
from agent.core.errors import RecordError, StoreError
from agent.core.records import pod_env
from agent.core.records.model import Reason
from agent.core.records.pod_env import PodEnv
from agent.core.records.run import Outcome, Result, RunRecords, Spec, State
from agent.core.results.manifests import read_inventory
from agent.core.store.base import Store
from agent.core.store.directory import DirectoryStore
from agent.core.store.opening import open_store
from agent.runtime.stop import INTERRUPTED, Stop

log = structlog.get_logger()

T = TypeVar("T")
# With nothing on the disk to lose, waiting longer for the store only costs money.
START_PATIENCE_S = 120.0


@dataclass(frozen=True)
class History:
    records: RunRecords
    result: Result | None
    state: State | None
    spec: Spec | RecordError
    saved_outcome: Outcome | None = None  # if an earlier agent had stored all the job's files


def _read_history(pod: PodEnv, patience_s: float) -> History:
    records = RunRecords(store_of(pod), layout.node(pod.run_id, pod.node))
    return patiently(lambda: _read(records), patience_s)


def patiently(task: Callable[[], T], patience_s: float) -> T:
    """Outlast an outage that is longer than the store's own retries."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(StoreError),
        stop=tenacity.stop_after_delay(patience_s),
        wait=tenacity.wait_exponential(max=15),
        before_sleep=lambda _: log.warning("store_unreachable", retrying=True),
        reraise=True,
    )
    return retrying(task)


def _read(records: RunRecords) -> History:
    result, state = records.result(), records.state()
    try:
        spec = records.spec() or RecordError(f"{records.key('spec')} is not in the store.")
    except RecordError as error:
        return History(records, result, state, error)
    inventory = read_inventory(records) if state and not result else None
    return History(records, result, state, spec, inventory.outcome if inventory else None)


def store_of(pod: PodEnv) -> Store:
    """The mount when it really shows this run, since it is many times faster than S3."""
    if mount := pod.get(pod_env.MOUNT):
        spec = Path(mount, layout.record(pod.run_id, "spec"))
        if os.access(spec, os.R_OK) and os.access(spec.parent, os.W_OK):
            return DirectoryStore(Path(mount))
        log.warning("mount_unusable", path=mount, using="S3")
    return open_store(pod.store)


def load_history(pod: PodEnv, holds_results: bool, stop: Stop) -> History:
    patience_s = pod.upload_timeout_s
    if not holds_results:
        patience_s = min(patience_s, START_PATIENCE_S)
    reading = stop.in_background(lambda: _read_history(pod, patience_s))
    if not wait([reading], patience_s + START_PATIENCE_S).done:
        raise StoreError("The store has stopped answering.")
    return reading.result()


def ending_of_earlier_attempt(
    history: History, on_disk: Outcome | None, agent_exit: str, max_restarts: int
) -> Outcome | None:
    """How the run has ended already, or None if the job is to be started, or started again."""
    state = history.state
    known = on_disk or history.saved_outcome or (state.outcome if state else None)
    # A restart begins with the same SIGTERM as a stop.
    if known and (known.reason != INTERRUPTED.reason or agent_exit or history.result):
        return known
    if agent_exit:
        detail = f"The agent died with exit code {agent_exit}. Go on with `launcher resume RUN`."
        return Outcome.failed(Reason.AGENT_CRASHED, detail)
    if state and state.attempt > max_restarts:
        detail = (
            f"The container died {state.attempt} times. Try another host: `launcher resume RUN`."
        )
        return Outcome.failed(Reason.CRASH_LOOP, detail)
    return None
