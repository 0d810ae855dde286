"""Queues a successor for each run that is to go on, and cancels stages that cannot start."""

import contextlib
import dataclasses
from datetime import datetime, timedelta

from msgspec.structs import replace

from agent.core.records.budget import DEFAULT_MAX_RUNTIME_S
from agent.core.records.keeping import Keeping
from agent.core.records.model import LaunchRole, Reason
from agent.core.records.run import Launch, Outcome
from agent.core.records.wishes import Wish
from agent.core.results.as_input import stage_failed
from launcher.base.text import dollars, duration
from launcher.keeper import money
from launcher.keeper.rebuilding import limits_left, runtime_left_s
from launcher.keeper.view import Attempt, GroupView
from launcher.launch.costs import QUICKEST_START_S, funded
from launcher.launch.plan import PlannedRun
from launcher.launch.succession import OvertakenError, fence, record_successor
from launcher.launch.terms import CAPACITY_PATIENCE_S
from launcher.project.config_file import merge, to_config
from launcher.project.schema import Config
from launcher.providers.base import POD_PREFIX
from launcher.runs.fleet import Fleet
from launcher.runs.lineage import next_id
from launcher.runs.retry_rule import clearly_more_gb
from launcher.runs.wishes import read_wishes, state_wish

# Each create that fails leaves a run's records, so the pauses between them double up to this.
LONGEST_PAUSE = timedelta(minutes=15)


def queue_retries(fleet: Fleet, view: GroupView) -> bool:
    """Returns whether it has changed anything."""
    due = [each for each in view.latest if each.run.retry_is_due and view.has_surely_ended(each)]
    done = []
    for attempt in due:
        rivals = sum(each.terms.round == attempt.terms.round for each in due)
        extra = money.surplus(view, attempt.terms.round) / rivals
        with contextlib.suppress(OvertakenError):
            done.append(_go_on(fleet, view, attempt, extra))
    return any(done)


def cancel_stranded(fleet: Fleet, view: GroupView) -> bool:
    """Ends each queued run that comes after one that has failed for good."""
    is_news = False
    for attempt in (each for each in view.latest if each.run.is_queued):
        failed = next(filter(view.has_failed_for_good, view.before(attempt)), None)
        if failed and not fleet.records(next_id(fleet, failed.id)).launch():  # a `resume` may come
            end_queued(fleet, attempt, outcome := stage_failed(failed.id, view.group))
            fleet.reporter.say(f"{attempt.run.name}: cancelled. {outcome.detail}")
            is_news = True
    return is_news


def end_queued(fleet: Fleet, attempt: Attempt, outcome: Outcome) -> None:
    wish = Wish(cancel=True, no_retry=True, ended=outcome, ended_at=fleet.clock.now())
    state_wish(fleet.records(attempt.id), wish)


def give_up(fleet: Fleet, attempt: Attempt, why: str) -> bool:
    note = why and f"It is not retried, since {why}."
    state_wish(fleet.records(attempt.id), Wish(no_retry=True, note=note))
    if note:
        fleet.reporter.warn(f"{attempt.run.name}: {note}")
    return True


def patience_s(settings: Config) -> float:
    return settings.limits.wait_for_capacity or CAPACITY_PATIENCE_S


def _go_on(fleet: Fleet, view: GroupView, attempt: Attempt, extra: float) -> bool:
    run, launch = attempt.run, fleet.launch(attempt.id)
    if run.reason == Reason.STAGE_FAILED:
        if any(map(view.has_failed_for_good, view.before(attempt))):
            return give_up(fleet, attempt, "")
        if any(e.run.is_over and not e.run.ended_as_intended for e in view.before(attempt)):
            return False  # until the keeper has decided on that stage
    settings = to_config(launch.settings, run.run_id)
    terms = _next_terms(fleet, view, attempt, extra)
    if terms.waiting_since:
        waited = (run.finished_at or view.moment) - terms.waiting_since
        if waited.total_seconds() >= patience_s(settings):
            return give_up(
                fleet, attempt, f"no pod was to be had in {duration(patience_s(settings))}"
            )
        if view.moment < terms.waiting_since + waited + min(waited, LONGEST_PAUSE):
            return False
    if (left_s := runtime_left_s(settings, terms)) is not None and left_s < QUICKEST_START_S:
        return give_up(fleet, attempt, "its attempts have used up its max_runtime")
    if most := terms.max_price and settings.limits.max_cost:
        if not _pays_for_a_start(settings, terms, most - terms.spent):
            return give_up(fleet, attempt, "its attempts have used up its max_cost")
        terms = replace(terms, funds=min(terms.funds, most - terms.spent))
    if not _pays_for_a_start(settings, terms, terms.funds):
        if _may_leave_money(view, attempt):
            return False
        return give_up(fleet, attempt, f"only {dollars(max(0, terms.funds))} is left for it")
    _queue(fleet, view, Attempt(run, launch), terms)
    return True


