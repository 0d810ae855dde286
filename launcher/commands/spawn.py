from functools import partial
from pathlib import Path

import click

from launcher import spawn_view
from launcher.config import DEFAULT_HOLD
from launcher.console import print_json, say
from launcher.fleet import Fleet
from launcher.options import ListsCommand, current_project, json_option, project_options
from launcher.planning import plan_runs
from launcher.spawning import Spawn
from launcher.status_view import print_runs
from launcher.waiting import wait_for_pods_to_go, wait_for_runs


@click.command(cls=ListsCommand)
@click.option("--models", multiple=True, metavar="NAME...", help="[default: those in the config]")
@click.option("--provider", metavar="NAME", help="runpod, docker or local.")
@click.option("--gpu", multiple=True, metavar="NAME...", help="In order of preference: A40 4090.")
@click.option("--gpu-count", type=int, help="GPUs in each pod.")
@click.option("--disk", type=int, metavar="GB", help="The container's disk.")
@click.option("--cloud", metavar="KIND", help="secure or community.")
@click.option("--data-center", "--data-centre", "data_center", multiple=True, metavar="ID...")
@click.option("--volume", metavar="ID", help="A network volume that must be mounted.")
@click.option("--volume-size", type=int, metavar="GB", help="A disk that survives a stop.")
@click.option("--image", help="[default: the last build-push]")
@click.option("--max-runtime", metavar="DURATION", help="From the pod's creation. [default: 24h]")
@click.option("--start-timeout", metavar="DURATION", help="For the first heartbeat. [default: 10m]")
@click.option(
    "--keep-on-failure",
    is_flag=False,
    flag_value=DEFAULT_HOLD,
    metavar="[DURATION]",
    help=f"Hold a failed pod for debugging, for {DEFAULT_HOLD} unless given.",
)
@click.option(
    "--send-account-key",
    is_flag=True,
    default=None,
    help="Give the agent your RunPod key, as a second way to end its pod.",
)
@click.option("--wait", is_flag=True, help="Stay until the runs end; exit 1 if any failed.")
@click.option("--follow", "-f", is_flag=True, help="Like --wait, showing the logs.")
@click.option("--detach", is_flag=True, help="Do not even wait for the pods to start.")
@click.option("--dry-run", is_flag=True, help="Show the requests and the price; change nothing.")
@click.option(
    "--manifest",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the pods here as JSON.",
)
@json_option
@project_options
@click.argument("command", nargs=-1, metavar="[-- COMMAND]")
def spawn(
    models: tuple[str, ...],
    command: tuple[str, ...],
    wait: bool,
    follow: bool,
    detach: bool,
    dry_run: bool,
    manifest: Path | None,
    as_json: bool,
    **flags: object,
) -> None:
    """Start one run for each model, each in a pod of its own.

    In COMMAND, {model}, {run_id}, {output} and {checkpoints} are filled in. What the job writes
    to {output} is saved, and then its pod ends itself.
    """
    if detach and (wait or follow):
        raise click.UsageError("--detach cannot be combined with --wait or --follow.")
    project = current_project()
    planned = plan_runs(project, models, command, flags)
    fleet = Fleet(project)
    launch = Spawn(fleet, planned, manifest)
    spawn_view.announce(launch, fleet.store.name)
    if dry_run:
        spawn_view.print_dry_run(launch, as_json)
        return

    launch.go(await_start=not detach)
    spawn_view.report_start(launch)
    runs = launch.statuses()
    failed = bool(launch.problems) or launch.interrupted.is_set()
    if (wait or follow) and launch.started and not launch.interrupted.is_set():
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
