from concurrent.futures import ThreadPoolExecutor

import click

from agent.errors import MayflyError, RecordError, StoreError
from launcher.console import count, print_json, say, warn
from launcher.ending import bring_down, remove_pod
from launcher.errors import ConfigError
from launcher.fleet import READERS, Fleet
from launcher.options import DURATION, current_project, json_option, project_options
from launcher.pod_finder import is_visible_here
from launcher.providers import CLUSTERS, clouds_with_keys
from launcher.providers.base import POD_PREFIX, Pod, Provider
from launcher.run_status import RunStatus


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
            (_spelt_out(fleet, runs), []) if runs else _with_pods(fleet, every_project)
        )
    except (StoreError, ConfigError) as problem:
        _without_store(fleet, runs if force else (), problem)
        if as_json:
            print_json([])
        return

    def end(name: str) -> str:
        try:
            name = fleet.resolve(name, this_project=True)
            bring_down(fleet, name, force, timeout)
        except (StoreError, RecordError) as error:
            _without_store(fleet, (name,) if force else (), error)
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


def _spelt_out(fleet: Fleet, names: tuple[str, ...]) -> list[str]:
    """A group stands for its pods, and for single runs on pods that it shares with others."""
    spelt: list[str] = []
    for name in names:
        if name and (ids := fleet.group(name, this_project=True)):
            launches = fleet.launches(ids)
            pods = fleet.launches(sorted({x.shared_pod or i for i, x in launches.items()}))
            whole = [i for i, pod in pods.items() if {*pod.members} <= {*ids}]
            spelt += _that_need_ending(fleet, whole)[0]
            spelt += [i for i, x in launches.items() if x.shared_pod and x.shared_pod not in whole]
        else:
            spelt.append(name)
    return list(dict.fromkeys(spelt))


def _that_need_ending(fleet: Fleet, run_ids: list[str]) -> tuple[dict[str, RunStatus], list[str]]:
    statuses = fleet.statuses(run_ids)
    runs = {
        run.run_id: run
        for run in statuses
        if not run.shared_pod  # its pod's own run ends it
        # A finished run on somebody else's machine cannot be seen, and costs nothing.
        and (
            not run.is_over
            or (run.pod_state != "gone" and is_visible_here(fleet.launch(run.run_id)))
        )
    }
    return runs, sorted(set(run_ids) - {run.run_id for run in statuses})


def _with_pods(fleet: Fleet, every_project: bool) -> tuple[list[str], list[str]]:
    """The runs to end, and those of which nothing can be said."""
    runs, unreadable = _that_need_ending(fleet, fleet.run_ids())
    ours = [i for i, run in runs.items() if every_project or run.project == fleet.project.name]
    if others := len(runs) - len(ours):
        warn(f"Leaving {count(others, 'run')} of other projects; --every-project would end them.")
    return ours, unreadable


def _without_store(fleet: Fleet, names: tuple[str, ...], problem: MayflyError) -> None:
    """Whose pods these are cannot be known, so only those that are named outright go."""
    pods: dict[Pod, Provider] = {}
    clouds, answered, unknown = clouds_with_keys(fleet.project), False, ""
    local = {fleet.project.settings().pod.provider} & {"docker", "local"}
    for name in [*clouds, *[CLUSTERS] * ("runpod" in clouds), *filter(None, local)]:
        try:
            pods |= dict.fromkeys(fleet.provider(name).pods(), fleet.provider(name))
            answered = True
        except MayflyError as error:
            unknown += f"\nThere may be more at {name}, which cannot be asked. {error}"
    if not answered:
        raise problem from None
    by_name = {
        n: pod for pod in pods for n in (pod.id, pod.name, pod.name.removeprefix(POD_PREFIX))
    }
    if not names or not set(names) <= by_name.keys():
        listed = "".join(f"\n  {pod.id}  {pod.name}" for pod in pods) or " none"
        raise MayflyError(
            f"{problem} `launcher down --force POD_ID` needs no store. The pods are:{listed}"
            + unknown
        ) from None
    warn(str(problem))
    for pod in {by_name[name] for name in names}:
        remove_pod(pods[pod], pod.name, pod.id)
        say(f"{pod.name}: the pod is gone.")
