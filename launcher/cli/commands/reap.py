import click

from launcher.api.endings import EndingClient
from launcher.cli.options import DURATION, current_client, json_option, project_options
from launcher.views.reap import print_reaping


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
    client = current_client(EndingClient)
    reaping = client.reap(silent_after_s=silent_after, force=force, dry_run=dry_run)
    print_reaping(reaping, dry_run, as_json)
    click.get_current_context().exit(int(bool(reaping.problems)))
