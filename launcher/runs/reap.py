"""Finds pods that bill for nothing, and ends those that it safely can."""

import math
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec

from agent.core.errors import MayflyError
from agent.core.records.model import OpenEnum, Phase, PodState, Reason
from agent.core.records.run import Launch, Outcome
from agent.core.store.base import takes_writes
from launcher.providers.base import POD_PREFIX, Pod, Provider
from launcher.providers.pod_finder import is_visible_here
from launcher.providers.registry import provider_for
from launcher.runs.derive import reported_pod_id
from launcher.runs.down import nodes_at_work, record_ending, remove_pod
from launcher.runs.fleet import Fleet
from launcher.runs.liveness import Stage
from launcher.runs.names import RUN_ID
from launcher.runs.status import RunStatus, may_hold_only_copy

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


class Judgement(NamedTuple):
    why: Waste
    action: Action


class _Options(NamedTuple):
    silent_after_s: float
    force: bool
    dry_run: bool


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
    fleet: Fleet, silent_after_s: float, force: bool, dry_run: bool
) -> tuple[list[Reaped], list[str]]:
    """Returns the pods that bill for nothing, and a sentence for each thing that failed.

    Only a pod that is named after a run in this store is touched.
    """
    run_ids, reaped, problems = set(fleet.run_ids()), list[Reaped](), []
    if run_ids and not (force or dry_run or takes_writes(fleet.store)):
        fleet.reporter.warn(
            "The store takes no writes, so a silent pod may well be working and is left."
        )
        silent_after_s = math.inf
    options = _Options(silent_after_s, force, dry_run)
    for name in _providers_in_use(fleet, run_ids):
        try:
            provider = fleet.provider(name)
            pods = provider.pods()
        except MayflyError as error:
            problems.append(f"{name}: {error}")
            continue
        for pod in pods:
            run_id = pod.name.removeprefix(POD_PREFIX)
            if run_id in run_ids:
                try:
                    if item := _reap(fleet, provider, run_id, pod, options):
                        reaped.append(item)
                except MayflyError as error:
                    problems.append(f"Leaving {pod.id}: {error}")
            elif RUN_ID.fullmatch(run_id) and not provider.site:
                fleet.reporter.warn(f"Leaving {pod.name} ({pod.id}): its run is not in this store.")
    return reaped, problems + [f"{item.run_id}: {item.error}" for item in reaped if item.error]


def judge(
    run: RunStatus, launch: Launch, silent_after_s: float, force: bool, moment: datetime
) -> Judgement | None:
    """None for a pod that is doing its work, is held, or of which too little is known."""
    if not (why := _waste(run, launch, silent_after_s, moment)):
        return None
    if force:
        return Judgement(why, "remove")
    if may_hold_only_copy(run, launch):
        return Judgement(why, "keep" if why is Waste.STOPPED else "stop")
    if why is Waste.SILENT and run.phase == Phase.SAVING:
        return Judgement(why, "keep")  # its agent is still trying to reach the store
    return Judgement(why, "remove")


def _waste(run: RunStatus, launch: Launch, silent_after_s: float, moment: datetime) -> Waste | None:
    life = run.liveness(moment, silent_after_s)
    if run.pod_state == PodState.UNKNOWN:
        return None
    if run.pod_state == PodState.GONE and not run.outputs_complete:
        return None  # the provider has just listed the pod, so its two answers disagree
    if run.pod_state == PodState.STOPPED:
        return Waste.STOPPED
    if life.is_over:
        return None if life.hold_left_s else Waste.FINISHED
    if life.stage is Stage.STARTING and life.quiet_s > launch.start_timeout_s:
        return Waste.NEVER_STARTED
    return Waste.SILENT if life.stage is Stage.SILENT else None


def _providers_in_use(fleet: Fleet, run_ids: set[str]) -> list[str]:
    launches = filter(is_visible_here, fleet.launches(sorted(run_ids)).values())
    names = {provider_for(launch.provider, launch.nodes) for launch in launches}
    return sorted(names.union(fleet.pods.clouds_with_keys()))


def _reap(
    fleet: Fleet, provider: Provider, run_id: str, pod: Pod, options: _Options
) -> Reaped | None:
    launch, run = fleet.launch(run_id), fleet.status(run_id)
    state = fleet.records(run_id).state()
    working_pod_id = state and (reported_pod_id(launch, state) or run.pod_id)
    # A docker pod does not know its container's id, so its agent reports the name.
    if working_pod_id and working_pod_id not in (pod.id, pod.name):
        judgement: Judgement | None = Judgement(Waste.DUPLICATE, "remove")
    else:
        judgement = judge(run, launch, options.silent_after_s, options.force, fleet.clock.now())
        if judgement and not options.force and nodes_at_work(fleet, run):
            judgement = None
    if judgement is None:
        return None
    item = Reaped(
        run_id=run_id,
        model=run.model,
        provider=run.provider,
        pod_id=pod.id,
        why=judgement.why,
        action=judgement.action,
        price_per_hour=pod.price_per_hour,
        cost=run.cost,
    )
    try:
        if not options.dry_run:
            _act(fleet, provider, run_id, launch, pod, judgement)
    except MayflyError as error:
        item.error = str(error)
    return item


def _act(
    fleet: Fleet, provider: Provider, run_id: str, launch: Launch, pod: Pod, judgement: Judgement
) -> None:
    if judgement.action == "stop":
        provider.stop(pod.id)
    elif judgement.action == "remove":
        remove_pod(provider, pod.name, pod.id, fleet.clock)
        if outcome := _OUTCOMES.get(judgement.why):
            record_ending(fleet, run_id, launch, outcome)
