"""Makes a pod's store key last for a longer life than the pod was created for."""

from datetime import datetime, timedelta

from agent.core.clock import Clock
from agent.core.records.pod_key import KeyRecord, KeyTaken, key_record, key_taken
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


def _renewed(issuer: Issuer, pod_run_id: str, record: KeyRecord) -> KeyRecord:
    if record.proof != issuer.proof(pod_run_id, record.access):
        raise CannotMintError("Use the store keys with which the run was spawned.")
    renewed = issuer.record(pod_run_id, record.access, issuer.ring(pod_run_id, record.access))
    renewed.reachable_until = record.reachable_until  # the pod has yet to take the new ring
    return renewed
