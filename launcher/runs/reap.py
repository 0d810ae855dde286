"""Finds pods that bill for nothing, and ends those that it safely can."""

import math
from collections.abc import Collection
from typing import Literal, NamedTuple, cast

import msgspec

from agent.core.errors import MayflyError
from agent.core.records.model import LaunchRole, OpenEnum, Phase, PodState, Reason, Status
from agent.core.records.run import Launch, Outcome, State
from agent.core.store.base import takes_writes
from launcher.base.errors import ProviderError
from launcher.providers.base import POD_PREFIX, ClusterProvider, Pod, Provider
from launcher.providers.pod_finder import is_visible_here
from launcher.providers.registry import provider_for
from launcher.runs.down import has_lingered, record_ending, remove_pod
from launcher.runs.fleet import Fleet
from launcher.runs.lineage import successor_of
from launcher.runs.liveness import SILENT_AFTER_S, Stage
from launcher.runs.names import RUN_ID
from launcher.runs.pod_agents import at_work, is_coming_up, unfinished_agents
from launcher.runs.status import RunStatus, may_hold_only_copy
from launcher.runs.wishes import read_wishes

# Longer than an agent takes between two heartbeats, for one whose store has only just come back.
LOOK_AGAIN_AFTER_S = 15.0

Action = Literal["remove", "stop", "keep"]


class Waste(OpenEnum):
    """Why a pod bills for nothing."""

    STOPPED = "stopped"
    FINISHED = "finished"
    NEVER_STARTED = "never_started"
    SILENT = "silent"
    DUPLICATE = "duplicate"  # a second pod from one create, which holds nothing


# In these cases the run has no ending yet, so the launcher writes one.
_OUTCOMES = {
    Waste.NEVER_STARTED: Outcome.failed(
        Reason.NEVER_STARTED, "Removed by `launcher reap` as never started."
    ),
    Waste.SILENT: Outcome.failed(Reason.SILENT, "Removed by `launcher reap` as silent."),
}
_OUTBID = Outcome.failed(Reason.OUTBID, "Outbid. Its stopped instance was removed.")


class Judgement(NamedTuple):
    why: Waste
    action: Action


class _Suspect(NamedTuple):
    provider: Provider
    pod: Pod
    run: RunStatus
    launch: Launch
    judgement: Judgement


class _Options(NamedTuple):
    silent_after_s: float
    force: bool


class Reaped(msgspec.Struct, kw_only=True):
    """One item of `--json`."""

    run_id: str
    model: str
    provider: str
    pod_id: str
    why: Waste
    action: Action
    price_per_hour: float
    cost: float | None
    error: str | None = None


def reap_pods(
    fleet: Fleet, silent_after_s: float, force: bool, dry_run: bool, only: Collection[str] = ()
) -> tuple[list[Reaped], list[str]]:
    """Returns the pods that bill for nothing, and a sentence for each thing that failed.

    Only a pod that is named after a run in this store is touched, and only if a second look,
    just before, finds the same. With `only`, the pods of all other runs are passed over.
    """
    run_ids, problems = set(only or fleet.run_ids()), list[str]()
    if run_ids and not (force or dry_run or takes_writes(fleet.store)):
        fleet.reporter.warn(
            "The store takes no writes, so a silent pod may well be working and is left."
        )
        silent_after_s = math.inf
    options = _Options(silent_after_s, force)

    def look(provider: Provider, pod: Pod, run_id: str) -> _Suspect | None:
        try:
            if fleet.mine and not fleet.covers(fleet.launch(run_id)):
                return None
            return _examine(fleet, provider, pod, run_id, options)
        except MayflyError as error:
            problems.append(f"Leaving {pod.id}: {error}")
            return None

    pods = _pods_of(fleet, run_ids, problems, are_all=not only)
    suspects = list(filter(None, (look(*found) for found in pods)))
    if dry_run:
        return [_item(suspect) for suspect in suspects], problems
    if any(_rests_on_heartbeat(suspect.judgement) for suspect in suspects):
        fleet.clock.sleep(min(LOOK_AGAIN_AFTER_S, silent_after_s))
    reaped = []
    for first in suspects:
        if first.judgement.action == "keep":
            reaped.append(_item(first))
        elif (second := look(first.provider, first.pod, first.run.run_id)) and (
            second.judgement.why is first.judgement.why
        ):
            reaped.append(_act(fleet, second))
    return reaped, problems + [f"{item.run_id}: {item.error}" for item in reaped if item.error]


def _pods_of(
    fleet: Fleet, run_ids: set[str], problems: list[str], are_all: bool
) -> list[tuple[Provider, Pod, str]]:
    launches = filter(is_visible_here, fleet.launches(sorted(run_ids)).values())
    names = {provider_for(launch.provider, launch.nodes) for launch in launches}
    found = []
    for name in sorted(names.union(fleet.pods.clouds_with_keys() if are_all else ())):
        try:
            provider = fleet.provider(name)
            pods = provider.pods()
        except MayflyError as error:
            problems.append(f"{name}: {error}")
            continue
        for pod in pods:
            run_id = pod.name.removeprefix(POD_PREFIX)
            if run_id in run_ids:
                found.append((provider, pod, run_id))
            elif are_all and RUN_ID.fullmatch(run_id) and not provider.site:
                fleet.reporter.warn(f"Leaving {pod.name} ({pod.id}): its run is not in this store.")
    return found


