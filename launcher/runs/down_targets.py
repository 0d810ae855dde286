"""Which pods `down` is to end, also when the store cannot tell."""

from agent.core.errors import MayflyError
from agent.core.records.model import PodState
from launcher.base.console import say, warn
from launcher.base.text import count
from launcher.providers.base import POD_PREFIX, Pod, Provider
from launcher.providers.pod_finder import is_visible_here
from launcher.providers.registry import CLUSTERS, clouds_with_keys
from launcher.runs.down import remove_pod
from launcher.runs.fleet import Fleet
from launcher.runs.status import RunStatus


def spelt_out(fleet: Fleet, names: tuple[str, ...]) -> list[str]:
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
            or (run.pod_state != PodState.GONE and is_visible_here(fleet.launch(run.run_id)))
        )
    }
    return runs, sorted(set(run_ids) - {run.run_id for run in statuses})


def with_pods(fleet: Fleet, every_project: bool) -> tuple[list[str], list[str]]:
    """The runs to end, and those of which nothing can be said."""
    runs, unreadable = _that_need_ending(fleet, fleet.run_ids())
    ours = [i for i, run in runs.items() if every_project or run.project == fleet.project.name]
    if others := len(runs) - len(ours):
        warn(f"Leaving {count(others, 'run')} of other projects; --every-project would end them.")
    return ours, unreadable


def end_without_store(fleet: Fleet, names: tuple[str, ...], problem: MayflyError) -> None:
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
