"""What the launcher writes down about a run before its pod exists."""

import socket

import msgspec
from msgspec.structs import replace

from agent.core.placeholders import preview
from agent.core.records import pod_env
from agent.core.records.run import SPEC_FORMAT, Launch
from launcher.launch.plan import PlannedRun
from launcher.launch.provider_choice import cloud_of_secret_reference
from launcher.project.schema import Duration, Size
from launcher.providers.base import POD_PREFIX, Request
from launcher.providers.registry import ANY, CLOUDS
from launcher.runs.fleet import Fleet


def new_launch(fleet: Fleet, run: PlannedRun) -> Launch:
    """A run for any cloud is recorded at the first one, until `describe_request` corrects it."""
    provider = fleet.pods.clouds_with_keys()[0] if run.provider == ANY else run.provider
    settings, queued = run.settings, run.runs[0].queued
    tables = {
        "pod": replace(settings.pod, provider=run.provider),
        "limits": settings.limits,
        "image": settings.image,
        "outputs": settings.outputs,
        "metrics": settings.metrics,
        "group": replace(settings.group, budget=run.budget),
        "env": {name: value for name, value in run.env.items() if cloud_of_secret_reference(value)},
    }
    launch = Launch(
        project=fleet.project.name,
        model=run.model,
        name=run.name,
        group=run.group,
        position=run.position,
        params=run.params,
        job=run.job,
        provider=provider,
        site="" if provider in CLOUDS else socket.gethostname(),
        pod_name=POD_PREFIX + run.run_id,
        created_at=fleet.clock.now(),
        nodes=settings.pod.nodes,
        members=[member.run_id for member in run.members],
        start_timeout_s=settings.limits.start_timeout_s,
        lineage=run.env.get(pod_env.LINEAGE, ""),
        settings=msgspec.to_builtins(tables, enc_hook=_as_number),
        agent_format=SPEC_FORMAT,
        follows=list(run.follows),
        earlier_cost=run.earlier_cost,
        after=list(run.after or ()),
        objective=settings.group.objective,
        is_keeper=run.is_keeper,
        keeping=run.keeping,
        owner=queued.owner if queued else fleet.owner,  # a keeper rents for the launch's owner
        command=preview(run.command, run.model, run.params) or None,
        git=run.git,
    )
    # A keeper lowers the limits for its attempt. A typed `resume` gets them whole again.
    return replace(launch, settings=run.queued.settings) if run.queued else launch


def _as_number(value: Duration | Size) -> float | str:
    return f"{value} bytes" if isinstance(value, Size) else float(value)


def describe_request(launch: Launch, request: Request) -> None:
    """Updates the record for the request that is about to be sent."""
    offer = request.offer
    launch.provider, launch.keeps_disk = request.provider, request.keeps_disk
    launch.machine = (offer and offer.machine) or ""
    launch.place, launch.vram_gb = request.place, offer.vram_gb if offer else 0
    launch.image = request.image
    launch.interruptible = bool(offer and offer.bid_per_hour)
    if not launch.settings["image"]["template"]:  # a resumed run gets the very same image
        image = launch.settings["image"] | {"reference": request.body.get("image")}
        launch.settings = launch.settings | {"image": image}