def _next_terms(fleet: Fleet, view: GroupView, attempt: Attempt, extra: float) -> Keeping:
    run, terms = attempt.run, attempt.terms
    more_s, more_money = _extensions(fleet, attempt)
    spent = terms.spent + money.charged(view, attempt) - more_money
    since: datetime | None = terms.waiting_since or run.created_at
    shares_again = run.role is LaunchRole.MEMBER and run.reason != Reason.CUDA_OOM
    return replace(
        terms,
        pool=terms.pool + more_money,
        funds=money.left_of_share(view, attempt) + more_money + extra,
        batch=terms.batch if shares_again else run.run_id,
        retries_left=terms.retries_left - run.had_pod,
        is_retry=terms.is_retry or run.had_pod,
        spent=spent,
        spent_s=terms.spent_s + (run.elapsed_s_at(view.moment) if run.phases else 0) - more_s,
        is_queued=True,
        waiting_since=None if run.had_pod else since,
    )


def _extensions(fleet: Fleet, attempt: Attempt) -> tuple[float, float]:
    """The seconds and the dollars that `launcher extend` has added to the attempt's limits."""
    records = fleet.records(attempt.id)
    if not (spec := records.spec()):
        return 0, 0
    given, now = spec.limits, read_wishes(records).applied_to(spec.limits)
    more_s = now.max_runtime_s and now.max_runtime_s - (
        given.max_runtime_s or DEFAULT_MAX_RUNTIME_S
    )
    if given.max_cost:
        return max(0, more_s), now.max_cost - given.max_cost
    return max(0, more_s), max(0, more_s) * attempt.terms.max_price / 3600


def _pays_for_a_start(settings: Config, terms: Keeping, amount: float) -> bool:
    if not (terms.max_price and terms.is_retry):
        return True
    run = PlannedRun("", "", "", [], replace(settings, limits=limits_left(settings, terms)), {})
    return (
        amount > 0 and funded(dataclasses.replace(run, budget=amount), terms.max_price) is not None
    )


def _may_leave_money(view: GroupView, attempt: Attempt) -> bool:
    """Whether a pod of its round is still up. What that does not spend can serve this retry."""
    pods = (pod for pod in view.pods if pod.launch.keeping and not pod.run.is_keeper)
    return any(pod.terms.round == attempt.terms.round and pod.run.has_live_pod for pod in pods)


def _queue(fleet: Fleet, view: GroupView, attempt: Attempt, terms: Keeping) -> None:
    (run, old), run_id = attempt, next_id(fleet, attempt.id)
    settings = old.settings
    if run.reason == Reason.CUDA_OOM:
        least_gb = clearly_more_gb(view.pod_of(attempt).launch.vram_gb)
        settings = merge(settings, {"pod": {"min_vram": least_gb}})
    same = ("project", "model", "name", "group", "position", "params", "job", "provider", "site")
    launch = Launch(
        **{
            name: getattr(old, name)
            for name in (*same, "nodes", "after", "objective", "agent_format")
        },
        pod_name=POD_PREFIX + run_id,
        created_at=fleet.clock.now(),
        lineage=old.lineage or run.run_id,
        follows=[*old.follows, run.run_id],
        settings=settings,
        keeping=terms,
        owner=old.owner,
        command=old.command,
        git=old.git,
    )
    record_successor(fleet, run_id, launch)
    fence(fleet, run_id, launch)
    left = f" Retries left after that: {terms.retries_left}." * run.had_pod
    fleet.reporter.say(f"{run.name}: {run.reason}. Going on as {run_id}.{left}")