def _examine(
    fleet: Fleet, provider: Provider, pod: Pod, run_id: str, options: _Options
) -> _Suspect | None:
    """None for a pod that is doing its work, is held, or of which too little is known."""
    launch, run = fleet.launch(run_id), fleet.status(run_id)
    if run.pod_state == PodState.UNKNOWN:
        raise ProviderError(f"{run.provider} did not say how the pod of {run_id} stands.")
    state = fleet.records(run_id).state()
    if state and not _reports_from(provider, pod, launch, state):
        judgement: Judgement | None = _judge_twin(pod, run, launch, options.force)
    else:
        judgement = _judge(fleet, run, launch, options)
    return judgement and _Suspect(provider, pod, run, launch, judgement)


def _reports_from(provider: Provider, pod: Pod, launch: Launch, state: State) -> bool:
    if launch.role is not LaunchRole.CLUSTER:
        # A docker pod does not know its container's id, so its agent reports the name.
        return state.pod_id in (pod.id, pod.name)
    if pod.id == launch.pod_id:
        return True
    nodes = cast(ClusterProvider, provider).members(pod.id).values()
    return any(node.id == state.pod_id for node in nodes)


def _judge_twin(pod: Pod, run: RunStatus, launch: Launch, force: bool) -> Judgement:
    """Old agents on twin pods can both train, and then each stops if the store fails it."""
    may_have_trained = pod.state == PodState.STOPPED and may_hold_only_copy(run, launch)
    return Judgement(Waste.DUPLICATE, "keep" if may_have_trained and not force else "remove")


def _judge(fleet: Fleet, run: RunStatus, launch: Launch, options: _Options) -> Judgement | None:
    if not (why := _waste(fleet, run, launch, options.silent_after_s)):
        return None
    if options.force:
        return Judgement(why, "remove")
    agents = unfinished_agents(fleet, run, launch)
    if at_work(fleet, agents, min(SILENT_AFTER_S, options.silent_after_s)):
        return None
    if is_coming_up(fleet, run) or _is_held_longer(fleet, run):
        return None
    if may_hold_only_copy(run, launch) and not _is_superseded(fleet, run, launch):
        return Judgement(why, "keep" if why is Waste.STOPPED else "stop")
    if any(agent.phase == Phase.SAVING for agent in agents):
        return Judgement(why, "keep")  # it is still trying to reach the store
    return Judgement(why, "remove")


def _waste(fleet: Fleet, run: RunStatus, launch: Launch, silent_after_s: float) -> Waste | None:
    life = run.liveness(fleet.clock.now(), silent_after_s)
    if run.pod_state == PodState.GONE and not run.is_pod_saved:
        return None  # the provider has just listed the pod, so its two answers disagree
    if run.pod_state == PodState.STOPPED:
        return Waste.STOPPED
    if life.is_over:
        return None if life.hold_left_s else Waste.FINISHED
    if life.stage is Stage.STARTING and life.quiet_s > launch.start_timeout_s:
        return Waste.NEVER_STARTED
    return Waste.SILENT if life.stage is Stage.SILENT else None


def _is_held_longer(fleet: Fleet, run: RunStatus) -> bool:
    """The launch record lacks the new end of a hold if the launcher died before copying it."""
    if not (run.held_until and run.has_live_pod):
        return False
    wishes = read_wishes(fleet.records(run.run_id))
    return bool(wishes.hold_until and wishes.hold_until > fleet.clock.now() and not wishes.cancel)


def _is_superseded(fleet: Fleet, run: RunStatus, launch: Launch) -> bool:
    """Whether each job that was outbid on this pod has since been resumed, and has succeeded."""
    if run.reason != Reason.OUTBID:
        return False
    jobs = map(fleet.status, launch.members or [run.run_id])
    return all(job.outputs_complete or _was_done_again(fleet, job) for job in jobs)


def _was_done_again(fleet: Fleet, job: RunStatus) -> bool:
    state = fleet.records(job.run_id).state()
    # The host's SIGTERM makes an agent save too, though its job has not finished.
    was_cut_off = state and state.outcome and state.outcome.reason == Reason.INTERRUPTED
    if (job.was_saving and not was_cut_off) or not (run_id := successor_of(fleet, job.run_id)):
        return False
    successor = fleet.status(run_id)
    return successor.status == Status.SUCCEEDED and successor.outputs_complete


def _rests_on_heartbeat(judgement: Judgement) -> bool:
    return judgement.action != "keep" and judgement.why in (Waste.SILENT, Waste.DUPLICATE)


def _item(suspect: _Suspect) -> Reaped:
    _, pod, run, _, judgement = suspect
    return Reaped(
        run_id=run.run_id,
        model=run.model,
        provider=run.provider,
        pod_id=pod.id,
        why=judgement.why,
        action=judgement.action,
        price_per_hour=pod.price_per_hour,
        cost=run.cost,
    )


def _act(fleet: Fleet, suspect: _Suspect) -> Reaped:
    (provider, pod, run, _, judgement), item = suspect, _item(suspect)
    try:
        if judgement.action == "stop":
            provider.stop(pod.id)
        elif judgement.action == "remove":
            remove_pod(provider, pod.name, pod.id, fleet.clock)
            if outcome := _OUTCOMES.get(judgement.why):
                record_ending(fleet, run.run_id, outcome)
            elif judgement.why is Waste.STOPPED and run.reason == Reason.OUTBID:
                record_ending(fleet, run.run_id, _OUTBID, run.finished_at)
            elif pod.id == run.pod_id and has_lingered(run, fleet.clock.now()):
                record_ending(fleet, run.run_id, None)
    except MayflyError as error:
        item.error = str(error)
    return item
