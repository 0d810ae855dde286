"""Rents pods for the queued runs whose turn has come."""

import threading
from collections.abc import Sequence
from datetime import timedelta

from agent.core.records.model import Reason, Status, traits_of
from agent.core.records.run import Outcome, Spec
from launcher.base.errors import NoCapacityError
from launcher.base.text import duration
from launcher.keeper import money
from launcher.keeper.rebuilding import rebuilt
from launcher.keeper.retries import end_queued, patience_s
from launcher.keeper.view import Attempt, GroupView
from launcher.launch.assign import shared_pod
from launcher.launch.continuation import NoSpecError, PinnedFiles, latest_with_spec
from launcher.launch.costs import funded
from launcher.launch.create import capacity_pause_s
from launcher.launch.past_runs import AVOID_HOST_FOR
from launcher.launch.plan import PlannedRun
from launcher.launch.queueing import take_from_queue
from launcher.launch.spawn import Spawn
from launcher.launch.succession import fence
from launcher.project.config_file import to_config
from launcher.runs.fleet import Fleet

Batch = Sequence[Attempt]  # the runs of one pod

# A launcher records each run of the first stage when it asks for its pod, which may be in turns.
LAUNCHER_GONE_AFTER = timedelta(minutes=15)

_WITHDRAWN = Outcome(
    Status.CANCELLED, Reason.CANCELLED, "Not started, since the attempt before it was ended."
)
_ORPHANED = Outcome(
    Status.CANCELLED,
    Reason.STAGE_FAILED,
    "Its launcher stopped before it had recorded the stage before this one. Spawn it again.",
)
_UNFUNDED = Outcome.failed(Reason.MAX_COST, "Other retries have taken the money that was left.")


def batches_in_turn(view: GroupView) -> list[Batch]:
    """Those that wait for no other run."""
    batches: dict[str, list[Attempt]] = {}
    for attempt in (each for each in view.latest if each.run.is_queued):
        batches.setdefault(attempt.terms.batch, []).append(attempt)

    def is_in_turn(batch: Batch) -> bool:
        earlier = (view.attempts.get(i) for each in batch for i in each.launch.follows)
        # A stopped pod can come back just before it is fenced, and then has to end first.
        if any(each and each.run.liveness(view.moment).needs_pod for each in earlier):
            return False
        ids = {each.id for each in batch}
        before = (other for each in batch for other in view.before(each) if other.id not in ids)
        return all(other.run.ended_as_intended for other in before)

    return list(filter(is_in_turn, batches.values()))


def is_pausing(view: GroupView, batch: Batch) -> bool:
    """Whether it is too soon after a try that found no pod."""
    since, tried_at = batch[0].terms.waiting_since, batch[0].launch.created_at
    pause_s = capacity_pause_s((tried_at - since).total_seconds()) if since else 0
    return bool(since) and view.moment < tried_at + timedelta(seconds=pause_s)


def start(fleet: Fleet, view: GroupView, batches: Sequence[Batch], stop: threading.Event) -> None:
    """Returns once each pod has started or failed. ConfigError if this keeper cannot rent them."""
    specs: dict[str, Spec] = {}
    runs = [run for batch in batches for run in _prepare(fleet, view, batch, specs)]
    if not runs:
        return
    launch = _FromQueue(fleet, runs, PinnedFiles(specs), group=view.group)
    for attempt in (each for batch in batches for each in batch):
        for earlier in filter(None, map(view.attempts.get, attempt.launch.follows)):
            pod = view.pod_of(earlier)
            is_recent = view.moment - (earlier.run.finished_at or view.moment) < AVOID_HOST_FOR
            if is_recent and pod.run.had_pod and traits_of(pod.run.reason).is_retried:
                launch.placement.avoid(pod.launch.machine, pod.launch.gpu, pod.launch.place)
    launch.interrupted = stop
    launch.go(await_start=True)
    for creation in launch.creations:
        terms, error = creation.run.keeping, creation.put_back_for
        if isinstance(error, NoCapacityError) and terms and not terms.waiting_since:
            fleet.reporter.say(f"{creation.run.name}: waiting for a pod. {error}")
    for name, problem in launch.problems.items():
        fleet.reporter.warn(f"{name}: {problem}")


def _prepare(
    fleet: Fleet, view: GroupView, batch: Batch, specs: dict[str, Spec]
) -> list[PlannedRun]:
    """The batch's runs, but for those that it ends or that another keeper has taken."""
    if orphans := [each for each in batch if _follows_unrecorded_run(fleet, view, each)]:
        quiet = view.moment - max(each.launch.created_at for each in view.attempts.values())
        return _end(fleet, orphans, _ORPHANED) if quiet > LAUNCHER_GONE_AFTER else []
    runs = []
    for attempt in batch:
        launch, terms = fleet.launch(attempt.id), attempt.terms
        if not launch.is_queued or launch.keeping != terms:
            return []
        allowed_s = patience_s(to_config(launch.settings, attempt.id))
        if (
            terms.waiting_since
            and (launch.created_at - terms.waiting_since).total_seconds() >= allowed_s
        ):
            what = f"No pod was to be had in {duration(allowed_s)}. `launcher resume` tries again."
            return _end(fleet, batch, Outcome.failed(Reason.NO_CAPACITY, what))
        if not fence(fleet, attempt.id, launch):  # the keeper that queued it may have died first
            return _end(fleet, [attempt], _WITHDRAWN)
        try:
            spec = specs[attempt.run.name] = latest_with_spec(fleet, [*launch.follows, attempt.id])
        except NoSpecError as error:
            return _end(fleet, [attempt], Outcome.failed(Reason.CREATE_FAILED, str(error)))
        lack = min(0, money.surplus(view, terms.round)) if terms.is_retry else 0
        run = rebuilt(fleet, attempt.id, launch, spec, terms.funds + lack / len(batch))
        if lack and not ((run.budget or 0) > 0 and funded(run, terms.max_price)):
            return _end(fleet, [attempt], _UNFUNDED)
        runs.append(run)
    return runs


def _follows_unrecorded_run(fleet: Fleet, view: GroupView, attempt: Attempt) -> bool:
    unseen = (run_id for run_id in attempt.launch.after if run_id not in view.attempts)
    return any(fleet.records(run_id).launch() is None for run_id in unseen)


def _end(fleet: Fleet, attempts: Batch, outcome: Outcome) -> list[PlannedRun]:
    """The rest of the batch is started at the next look, which shows what comes after these."""
    for attempt in attempts:
        end_queued(fleet, attempt, outcome)
        fleet.reporter.say(f"{attempt.run.name}: {outcome.detail}")
    return []


class _FromQueue(Spawn):
    """Its runs have their records, their terms and their pods' make-up already."""

    def _deal_out(self, budget: float | None) -> list[PlannedRun]:
        batches: dict[str, list[PlannedRun]] = {}
        for run in self.runs:
            batches.setdefault(run.keeping.batch if run.keeping else "", []).append(run)
        return [
            shared_pod(number, runs, self.fleet.clock) if len(runs) > 1 else runs[0]
            for number, runs in enumerate(batches.values(), 1)
        ]

    def _settle_terms(self) -> None:
        pass

    def _take_over_all(self) -> list[PlannedRun]:
        is_ours = (not pod.awaited and take_from_queue(self.fleet, pod) for pod in self.pods)
        return [
            run for pod, ours in zip(self.pods, is_ours, strict=True) if ours for run in pod.runs
        ]
