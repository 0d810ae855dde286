"""The pods that bill at this moment, by their providers' word."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import msgspec

from agent.core.errors import MayflyError
from agent.core.records.model import PodState
from launcher.providers.base import Pod
from launcher.providers.registry import provider_for, providers_at
from launcher.runs.fleet import Fleet
from launcher.runs.rentals import Rental
from launcher.runs.status import RunStatus


class BillingPod(msgspec.Struct, kw_only=True):
    """The fields from `run_id` on are None for a pod whose run is not in this store."""

    provider: str
    pod_id: str | None
    pod_name: str
    pod_state: str
    price_per_hour: float | None  # of a stopped pod, that of its disk
    run_id: str | None = None
    project: str | None = None
    group: str | None = None
    owner: str | None = None
    gpu: str | None = None


class BillingNow(NamedTuple):
    pods: list[BillingPod]
    problems: list[str]


def billing_now(fleet: Fleet, rentals: Sequence[Rental], listed_since: int) -> BillingNow:
    """Every Mayfly pod of the accounts, and those that may bill at a provider that is silent."""
    runs = {rental.run.pod_name: rental.run for rental in rentals}
    clouds = {n: cloud for cloud in fleet.pods.clouds_with_keys() for n in providers_at(cloud)}
    in_use = {provider_for(run.provider, run.nodes) for run in runs.values()}
    with ThreadPoolExecutor() as pool:
        asked = {name: pool.submit(fleet.pods.listed, name, listed_since) for name in clouds}
    pods, problems = [], []
    for name, answer in asked.items():
        try:
            pods += [_as_listed(clouds[name], pod, runs.get(pod.name)) for pod in answer.result()]
        except MayflyError as error:
            if name in in_use or name == clouds[name]:  # many keys may not list clusters
                problems.append(f"Cannot tell whether {clouds[name]} pods still exist. {error}")
    # A list can lag behind a new pod.
    listed, moment = {pod.pod_name for pod in pods}, fleet.clock.now()
    for run in runs.values():
        if run.pod_state != PodState.GONE and run.pod_name not in listed:
            liveness = run.liveness(moment)
            if liveness.pod_bills or liveness.hold_left_s or not liveness.is_over:
                pods.append(_as_recorded(run))
    return BillingNow(sorted(pods, key=lambda pod: pod.pod_name), problems)


def _as_listed(cloud: str, pod: Pod, run: RunStatus | None) -> BillingPod:
    # A list of clusters has no prices.
    recorded = run.price_per_hour if run else None
    price = pod.price_per_hour or (0 if pod.state == PodState.STOPPED else recorded)
    told = BillingPod(
        provider=cloud,
        pod_id=pod.id,
        pod_name=pod.name,
        pod_state=str(pod.state),
        price_per_hour=price,
    )
    return _of_run(told, run) if run else told


def _as_recorded(run: RunStatus) -> BillingPod:
    recorded = BillingPod(
        provider=run.provider,
        pod_id=run.pod_id,
        pod_name=run.pod_name,
        pod_state=run.pod_state,
        price_per_hour=None if run.pod_state == PodState.STOPPED else run.price_per_hour,
    )
    return _of_run(recorded, run)


def _of_run(pod: BillingPod, run: RunStatus) -> BillingPod:
    return msgspec.structs.replace(
        pod, run_id=run.run_id, project=run.project, group=run.group, owner=run.owner, gpu=run.gpu
    )
