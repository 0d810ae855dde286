"""Lets a new run take the place of earlier attempts, once, however many launchers try."""

import contextlib
import dataclasses
import secrets
from collections.abc import Sequence

from agent.core import layout
from agent.core.claims import Claim
from agent.core.errors import MayflyError, StoreError
from agent.core.records import pod_env
from agent.core.records.model import Reason, Status
from agent.core.records.run import Outcome
from agent.core.records.wishes import Wish
from launcher.base.errors import ConfigError
from launcher.launch.plan import PlannedRun
from launcher.launch.record import new_launch
from launcher.runs import catalogue
from launcher.runs.fleet import Fleet
from launcher.runs.lineage import id_after, next_id
from launcher.runs.wishes import state_wish

CLAIM_EXPIRES_S = 60.0


def as_successor(fleet: Fleet, run: PlannedRun, attempts: Sequence[str]) -> PlannedRun:
    """The run, as the attempt that comes after these."""
    lineage = fleet.launch(attempts[-1]).lineage or attempts[-1]
    return dataclasses.replace(
        run,
        run_id=next_id(fleet, attempts[-1]),
        follows=tuple(attempts),
        env=run.env | {pod_env.LINEAGE: lineage},
    )


def with_members(pod: PlannedRun, members: tuple[PlannedRun, ...]) -> PlannedRun:
    """The shared pod of these runs. If their ids follow from others, so does its own."""
    ids = [member.run_id for member in members]
    run_id = id_after(*ids, name=pod.name) if all(m.follows for m in members) else pod.run_id
    return dataclasses.replace(pod, run_id=run_id, members=members)


def require_ended(fleet: Fleet, attempts: Sequence[str]) -> None:
    """Refuse unless each attempt is known to be over, and the last has not succeeded."""
    known = {run.run_id: run for run in fleet.statuses(attempts)}
    for run in (known.get(run_id) or fleet.status(run_id) for run_id in attempts):
        if run.liveness(fleet.clock.now()).needs_pod:
            raise ConfigError(
                f"{run.run_id} still has its pod. End it first: `launcher down {run.run_id}`."
            )
        if run.status == Status.SUCCEEDED and run.run_id == attempts[-1]:
            raise ConfigError(f"{run.run_id} has succeeded, so there is nothing to resume.")


def take_over(fleet: Fleet, run: PlannedRun) -> None:
    """Record the new run, and make sure that no earlier attempt trains again. Or else raise."""
    clock, records = fleet.clock, fleet.records(run.run_id)
    folder = layout.claims(run.follows[-1], "successor")
    claim = Claim(fleet.store, folder, secrets.token_hex(8), CLAIM_EXPIRES_S)
    launch = new_launch(fleet, run)

    def is_taken() -> bool:
        return records.launch() is not None

    catalogue.enter(fleet.store, run.run_id)
    try:
        while True:
            began = clock.time()  # unlike the monotonic clock, it goes on while a laptop sleeps
            if not claim.win(is_taken, clock, 2 * CLAIM_EXPIRES_S):
                raise ConfigError(f"Another launcher goes on with it, as {run.run_id}.")
            require_ended(fleet, run.follows)  # again, as planning may have been long ago
            if clock.time() - began < CLAIM_EXPIRES_S / 2:
                break
        records.write(launch)
    finally:
        with contextlib.suppress(StoreError):  # then it expires
            claim.withdraw()
    try:
        # A stopped pod can start again, and a launcher that hung can still rent one.
        for earlier in run.follows:
            state_wish(fleet.records(earlier), Wish(cancel=True, successor=run.run_id))
    except MayflyError as error:
        launch.ended = Outcome.failed(Reason.CREATE_FAILED, str(error))
        launch.ended_at = clock.now()
        records.write(launch)
        raise
