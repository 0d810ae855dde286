"""What `spawn` and `resume` share: their options, and the launch from its plan to its exit code."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from launcher import spawn_view
from launcher.config import DEFAULT_HOLD
from launcher.console import print_json, say
from launcher.fleet import Fleet
from launcher.options import F, json_option, project_options
from launcher.planning import PlannedRun
from launcher.spawning import Files, Spawn
from launcher.status_view import print_runs
from launcher.waiting import wait_for_pods_to_go, wait_for_runs

_OPTIONS = (
    click.option("--provider", metavar="NAME", help="runpod, docker or local."),
    click.option(
        "--gpu", multiple=True, metavar="NAME...", help="In order of preference: A40 4090."
    ),
    click.option("--gpu-count", type=int, help="GPUs in each pod."),
    click.option("--disk", type=int, metavar="GB", help="The container's disk."),
    click.option("--cloud", metavar="KIND", help="secure or community."),
    click.option("--data-center", "--data-centre", "data_center", multiple=True, metavar="ID..."),
    click.option("--volume", metavar="ID", help="A network volume that must be mounted."),
    click.option("--volume-size", type=int, metavar="GB", help="A disk that survives a stop."),
    click.option(
        "--min-cuda", metavar="VERSION", help="[default: what the image and binaries need]"
    ),
    click.option("--image", help="[default: the last build-push]"),
    click.option(
        "--max-runtime", metavar="DURATION", help="From the pod's creation. [default: 24h]"
    ),
    click.option("--max-cost", metavar="DOLLARS", help="For each run, at its pod's real price."),
    click.option("--stall", metavar="DURATION", help="Stop a job that does nothing for this long."),
    click.option(
        "--start-timeout", metavar="DURATION", help="For the first heartbeat. [default: 10m]"
    ),
    click.option(
        "--keep-on-failure",
        is_flag=False,
        flag_value=DEFAULT_HOLD,
        metavar="[DURATION]",
        help=f"Hold a failed pod for debugging, for {DEFAULT_HOLD} unless given.",
    ),
    click.option(
        "--send-account-key",
        is_flag=True,
        default=None,
        help="Give the agent your RunPod key, as a second way to end its pod.",
    ),
    click.option("--wait", is_flag=True, help="Stay until the runs end; exit 1 if any failed."),
    click.option("--follow", "-f", is_flag=True, help="Like --wait, showing the logs."),
    click.option("--detach", is_flag=True, help="Do not even wait for the pods to start."),
    click.option(
        "--dry-run", is_flag=True, help="Show the requests and the price; change nothing."
    ),
    click.option(
        "--manifest",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Write the pods here as JSON.",
    ),
    json_option,
)


def launch_options(command: F) -> F:
    command = project_options(command)
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def run_launch(
    fleet: Fleet, planned: Sequence[PlannedRun], payload: Files, flags: dict[str, Any]
) -> None:
    as_json, follow, wait = flags["as_json"], flags["follow"], flags["wait"] or flags["follow"]
    if flags["detach"] and wait:
        raise click.UsageError("--detach cannot be combined with --wait or --follow.")
    launch = Spawn(fleet, planned, payload, flags["manifest"])
    spawn_view.announce(launch)
    if flags["dry_run"]:
        spawn_view.print_dry_run(launch, as_json)
        return

    launch.go(await_start=not flags["detach"])
    spawn_view.report_start(launch)
    runs = launch.statuses()
    failed = bool(launch.problems) or launch.interrupted.is_set()
    if wait and launch.started and not launch.interrupted.is_set():
        write = partial(click.echo, nl=False, err=as_json) if follow else None
        try:
            watched = [run for run in runs if run.run_id in launch.started]
            ended = wait_for_pods_to_go(fleet, wait_for_runs(fleet, watched, write))
            runs = [next((e for e in ended if e.run_id == run.run_id), run) for run in runs]
            spawn_view.report_end(ended)
        except KeyboardInterrupt:
            say("No longer waiting. The runs go on; `launcher down --all` ends them.")
        failed |= any(run.status != "succeeded" for run in runs)

    if as_json:
        print_json(runs)
    else:
        print_runs(runs)
    spawn_view.report_problems(launch)
    click.get_current_context().exit(int(failed))
