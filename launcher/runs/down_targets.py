"""Which pods `down` is to end, also when the store cannot tell."""

from agent.core.errors import MayflyError
from agent.core.records.model import LaunchRole, PodState
from launcher.base.text import count
from launcher.providers.base import POD_PREFIX, Pod, Provider
from launcher.providers.pod_finder import is_visible_here
from launcher.providers.registry import LOCAL_PROVIDERS, providers_at
from launcher.runs.down import remove_pod, takes_pod_along
from launcher.runs.fleet import Fleet
from launcher.runs.keepers import keepers_of
from launcher.runs.status import RunStatus


def spelt_out(fleet: Fleet, names: tuple[str, ...]) -> list[str]:
    """Replace each group's name with the ids of the runs that end it. Other names stay."""
    spelt, has_group = list[str](), False
    for name in names:
        run_ids = fleet.group(name, this_project=True) if name else []
        spelt += _targets_in_group(fleet, run_ids) if run_ids else [name]
        has_group = has_group or bool(run_ids)
    if has_group:
        _warn_of_runs_of_no_known_group(fleet)
    return list(dict.fromkeys(spelt))


def _warn_of_runs_of_no_known_group(fleet: Fleet) -> None:
    run_ids = fleet.run_ids()
    for run_id in sorted({*run_ids} - fleet.launches(run_ids).keys()):
        fleet.reporter.warn(f"Leaving {run_id}: it cannot be read, and may be of this group.")


def with_pods(fleet: Fleet, every_project: bool) -> tuple[list[str], list[str]]:
    """The ids of the runs that may have a pod, and of those whose records cannot be read."""
    run_ids = fleet.run_ids()
    statuses = fleet.statuses(run_ids)
    runs = [run for run in statuses if fleet.covers(run) and _needs_ending(fleet, run)]
    pods = {run.run_id for run in runs}  # with `--mine`, a guest's host may not be among them
    guests = (run for run in statuses if run.is_guest and not run.is_over and fleet.covers(run))
    runs += [run for run in guests if run.shared_pod not in pods]
    ours = [run.run_id for run in runs if every_project or run.project == fleet.project.name]
    if others := len(runs) - len(ours):
        fleet.reporter.warn(
            f"Leaving {count(others, 'run')} of other projects; --every-project would end them."
        )
    return ours, sorted(set(run_ids) - {run.run_id for run in statuses})


def runs_of_others(fleet: Fleet, run_id: str, force: bool) -> list[RunStatus]:
    """Other people's runs that would be touched by ending this one, a shared pod's included."""
    related: list[str] = []
    for launch in fleet.launches([run_id]).values():
        related += [*launch.members, *launch.guests]
        if launch.is_guest and takes_pod_along(fleet, fleet.status(run_id), force):
            related.append(launch.shared_pod)
    launches = fleet.launches([run_id, *related])
    theirs = fleet.statuses([i for i, launch in launches.items() if fleet.is_anothers(launch)])
    touched = [run for run in theirs if not run.is_over or _needs_ending(fleet, run)]
    return [run for run in touched if not run.is_pod] or touched


def _targets_in_group(fleet: Fleet, run_ids: list[str]) -> list[str]:
    """A shared pod is ended whole, unless it also carries runs that are not among these."""
    launches = fleet.launches(run_ids)
    pods = fleet.launches(sorted({x.shared_pod or i for i, x in launches.items()}))
    whole = [i for i, pod in pods.items() if {*(pod.members or [i])} <= {*run_ids}]
    members = {i: x.shared_pod for i, x in launches.items() if x.role is LaunchRole.MEMBER}
    ended = {run.run_id for run in fleet.statuses(whole) if not _needs_ending(fleet, run)}
    kept = fleet.statuses([i for i, launch in launches.items() if launch.keeping])
    # A keeper is ended only with its whole group, and not with one model's sweep.
    groups = {run.group for run in kept if run.keeper and run.group}
    is_all = all({*fleet.all_names().group(g, this_project=True)} <= {*run_ids} for g in groups)
    return [
        *(run.run_id for run in kept if run.retry_is_due),
        *(k.run_id for k in keepers_of(fleet, kept if is_all else []) if _needs_ending(fleet, k)),
        *(run_id for run_id in whole if run_id not in ended),  # one that cannot be read is reported
        *(run_id for run_id, shared_pod in members.items() if shared_pod not in whole),
    ]


def _needs_ending(fleet: Fleet, run: RunStatus) -> bool:
    if run.retry_is_due:
        return True
    if run.role is LaunchRole.MEMBER:
        return False  # it ends with its pod's own run
    if not run.is_over:
        return True
    # A finished run on somebody else's machine cannot be seen, and costs nothing.
    return run.pod_state != PodState.GONE and is_visible_here(fleet.launch(run.run_id))


def end_without_store(fleet: Fleet, names: tuple[str, ...], problem: MayflyError) -> None:
    """Delete the pods with these ids or names. If one is not found, raise `problem` with a list.

    Without the store nothing says whose a pod is, so only one that is named outright is deleted.
    """
    pods: dict[Pod, Provider] = {}
    answered, unknown = False, ""
    for name in _providers_to_ask(fleet):
        try:
            pods |= dict.fromkeys(fleet.provider(name).pods(), fleet.provider(name))
            answered = True
        except MayflyError as error:
            unknown += f"\nThere may be more at {name}, which cannot be asked. {error}"
    if not answered:
        raise problem from None
    words = {pod: {pod.id, pod.name, pod.name.removeprefix(POD_PREFIX)} for pod in pods}
    if not names or not set(names) <= set().union(*words.values()):
        listed = "".join(f"\n  {pod.id}  {pod.name}" for pod in pods) or " none"
        raise MayflyError(
            f"{problem} `launcher down --force POD_ID` needs no store. The pods are:{listed}"
            + unknown
        ) from None
    fleet.reporter.warn(str(problem))
    for pod in (pod for pod in pods if words[pod].intersection(names)):
        remove_pod(pods[pod], pod.name, pod.id, fleet.clock)
        fleet.reporter.say(f"{pod.name}: the pod is gone.")


def _providers_to_ask(fleet: Fleet) -> list[str]:
    names = [name for cloud in fleet.pods.clouds_with_keys() for name in providers_at(cloud)]
    configured = fleet.project.settings().pod.provider
    if configured and configured in LOCAL_PROVIDERS:
        names.append(configured)
    return names
