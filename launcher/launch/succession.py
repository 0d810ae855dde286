"""Lets a new run take the place of earlier attempts, once, however many launchers try."""

import contextlib
import dataclasses
import secrets
from collections.abc import Callable, Iterator, Sequence

from agent.core import layout
from agent.core.claims import Claim
from agent.core.errors import MayflyError, StoreError
from agent.core.records import pod_env
from agent.core.records.model import Reason, Status
from agent.core.records.run import Launch, Outcome
from agent.core.records.wishes import Wish
from launcher.base.errors import ConfigError
from launcher.launch.plan import PlannedRun
from launcher.launch.record import new_launch
from launcher.runs import catalogue
from launcher.runs.fleet import Fleet
from launcher.runs.keepers import refuse_if_queued
from launcher.runs.lineage import id_after, next_id
from launcher.runs.status import RunStatus
from launcher.runs.wishes import state_wish

CLAIM_EXPIRES_S = 60.0


class OvertakenError(ConfigError):
    """Another launcher has done it."""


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


def require_ended(fleet: Fleet, attempts: Sequence[str]) -> list[RunStatus]:
    """Refuse unless each attempt is known to be over, and the last has not succeeded."""
    known = {run.run_id: run for run in fleet.statuses(attempts)}
    runs = [known.get(run_id) or fleet.status(run_id) for run_id in attempts]
    for run in runs:
        refuse_if_queued(run)
        if run.liveness(fleet.clock.now()).needs_pod:
            raise ConfigError(
                f"{run.run_id} still has its pod. End it first: `launcher down {run.run_id}`."
            )
        if run.status == Status.SUCCEEDED and run.run_id == attempts[-1]:
            raise ConfigError(f"{run.run_id} has succeeded, so there is nothing to resume.")
    return runs


@contextlib.contextmanager
def sole_turn(
    fleet: Fleet, folder: str, is_done: Callable[[], bool], look: Callable[[], object] = lambda: 0
) -> Iterator[bool]:
    """Gives whether the caller is to do what `is_done` looks for. No rival is told so meanwhile.

    `look` is for checks that may take long. They are made again if the claim may have expired.
    """
    clock, claim = fleet.clock, Claim(fleet.store, folder, secrets.token_hex(8), CLAIM_EXPIRES_S)
    try:
        while True:
            began = clock.time()  # unlike the monotonic clock, it goes on while a laptop sleeps
            if has_won := claim.win(is_done, clock, 2 * CLAIM_EXPIRES_S):
                look()
            if not has_won or clock.time() - began < CLAIM_EXPIRES_S / 2:
                break
        yield has_won
    finally:
        with contextlib.suppress(StoreError):  # then it expires
            claim.withdraw()


def take_over(fleet: Fleet, run: PlannedRun) -> PlannedRun:
    """Record the new run, and make sure that no earlier attempt trains again. Or else raise."""
    launch = new_launch(fleet, run)
    record_successor(fleet, run.run_id, launch)
    try:
        fence(fleet, run.run_id, launch)
    except MayflyError as error:
        launch.ended = Outcome.failed(Reason.CREATE_FAILED, str(error))
        launch.ended_at = fleet.clock.now()
        fleet.records(run.run_id).write(launch)
        raise
    return dataclasses.replace(run, earlier_cost=launch.earlier_cost)


def record_successor(fleet: Fleet, run_id: str, launch: Launch) -> None:
    records = fleet.records(run_id)

    def look() -> None:
        earlier = require_ended(fleet, launch.follows)  # again, as planning may have been long ago
        launch.earlier_cost = round(sum(run.cost or 0 for run in earlier), 6)

    catalogue.enter(fleet.store, run_id)
    folder = layout.claims(launch.follows[-1], "successor")
    with sole_turn(fleet, folder, lambda: records.launch() is not None, look) as is_ours:
        if not is_ours:
            raise OvertakenError(f"Another launcher goes on with it, as {run_id}.")
        records.write(launch)


def fence(fleet: Fleet, run_id: str, launch: Launch) -> bool:
    """Cancel the earlier attempts. Returns False if the last one's user wanted no retry.

    A stopped pod can start again, and a launcher that hung can still rent one. Repeatable.
    """
    is_wanted = True
    for earlier in launch.follows:
        wish = Wish(cancel=True, successor=run_id)
        if earlier == launch.follows[-1] and (before := fleet.launch(earlier).keeping):
            is_same_round = launch.keeping and launch.keeping.round == before.round
            wish.retried_as, wish.no_retry = run_id if is_same_round else "", not is_same_round
        whole = state_wish(fleet.records(earlier), wish)
        is_wanted = not (wish.retried_as and whole.no_retry)
    return is_wanted
