import click

from launcher.cli.options import current_project, json_option, project_options
from launcher.init import volume_choice
from launcher.init.files import next_steps, write_files
from launcher.providers.runpod.volumes import DEFAULT_GB, MAX_GB, MIN_GB, Volume, Volumes
from launcher.terminal.output import print_json, say
from launcher.views.volumes import TerminalQuestions, print_volumes


@click.command()
@click.option("--list-volumes", is_flag=True, help="Only list the account's network volumes.")
@click.option("--volume", metavar="ID", help="Use this network volume, by id or name.")
@click.option("--create-volume", is_flag=True, help="Create one, after showing its price.")
@click.option("--data-center", "--data-centre", metavar="ID", help="For the new volume.")
@click.option(
    "--size",
    type=click.IntRange(MIN_GB, MAX_GB),
    metavar="GB",
    help=f"Of the new volume. [default: {DEFAULT_GB}]",
)
@click.option("--yes", "-y", is_flag=True, help="Agree to the price, and ask nothing.")
@json_option
@project_options
def init(
    list_volumes: bool,
    volume: str | None,
    create_volume: bool,
    data_center: str | None,
    size: int | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Write a launcher.toml that fits this project, and .env.runpod for its keys.

    Files that exist are kept. Run it again once RUNPOD_API_KEY is set, to choose or create the
    network volume that holds code, data and results.
    """
    if list_volumes + (volume is not None) + create_volume > 1:
        raise click.UsageError("Give one of --list-volumes, --volume and --create-volume.")
    if (data_center or size) and not create_volume:
        raise click.UsageError("--data-center and --size describe a new volume: --create-volume.")
    project = current_project()
    if list_volumes:
        print_volumes(Volumes(project).existing(), as_json)
        return

    files, questions = write_files(project), TerminalQuestions(yes)
    chosen: Volume | None
    try:
        if volume is not None:
            chosen = Volumes(project).named(volume)
        elif create_volume:
            chosen = volume_choice.create(project, data_center, size or DEFAULT_GB, questions)
        else:
            chosen = None if as_json else volume_choice.offer(project, questions)
    except volume_choice.DeclinedError:
        raise click.Abort from None
    if chosen:
        volume_choice.record(project, chosen)
    say(next_steps(current_project()))  # read again, since its files have changed
    if as_json:
        print_json({"files": files, "volume": chosen})
