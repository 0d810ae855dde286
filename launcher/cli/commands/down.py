from concurrent.futures import ThreadPoolExecutor

import click

from agent.core.errors import MayflyError, RecordError, StoreError
from launcher.base.console import print_json, say
from launcher.base.errors import ConfigError
from launcher.cli.options import DURATION, current_project, json_option, project_options
from launcher.runs.down import bring_down
from launcher.runs.down_targets import end_without_store, spelt_out, with_pods
from launcher.runs.fleet import READERS, Fleet


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN or GROUP]...")
@click.option("--all", "everything", is_flag=True, help="Every run of this project that has a pod.")
@click.option("--every-project", is_flag=True, help="Like --all, for the whole store.")
@click.option("--force", is_flag=True, help="Delete at once; unsaved outputs are lost.")
@click.option(
    "--timeout", type=DURATION, default="2m", show_default=True, help="For the agent to respond."
)
@json_option
@project_options
def down(
    runs: tuple[str, ...],
    everything: bool,
    every_project: bool,
    force: bool,
    timeout: float,
    as_json: bool,
) -> None:
    """Stop RUN, save its outputs, delete its pod and confirm that it is gone."""
    if bool(runs) == (everything or every_project):
        raise click.UsageError("Name the runs to end, or give --all.")
    fleet = Fleet(current_project())
    try:
        fleet.store.stat("runs/any")  # fails once here, and not for each run
        names, unreadable = (
            (spelt_out(fleet, runs), []) if runs else with_pods(fleet, every_project)
        )
    except (StoreError, ConfigError) as problem:
        end_without_store(fleet, runs if force else (), problem)
        if as_json:
            print_json([])
        return

    def end(name: str) -> str:
        try:
            name = fleet.resolve(name, this_project=True)
            bring_down(fleet, name, force, timeout)
        except (StoreError, RecordError) as error:
            end_without_store(fleet, (name,) if force else (), error)
        else:
            shares = fleet.launch(name).shared_pod and fleet.status(name).has_live_pod
            say(f"{name}: ended." if shares else f"{name}: its pod is gone.")
        return name

    with ThreadPoolExecutor(READERS) as pool:
        endings = {name: pool.submit(end, name) for name in names}
    errors = {name: error for name, ending in endings.items() if (error := ending.exception())}
    errors |= dict.fromkeys(unreadable, RecordError("It cannot be read, and may still have a pod."))
    if not (names or errors):
        say(f"No run of {', '.join(runs) or fleet.project.name} in {fleet.store.name} has a pod.")
    if as_json:
        ended = fleet.launches([e.result() for n, e in endings.items() if n not in errors])
        print_json(
            fleet.statuses([m for i, launch in ended.items() for m in launch.members or [i]])
        )
    for name, error in errors.items():
        if len(runs) == len(names) == 1 or not isinstance(error, MayflyError):
            raise error
        say(f"Error: {name}: {error}")
    click.get_current_context().exit(int(bool(errors)))
