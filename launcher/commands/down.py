import socket
from concurrent.futures import ThreadPoolExecutor

import click

from agent.errors import MayflyError, RecordError, StoreError
from launcher.console import count, print_json, say, warn
from launcher.ending import bring_down, remove_pod
from launcher.fleet import READERS, RUN_ID, Fleet
from launcher.options import DURATION, current_project, json_option, project_options
from launcher.providers.base import POD_PREFIX


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--all", "everything", is_flag=True, help="Every run of this project that has a pod.")
@click.option("--force", is_flag=True, help="Delete at once; unsaved outputs are lost.")
@click.option(
    "--timeout", type=DURATION, default="2m", show_default=True, help="For the agent to respond."
)
@json_option
@project_options
def down(
    runs: tuple[str, ...], everything: bool, force: bool, timeout: float, as_json: bool
) -> None:
    """Stop RUN, save its outputs, delete its pod and confirm that it is gone."""
    if bool(runs) == everything:
        raise click.UsageError("Name the runs to end, or give --all.")
    fleet = Fleet(current_project())

    def end(name: str) -> str:
        try:
            name = fleet.resolve(name)
            bring_down(fleet, name, force, timeout)
        except (StoreError, RecordError) as error:
            if not (force and RUN_ID.fullmatch(name)):
                raise MayflyError(
                    f"{error} `launcher down --force RUN_ID` needs no store."
                ) from None
            warn(str(error))
            _remove_by_name(fleet, name)
        say(f"{name}: its pod is gone.")
        return name

    names = _with_pods(fleet) if everything else list(dict.fromkeys(runs))
    with ThreadPoolExecutor(READERS) as pool:
        endings = {name: pool.submit(end, name) for name in names}
    errors = {name: error for name, ending in endings.items() if (error := ending.exception())}
    if not names:
        say("No run has a pod.")
    if as_json:
        print_json(fleet.statuses([e.result() for n, e in endings.items() if n not in errors]))
    for name, error in errors.items():
        if len(names) == 1 or not isinstance(error, MayflyError):
            raise error
        say(f"Error: {name}: {error}")
    click.get_current_context().exit(int(bool(errors)))


def _with_pods(fleet: Fleet) -> list[str]:
    here = ("", socket.gethostname())
    runs = [
        run
        for run in fleet.statuses(fleet.run_ids())
        # A finished run on somebody else's machine cannot be seen, and costs nothing.
        if not run.is_over or (run.pod_state != "gone" and fleet.launch(run.run_id).site in here)
    ]
    name = fleet.project.config.name
    if others := [r for r in runs if name and r.project != name and not r.is_over]:
        warn(f"Leaving {count(len(others), 'run')} of other projects in this store.")
    return [run.run_id for run in runs if not name or run.project == name]


def _remove_by_name(fleet: Fleet, run_id: str) -> None:
    settings = fleet.project.settings().pod
    provider = fleet.provider(settings.provider or "runpod")
    if not any(pod.name == POD_PREFIX + run_id for pod in provider.pods()):
        raise MayflyError("No such pod was found. Name its provider in MAYFLY_PROVIDER.")
    remove_pod(provider, POD_PREFIX + run_id, None)
