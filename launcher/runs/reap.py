"""Finds pods that bill for nothing, and ends those that it safely can."""

from datetime import datetime
from typing import Literal, NamedTuple

import msgspec

from agent.core.errors import MayflyError
from agent.core.records.model import Phase, PodState, Reason
from agent.core.records.run import Launch, Outcome, now
from agent.core.store.base import takes_writes
from launcher.base.console import warn
from launcher.providers.base import POD_PREFIX, Pod, Provider
from launcher.providers.pod_finder import is_visible_here
from launcher.providers.registry import clouds_with_keys, provider_for
from launcher.runs.down import nodes_at_work, record_ending, remove_pod
from launcher.runs.fleet import RUN_ID, Fleet
from launcher.runs.status import RunStatus, may_hold_only_copy

Action = Literal["remove", "stop", "keep"]


class Judgement(NamedTuple):
    why: str
    action: Action


class Reaped(msgspec.Struct, kw_only=True):
    """One item of `--json`."""

    run_id: str
    model: str
    provider: str
    pod_id: str
    why: str
    action: Action
    price_per_hour: float
    cost: float | None
    error: str | None = None


def judge(
    run: RunStatus, launch: Launch, silent_after_s: float, force: bool, moment: datetime
) -> Judgement | None:
    """None for a pod that is doing its work."""
    quiet_s = (moment - (run.heartbeat_at or launch.created_at)).total_seconds()
    if run.pod_state == PodState.STOPPED:
        why = "stopped"
    elif run.is_over:
        if run.held_until and run.held_until > moment:
            return None
        why = "finished"
    elif run.heartbeat_at is None and quiet_s > launch.start_timeout_s:
        why = "never_started"
    elif run.heartbeat_at and quiet_s > silent_after_s:
        why = "silent"
    else:
        return None
    if force:
        return Judgement(why, "remove")
    if may_hold_only_copy(run, launch):
        return Judgement(why, "keep" if why == "stopped" else "stop")
    # Its job has ended and its agent is still trying the store, which a stop would cut short.
    return Judgement(why, "keep" if why == "silent" and run.phase == Phase.SAVING else "remove")


def reap_pods(
    fleet: Fleet, silent_after_s: float, force: bool, dry_run: bool
) -> tuple[list[Reaped], list[str]]:
    """A pod is ours only if its name is that of a run in this store. Also returns what failed."""
    run_ids, reaped, problems = set(fleet.run_ids()), list[Reaped](), []
    if run_ids and not (force or dry_run or takes_writes(fleet.store)):
        warn("The store takes no writes, so a silent pod may well be working and is left.")
        silent_after_s = float("inf")
    for name in _providers_in_use(fleet, run_ids):
        try:
            provider = fleet.provider(name)
            pods = provider.pods()
        except MayflyError as error:
            problems.append(f"{name}: {error}")
            continue
        for pod in pods:
            run_id = pod.name.removeprefix(POD_PREFIX)
            try:
                if run_id in run_ids:
                    reaped += _reap(fleet, provider, run_id, pod, silent_after_s, force, dry_run)
                elif RUN_ID.fullmatch(run_id) and not provider.site:
                    warn(f"Leaving {pod.name} ({pod.id}): its run is not in this store.")
            except MayflyError as error:
                problems.append(f"Leaving {pod.id}: {error}")
    return reaped, problems + [f"{item.run_id}: {item.error}" for item in reaped if item.error]


def _providers_in_use(fleet: Fleet, run_ids: set[str]) -> list[str]:
    launches = filter(is_visible_here, fleet.launches(sorted(run_ids)).values())
    names = {provider_for(launch.provider, launch.nodes) for launch in launches}
    return sorted(names.union(clouds_with_keys(fleet.project)))


def _reap(
    fleet: Fleet,
    provider: Provider,
    run_id: str,
    pod: Pod,
    silent_after_s: float,
    force: bool,
    dry_run: bool,
) -> list[Reaped]:
    launch, run = fleet.launch(run_id), fleet.status(run_id)
    state = fleet.records(run_id).state()
    owner = state and (state.pod_id if launch.nodes == 1 else run.pod_id)
    if owner and pod.id != owner:  # a second pod of one create: it holds nothing
        judgement: Judgement | None = Judgement("duplicate", "remove")
    elif run.pod_state == PodState.UNKNOWN or (
        run.pod_state == PodState.GONE and not run.outputs_complete
    ):
        judgement = None
    else:
        judgement = judge(run, launch, silent_after_s, force, now())
        if judgement and not force and nodes_at_work(fleet, run):
            judgement = None
    if judgement is None:
        return []
    item = Reaped(
        run_id=run_id,
        model=run.model,
        provider=run.provider,
        pod_id=pod.id,
        price_per_hour=pod.price_per_hour,
        cost=run.cost,
        **judgement._asdict(),
    )
    try:
        if not dry_run:
            _act(fleet, provider, run, launch, pod, judgement)
    except MayflyError as error:
        item.error = str(error)
    return [item]


def _act(
    fleet: Fleet, provider: Provider, run: RunStatus, launch: Launch, pod: Pod, judgement: Judgement
) -> None:
    if judgement.action == "stop":
        provider.stop(pod.id)
    elif judgement.action == "remove":
        remove_pod(provider, pod.name, pod.id)
        if judgement.why in ("never_started", "silent"):
            what = judgement.why.replace("_", " ")
            outcome = Outcome.failed(
                Reason(judgement.why), f"Removed by `launcher reap` as {what}."
            )
            record_ending(fleet, run.run_id, launch, outcome)
