"""Keeps a failed pod up for a while, so that the user can look at it over SSH."""

from __future__ import annotations

from datetime import datetime

import structlog

from agent.core.records.run import RunRecords
from agent.pod.services import PodServices
from agent.pod.sshd import SshServer
from agent.pod.wish_reader import WishReader

log = structlog.get_logger()

READ_CONTROL_EVERY_S = 2.5


def hold_pod(pod: PodServices, records: RunRecords, until: datetime, ssh: SshServer) -> None:
    """Return at the deadline, on a signal or on `launcher down`, even if the store hangs."""
    log.warning("holding_failed_pod", until=until.isoformat(timespec="seconds"))
    wishes = WishReader(records)
    reading = pod.scheduler.submit(wishes.read)
    # After a restart the deadline may seem past, although `launcher extend` has moved it.
    pod.scheduler.wait(reading, READ_CONTROL_EVERY_S)
    while not pod.stop.signalled:
        if reading.done():
            if control := None if reading.exception() else reading.result():
                if control.cancel:
                    return
                ssh.on_request(control.ssh)
                until = control.hold_until or until
            reading = pod.scheduler.submit(wishes.read)
        if (left_s := (until - pod.clock.now()).total_seconds()) <= 0:
            return
        pod.stop.sleep(min(left_s, READ_CONTROL_EVERY_S))
