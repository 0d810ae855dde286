"""What the store already knows of this run when an agent starts."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import structlog

from agent.core import layout
from agent.core.claims import Claim
from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.errors import RecordError, RefusedError, StoreError, StoreFullError
from agent.core.hidden_secrets import revealed
from agent.core.records import pod_env
from agent.core.records.model import Reason
from agent.core.records.pod_env import PodEnv
from agent.core.records.run import RUN_PLACEHOLDER, Outcome, Result, RunRecords, Spec, State
from agent.core.results.manifests import read_inventory
from agent.core.store.address import POD_KEY
from agent.core.store.base import Store
from agent.core.store.directory import DirectoryStore
from agent.core.store.opening import open_store
from agent.core.store.store_time import ask_folder
from agent.pod.own_key import open_pod_store
from agent.pod.services import PodServices
from agent.runtime.retry import retry_store
from agent.runtime.stop import RESUME_ADVICE

log = structlog.get_logger()

START_PATIENCE_S = 120.0
CLAIM_PATIENCE_S = 60.0


@dataclass(frozen=True)
class History:
    records: RunRecords
    result: Result | None
    state: State | None
    spec: Spec | RecordError
    # A create whose reply was lost, or two launchers, can make two pods. Only one gets the run.
    is_of_another_pod: bool = False
    # Set if an earlier agent stored all the job's files, or if the run cannot be claimed.
    known_outcome: Outcome | None = None


def start_patience_s(env: PodEnv) -> float:
    """How long to wait for the store while the disk holds no results: longer only costs money."""
    return min(env.upload_timeout_s, START_PATIENCE_S)


def load_history(pod: PodServices) -> History:
    """Wait out a short outage, or a long one if the disk holds results, then raise StoreError."""
    env = pod.env
    patience_s = env.upload_timeout_s if pod.workspace.is_unsaved else start_patience_s(env)

    def read() -> History:
        store = open_pod_store(pod) if env.get(POD_KEY) else store_of(env)
        records = RunRecords(store, layout.node(env.run_id, env.node))
        history = retry_store(lambda: _read(records, env.pod_id), pod.clock, patience_s)
        is_unclaimed = isinstance(history.spec, Spec) and not (history.state or history.result)
        return _after_claiming(history, pod) if is_unclaimed else history

    reading = pod.scheduler.submit(read)
    if not pod.scheduler.wait(reading, patience_s + START_PATIENCE_S):
        raise StoreError("The store has stopped answering.")
    history = reading.result()
    if isinstance(history.spec, RecordError):
        return history
    return replace(history, spec=revealed(history.spec, env.variables))


def claim_run(records: RunRecords, pod_id: str, clock: Clock) -> bool:
    """Whether this pod gets a run that no agent has reported on. The claim is never withdrawn."""
    claim = Claim(records.store, layout.claims(records.run_id, "pod"), pod_id or "pod")
    try:
        return claim.win(lambda: records.state() is not None, clock, CLAIM_PATIENCE_S)
    except (RefusedError, StoreFullError):
        return True  # the first heartbeat will find out, and say, if nothing can be written


def _after_claiming(history: History, pod: PodServices) -> History:
    claim = partial(claim_run, history.records, pod.env.pod_id, pod.clock)
    try:
        has_won = retry_store(claim, pod.clock, start_patience_s(pod.env))
    except StoreError as error:
        detail = pod.log.masker.mask(str(error))
        return replace(history, known_outcome=Outcome.failed(Reason.STORE_UNWRITABLE, detail))
    return replace(history, is_of_another_pod=not has_won)


def _read(records: RunRecords, pod_id: str) -> History:
    result, state = records.result(), records.state()
    is_of_another_pod = state is not None and state.pod_id != pod_id
    try:
        spec = records.spec() or RecordError(f"{records.key('spec')} is not in the store.")
    except RecordError as error:
        return History(records, result, state, error, is_of_another_pod)
    inventory = read_inventory(records) if state and not result else None
    known_outcome = inventory.outcome if inventory else None
    return History(records, result, state, spec, is_of_another_pod, known_outcome)


def store_of(env: PodEnv) -> Store:
    """Use the mounted volume if it really shows this run, since it is many times faster than S3."""
    if mount := env.get(pod_env.MOUNT):
        spec = Path(mount, layout.record(env.run_id, "spec"))
        if os.access(spec, os.R_OK) and os.access(spec.parent, os.W_OK):
            ask_folder(spec.parent, SYSTEM_CLOCK)
            return DirectoryStore(Path(mount))
        log.warning("mount_unusable", path=mount, using="S3")
    return open_store(env.store)


def ending_of_earlier_attempt(
    history: History, on_disk: Outcome | None, agent_exit: str, max_restarts: int
) -> Outcome | None:
    """How the run has ended already, or None if the job is to be started, or started again."""
    state = history.state
    known = on_disk or history.known_outcome or (state.outcome if state else None)
    # A restart begins with the same SIGTERM as a stop, so an interrupted run may go on.
    if known and (known.reason != Reason.INTERRUPTED or agent_exit or history.result):
        return known
    if agent_exit:
        detail = f"The agent died with exit code {agent_exit}. {RESUME_ADVICE}"
        return Outcome.failed(Reason.AGENT_CRASHED, detail)
    if state and state.attempt > max_restarts:
        advice = f"Try another host: `launcher resume {RUN_PLACEHOLDER}`."
        detail = f"The container died {state.attempt} times. {advice}"
        return Outcome.failed(Reason.CRASH_LOOP, detail)
    return None
