"""Fixes, when a launch is typed, what a keeper may do for it later."""

import dataclasses
import math
import secrets
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from agent.core.records.keeping import Keeping
from launcher.image.record import image_for
from launcher.launch.costs import worst_case
from launcher.launch.placement import highest_price
from launcher.launch.plan import PlannedRun
from launcher.project.project import Project
from launcher.providers.base import Request
from launcher.providers.offers import Offer

# How long a keeper looks for a pod to rent, unless `wait_for_capacity` is set.
CAPACITY_PATIENCE_S = 2 * 3600.0


def with_terms(
    project: Project,
    pods: Sequence[PlannedRun],
    requests: Mapping[str, Sequence[Request]],
    picked: Sequence[Offer],
) -> list[PlannedRun]:
    """The pods of one round, its keeper's included. Together they get its stated worst case."""
    worst = {pod.name: worst_case(pod, requests[pod.name], is_detached=False) for pod in pods}
    round_id, keeper = secrets.token_hex(4), next((p.run_id for p in pods if p.is_keeper), "")

    def settled(pod: PlannedRun) -> PlannedRun:
        asked, share = requests[pod.name], worst[pod.name] / len(pod.runs)
        named = [r.offer.vram_gb for r in asked if r.offer and pod.settings.pod.gpu]
        # Each cloud may pull another image, so the needs are fixed only where they agree.
        needs, *others = {request.gpu_needs for request in asked} or {None}
        terms = Keeping(
            round=round_id,
            pool=sum(worst.values()),
            share=share,
            funds=share,
            max_price=highest_price(pod, asked),
            batch=pod.run_id,
            out_of=pod.runs[0].out_of,
            keeper=keeper,
            picked=() if pod.settings.pod.cpus else tuple((o.provider, o.gpu) for o in picked),
            largest_vram_gb=max(named, default=0),
            gpu_needs=(needs[0], needs[1], needs[2] if needs[2] < math.inf else None, needs[3])
            if needs and not others
            else None,
        )
        members = tuple(_kept(project, member, terms) for member in pod.members)
        return dataclasses.replace(_kept(project, pod, terms), members=members)

    return list(map(settled, pods))


def _kept(project: Project, run: PlannedRun, terms: Keeping) -> PlannedRun:
    """A later `build-push` must not change the image, and a keeper's pod knows of none."""
    image = run.settings.image
    if not (image.template or run.provider == "local"):
        image = replace(image, reference=image_for(project, image, run.provider != "docker"))
    return dataclasses.replace(
        run,
        settings=replace(run.settings, image=image),
        keeping=replace(terms, retries_left=run.settings.limits.retries),
    )
