"""What spawn tells the user before, during and after a launch."""

from collections.abc import Sequence

import click

from agent.guards.budget import allowance, hold_s
from agent.records import now
from launcher.console import count, dollars, duration, print_json, say, warn
from launcher.run_status import RunStatus
from launcher.spawning import Spawn


def announce(launch: Spawn) -> None:
    store = launch.fleet.store.name
    say(f"{count(len(launch.runs), 'run')} with {launch.payload.describe()}, through {store}")
    hourly = worst = beyond = 0.0
    for run in launch.runs:
        first, *others = requests = launch.requests[run.model]
        dearest = max(request.price_per_hour for request in requests)
        price = f", {first.gpu} at {dollars(first.price_per_hour)}/h" if first.gpu else ""
        if others:
            price += f" ({count(len(others), 'fallback')}, up to {dollars(dearest)}/h)"
        limits = run.settings.limits
        allowed_s, reason = allowance(limits.for_agent(), first.price_per_hour)
        why = f" ({dollars(limits.max_cost or 0)})" if reason == "max_cost" else ""
        why = why or ("" if limits.max_runtime else " (the default; see --max-runtime)")
        say(f"{run.model}: {first.place}{price}, for {duration(allowed_s)} at most{why}")
        hourly += first.price_per_hour
        working_s = allowance(limits.for_agent(), dearest).seconds
        worst += dearest * (working_s + hold_s(limits.for_agent(), dearest, working_s)) / 3600
        beyond += dearest * limits.upload_timeout / 3600
    if hourly:
        say(
            f"Together {dollars(hourly)}/h. Worst case {dollars(worst)}, "
            f"and {dollars(beyond)} more if the store is down at the end."
        )


def print_dry_run(launch: Spawn, as_json: bool) -> None:
    documents = []
    for run in launch.runs:
        requests = launch.requests[run.model]
        bodies = [request.masked(run.settings.secrets) for request in requests]
        documents.append(
            {
                "run_id": run.run_id,
                "model": run.model,
                **dict.fromkeys(("pod_id", "reason", "exit_code", "cost")),
                "status": "starting",
                "dry_run": True,
                "provider": run.provider,
                "price_per_hour": requests[0].price_per_hour,
                "command": run.command,
                "request": bodies[0],
                "fallbacks": bodies[1:],
            }
        )
        if not as_json:
            click.echo(f"\n{run.model} would run: {run.command}")
            for number, (request, body) in enumerate(zip(requests, bodies, strict=True)):
                price = f"{dollars(request.price_per_hour)}/h"
                click.echo(f"{'If that is refused' if number else 'Request'} ({price}):")
                print_json(body)
    if as_json:
        print_json(documents)
    say("Dry run: nothing was uploaded or created.")


def report_start(launch: Spawn) -> None:
    alive = [c for c in launch.creations if c.pod and not c.launch.ended]
    unproven = [c for c in alive if c.run.run_id not in launch.started]
    if unproven:
        risk = "It would never report or end itself."
        if billing := [c.launch.stop_at for c in unproven if not c.provider.site]:
            risk = "Nothing would end it, and it could bill until you delete it."
            if all(billing):
                backstop = duration((max(filter(None, billing)) - now()).total_seconds())
                risk = f"It could bill until the provider's backstop stops it in {backstop}."
        warn(
            f"No heartbeat was seen from {', '.join(c.run.model for c in unproven)}. The risk is "
            f"a pod that never starts. {risk} Check `launcher status` in a few minutes, and end "
            "a run that is still starting with `launcher down RUN`."
        )
    elif any(c.provider.site for c in alive):
        say("The runs go on by themselves on this machine. Keep it awake; the terminal can close.")
    elif alive:
        say("Every pod now looks after itself. It is safe to close the laptop.")


def report_end(runs: Sequence[RunStatus]) -> None:
    for run in runs:
        if run.status != "succeeded":
            say(f"{run.model} {run.status}: {run.detail} See `launcher logs {run.run_id}`.")
    if saved := [run for run in runs if run.outputs_complete]:
        say(f"Get a run's outputs with `launcher fetch {saved[0].run_id}`.")


def report_problems(launch: Spawn) -> None:
    for run in launch.runs:
        if problem := launch.problems.get(run.model):
            say(f"Error: {run.model}: {problem}")
