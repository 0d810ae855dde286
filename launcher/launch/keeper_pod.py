"""Plans the pod of `spawn --keeper`: a run whose code is the launcher, and whose job is `keep`."""

import dataclasses
import graphlib
import statistics
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from agent.core.records.budget import allowance
from agent.core.records.run import Launch
from launcher.base.errors import ConfigError
from launcher.files.keeper_code import KEEP, SETUP
from launcher.launch import cpu_pods
from launcher.launch.costs import DISCARD_S, worst_case
from launcher.launch.keeper_keys import packed_variables
from launcher.launch.placement import Placement, highest_price
from launcher.launch.plan import PlannedRun, new_run_id
from launcher.launch.pod_variables import pod_variables
from launcher.launch.terms import CAPACITY_PATIENCE_S
from launcher.project.config_file import to_config
from launcher.project.project import PACKED_VARIABLES
from launcher.project.schema import (
    MAX_DURATION_S,
    Config,
    Duration,
    Image,
    LimitSettings,
    PodSettings,
)
from launcher.providers.base import Request
from launcher.providers.registry import LOCAL_PROVIDERS
from launcher.runs.fleet import Fleet

NAME = "mayfly-keeper"
IMAGE = "python:3.12-slim"
DISK_GB = 10
MAX_RESTARTS = 10  # it has nothing to lose by one

Requests = Mapping[str, Sequence[Request]]


def plan_keeper(
    fleet: Fleet,
    placement: Placement,
    pods: Sequence[PlannedRun],
    requests: Requests,
    queued: Mapping[str, Launch],
) -> PlannedRun:
    """`pods` have the whole budget. The keeper's `budget` is what they must leave for it.

    `queued` are the stages that an earlier launch has left waiting, by run id.
    """
    project, first, cloud = fleet.project, pods[0].runs[0], cpu_pods.CLOUD
    if local := {pod.provider for pod in pods} & {*LOCAL_PROVIDERS}:
        raise ConfigError(
            f"A keeper's pod cannot start {local.pop()} pods on this machine. Give --no-keeper "
            "--wait, or a cloud as --provider."
        )
    if cloud.name not in fleet.pods.clouds_with_keys():
        raise ConfigError(
            f"--keeper rents a pod at {cloud.title}, since no other host may see your keys. Set "
            f"{cloud.key_variable}, or run `launcher keep` on a machine of your own."
        )
    settings = Config(
        setup=SETUP,
        webhook=first.settings.webhook,
        webhook_format=first.settings.webhook_format,
        image=Image(reference=project.variable("MAYFLY_KEEPER_IMAGE") or IMAGE),
        pod=PodSettings(
            provider=cloud.name,
            cpus=cpu_pods.FEWEST_CPUS,
            disk=DISK_GB,
            ssh=False,
            send_account_key=True,
            store_key="full",
        ),
        limits=LimitSettings(
            max_runtime=Duration(min(_longest_s(pods, requests, queued), MAX_DURATION_S)),
            stall=Duration(0),
            max_restarts=MAX_RESTARTS,
        ),
    )
    env = pod_variables(project, settings, cloud.name, {})
    keeper = PlannedRun(
        run_id=new_run_id(NAME, fleet.clock),
        model=NAME,
        provider=cloud.name,
        command=[*KEEP, first.group],
        settings=replace(settings, secrets=[PACKED_VARIABLES]),
        env=env | {PACKED_VARIABLES: packed_variables(fleet, pods, queued)},
        group=first.group,
        project=first.project,
        is_keeper=True,
    )
    if not (budget := first.settings.group.budget):
        return keeper
    own = placement.candidates(keeper, fleet.clock.now())
    # With this part of the money, it lasts as long as the pods would one after the other.
    price = highest_price(keeper, own)
    usual = statistics.mean(highest_price(pod, requests[pod.name]) for pod in pods)
    part = budget * price / (price + usual) if price else 0
    return dataclasses.replace(keeper, budget=min(part, worst_case(keeper, own, False)) or None)


def _longest_s(
    pods: Sequence[PlannedRun], requests: Requests, queued: Mapping[str, Launch]
) -> float:
    """Along the slowest chain of stages, with every start that can fail and every wait."""
    pod_of = {i: pod.name for pod in pods for run in pod.runs for i in (*run.follows, run.run_id)}
    awaited = {pod.name: set(pod.awaited) for pod in pods}
    own_s = {pod.name: _planned_s(pod, requests[pod.name]) for pod in pods}
    for run_id, launch in queued.items():
        assert launch.keeping
        batch, limits = launch.keeping.batch, to_config(launch.settings, run_id).limits
        pod_of |= dict.fromkeys((*launch.follows, run_id), batch)
        awaited.setdefault(batch, set()).update(launch.after)
        own_s[batch] = own_s.get(batch, 0) + _own_s(limits, launch.keeping.max_price, 0, True)
    before = {pod: {pod_of[i] for i in ids if i in pod_of} - {pod} for pod, ids in awaited.items()}
    over_at_s: dict[str, float] = {}
    for name in graphlib.TopologicalSorter(before).static_order():
        over_at_s[name] = own_s[name] + max((over_at_s[other] for other in before[name]), default=0)
    return max(over_at_s.values())


def _planned_s(pod: PlannedRun, requests: Sequence[Request]) -> float:
    cheapest = min((r.price_per_hour for r in requests), default=highest_price(pod, requests))
    loading_s = max((request.loading_s for request in requests), default=0)
    return _own_s(pod.limits, cheapest, loading_s, bool(pod.awaited))


def _own_s(limits: LimitSettings, price: float, loading_s: float, is_queued: bool) -> float:
    start_s = limits.start_timeout_s + loading_s + DISCARD_S
    ending_s = limits.stop_grace + limits.upload_timeout + limits.keep_on_failure
    return (
        allowance(limits.for_agent(), price).seconds
        + (limits.max_replacements + limits.retries) * start_s
        + (limits.retries + is_queued) * (limits.wait_for_capacity or CAPACITY_PATIENCE_S)
        + ending_s
    )
