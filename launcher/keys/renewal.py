"""Makes a pod's store key last for a longer life, or more runs, than the pod was created for."""

import contextlib
from collections.abc import Iterator
from datetime import datetime, timedelta

from agent.core.clock import Clock
from agent.core.records.pod_key import Access, KeyRecord, KeyTaken, key_record, key_taken
from agent.core.store.base import load, save
from launcher.base.errors import ConfigError
from launcher.base.text import duration, local_time
from launcher.keys.issuing import Issuer
from launcher.keys.mints import CannotMintError
from launcher.project.project import Project

TAKING_UP = timedelta(minutes=10)  # for a pod to start and read its new keys
# The user's own temporary keys are not asked to outlast the whole allowance for a slow last save.
SLOW_SAVE = timedelta(hours=1)


def renew_store_key(project: Project, pod_run_id: str, until: datetime, clock: Clock) -> None:
    """Sees to it that the pod can use the store until then, or raises ConfigError.

    A key that does not expire needs nothing.
    """
    store = project.store
    if (record := load(store, key_record(pod_run_id), KeyRecord)) is None:
        return
    taken = load(store, key_taken(pod_run_id), KeyTaken)
    reachable_until = max(record.reachable_until, (taken or record).reachable_until)
    if reachable_until < clock.now() + TAKING_UP:
        raise ConfigError(
            f"The pod's store key ran out at {local_time(reachable_until)}, and no new one can "
            "reach it, so it could save nothing. Copy what you need from its disk with the "
            f"provider's own tools, and go on with `launcher resume {pod_run_id}`."
        )
    resume = f"let the run reach its limit, and go on with `launcher resume {pod_run_id}`"
    expiry = f"The pod's store key expires at {local_time(record.expires_at)}"
    if not record.sealed:
        if record.expires_at < until - SLOW_SAVE:
            raise ConfigError(f"{expiry}: it is a temporary one of yours. Log in again, {resume}.")
        return
    try:
        renewed = _renewed(Issuer(project, clock), pod_run_id, record)
    except CannotMintError as error:
        if record.expires_at >= until:
            return
        raise ConfigError(f"{expiry}, and cannot be renewed. {error} Or {resume}.") from None
    if max(renewed.expires_at, record.expires_at) < until:
        lasts = duration((renewed.expires_at - clock.now()).total_seconds())
        short = duration((until - renewed.expires_at).total_seconds())
        raise ConfigError(
            f"A new store key for the pod would last {lasts}, which is {short} too little with "
            "the time to save. Extend by that much less now, and again later."
        )
    if renewed.expires_at > record.expires_at:
        save(store, key_record(pod_run_id), renewed)


def require_widenable(project: Project, pod_run_id: str, clock: Clock) -> bool:
    """Whether the pod has keys of its own. ConfigError if this launcher cannot replace them."""
    record = load(project.store, key_record(pod_run_id), KeyRecord)
    if not (record and record.sealed):
        return False
    with _widening():
        _require_ours(Issuer(project, clock), pod_run_id, record)
    return True


def widen_store_key(project: Project, pod_run_id: str, more: Access, clock: Clock) -> None:
    """Lets the pod's own keys open that too."""
    with _widening():
        if (record := load(project.store, key_record(pod_run_id), KeyRecord)) is None:
            raise CannotMintError("Its record is gone.")
        widened = _renewed(Issuer(project, clock), pod_run_id, record, more)
        if widened.expires_at < record.expires_at:  # the pod would not take it
            raise CannotMintError("A new one would expire sooner. Log in again.")
    save(project.store, key_record(pod_run_id), widened)


@contextlib.contextmanager
def _widening() -> Iterator[None]:
    try:
        yield
    except CannotMintError as error:
        raise ConfigError(
            f"The pod's store key opens only its own runs, and cannot be widened. {error} "
            "Or drop --on to rent a new pod."
        ) from None


def _require_ours(issuer: Issuer, pod_run_id: str, record: KeyRecord) -> None:
    if record.proof != issuer.proof(pod_run_id, record.access):
        raise CannotMintError("Use the store keys with which the run was spawned.")


def _renewed(
    issuer: Issuer, pod_run_id: str, record: KeyRecord, more: Access | None = None
) -> KeyRecord:
    _require_ours(issuer, pod_run_id, record)
    access = record.access
    if more:
        writes, reads = access.writes + more.writes, access.reads + more.reads
        access = Access(tuple(dict.fromkeys(writes)), tuple(dict.fromkeys(reads)))
    renewed = issuer.record(pod_run_id, access, issuer.ring(pod_run_id, access))
    renewed.reachable_until = record.reachable_until  # the pod has yet to take the new ring
    return renewed
