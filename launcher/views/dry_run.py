"""The requests that a launch would send."""

from collections.abc import Mapping, Sequence
from typing import Any

from agent.core.placeholders import Command, preview
from agent.core.records import pod_env
from launcher.base.text import dollars
from launcher.launch.costs import estimate
from launcher.launch.plan import PlannedRun
from launcher.launch.spawn import Spawn
from launcher.providers.base import Request
from launcher.terminal.output import echo, print_json

MAX_SHOWN_REQUESTS = 8


def print_dry_run(launches: Sequence[Spawn], as_json: bool) -> None:
    if as_json:
        print_json([item for x in launches for pod in x.pods for item in _items(x, pod)])
        return
    for launch, pod in ((each, pod) for each in launches for pod in each.rented):
        for run in pod.runs:
            echo(f"{run.name} would run: {_filled(run)}")
        _print_requests(launch.requests[pod.name], pod.settings.secrets)


def _filled(run: PlannedRun) -> Command:
    return preview(run.command, run.model, run.params)


def _items(launch: Spawn, pod: PlannedRun) -> list[dict[str, Any]]:
    of_pod, keeper = _pod_fields(launch, pod), None
    if launch.keeper:
        keeper = {"run_id": launch.keeper.run_id, **_pod_fields(launch, launch.keeper)}
    return [
        {
            **{key: getattr(run, key) for key in ("run_id", "model", "name", "params")},
            "command": _filled(run),
            **dict.fromkeys(("pod_id", "reason", "exit_code", "cost")),
            "status": "starting",
            "dry_run": True,
            **of_pod,
            "keeper": keeper,
        }
        for run in pod.runs
    ]


def _pod_fields(launch: Spawn, pod: PlannedRun) -> dict[str, Any]:
    requests = launch.requests[pod.name]
    bodies = [request.masked(pod.settings.secrets) for request in requests[:MAX_SHOWN_REQUESTS]]
    guess = estimate(pod, requests, launch.past_runs, launch.is_detached)
    return {
        "provider": requests[0].provider if requests else pod.provider,
        "price_per_hour": guess.price_per_hour,
        "expected_cost": guess.expected,
        "worst_case_cost": guess.worst,
        "request": bodies[0] if bodies else None,
        "fallbacks": bodies[1:],
    }


def _print_requests(requests: Sequence[Request], secrets: Sequence[str]) -> None:
    for number, request in enumerate(requests[:MAX_SHOWN_REQUESTS]):
        gpu = f"{request.gpu} on " if request.gpu else ""
        what = f"{dollars(request.price_per_hour)}/h, {gpu}{request.place}"
        echo(f"If that is refused: {what}" if number else f"Request ({what}):")
        if not number:
            body = request.masked(secrets)
            print_json(body | {request.env_field: _folded(body[request.env_field])})
    if (more := len(requests) - MAX_SHOWN_REQUESTS) > 0:
        echo(f"and {more} more")


def _folded(env: Mapping[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in env.items() if not name.startswith(pod_env.BOOT)}
    packed = {f"{pod_env.BOOT}*": "(the entrypoint, packed; --json shows it)"}
    return kept if len(kept) == len(env) else kept | packed
