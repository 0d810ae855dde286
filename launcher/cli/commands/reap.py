import click

from launcher.base.console import print_json, say
from launcher.base.text import dollars
from launcher.cli.options import DURATION, current_project, json_option, project_options
from launcher.runs.fleet import Fleet
from launcher.runs.reap import Reaped, reap_pods
from launcher.views.status import print_table

_DONE = {"remove": "removed", "stop": "stopped, disk kept", "keep": "kept"}


@click.command()
@click.option(
    "--silent-after",
    type=DURATION,
    default="30m",
    show_default=True,
    help="How long without a heartbeat makes a pod silent.",
)
@click.option("--force", is_flag=True, help="Also remove disks that may hold the only copy.")
@click.option("--dry-run", is_flag=True, help="Only show what would be done.")
@json_option
@project_options
def reap(silent_after: float, force: bool, dry_run: bool, as_json: bool) -> None:
    """Remove this store's pods that are finished, never started, silent or stopped.

    It asks nothing, and prints nothing on stdout when there is nothing to do, so it suits cron.
    """
    reaped, problems = reap_pods(Fleet(current_project()), silent_after, force, dry_run)
    if as_json:
        print_json(reaped)
    elif reaped:
        headers = ("RUN", "POD", "WHY", "PRICE", "COST", "ACTION")
        print_table(headers, [_row(item, dry_run) for item in reaped])
    if not (reaped or problems):
        say("No pod needs reaping.")
    if any(item.action != "remove" for item in reaped):
        say("A pod that is kept may hold the only copy of results. Start it again, or use --force.")
    for problem in problems:
        say(f"Error: {problem}")
    click.get_current_context().exit(int(bool(problems)))


def _row(item: Reaped, dry_run: bool) -> tuple[str, ...]:
    action = "failed" if item.error else f"would {item.action}" if dry_run else _DONE[item.action]
    price, cost = f"{dollars(item.price_per_hour)}/h", dollars(item.cost or 0)
    return item.run_id, item.pod_id, item.why, price, cost, action
