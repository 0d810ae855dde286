"""What `spawn --on` tells the user before it sends runs to a pod."""

from agent.core.placeholders import preview
from launcher.base.text import count, dollars, duration
from launcher.launch.guests import GuestSpawn
from launcher.terminal.output import echo, print_json, say


def announce(launch: GuestSpawn, is_dry_run: bool, as_json: bool) -> None:
    host = launch.host
    if is_dry_run:
        _print_dry_run(launch, as_json)
    runs = count(len(launch.runs), "run")
    say(f"{runs} with {launch.payload.describe()}, on the pod of {host.run.run_id}")
    price = f" at {dollars(host.run.price_per_hour)}/h" if host.run.price_per_hour else ""
    idle = f", and ends after {duration(host.idle_s)} idle" if host.idle_s else ""
    say(f"The pod has {duration(host.time_left_s)} left{price}{idle}.")
    if not host.run.is_over:
        say(
            f"{host.run.run_id} first ends its sessions and saves. From then on only runs are "
            "saved, and not what you do over SSH."
        )


def _print_dry_run(launch: GuestSpawn, as_json: bool) -> None:
    host = launch.host.run
    items = [
        {
            **{key: getattr(run, key) for key in ("run_id", "model", "name", "params")},
            "command": preview(run.command, run.model, run.params),
            **dict.fromkeys(("reason", "exit_code", "cost", "expected_cost", "request")),
            **{key: getattr(host, key) for key in ("provider", "pod_id", "price_per_hour")},
            "status": "starting",
            "dry_run": True,
            "shared_pod": host.run_id,
            "worst_case_cost": 0,  # the pod's own worst case has counted it
            "fallbacks": [],
            "keeper": None,
        }
        for run in launch.runs
    ]
    if as_json:
        print_json(items)
    else:
        echo("\n".join(f"{item['name']} would run: {item['command']}" for item in items))
