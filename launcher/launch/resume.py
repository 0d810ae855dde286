"""Plans the runs that continue others."""

import dataclasses
import posixpath
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from agent.core.hidden_secrets import hide
from agent.core.records.model import PodState, Reason, Status
from agent.core.records.run import Launch, Spec
from agent.core.results.places import PATHS, PROJECT
from launcher.base.errors import ConfigError
from launcher.base.parallel import in_parallel
from launcher.image.record import last_build
from launcher.launch.command_checks import as_shell_text, warn_of_unused
from launcher.launch.continuation import (
    PinnedFiles,
    earlier_settings,
    latest_with_spec,
    with_image_of_pod,
    with_saves,
    with_stages_of,
)
from launcher.launch.launch_plan import LaunchFiles
from launcher.launch.payload import Payload
from launcher.launch.plan import PlannedRun
from launcher.launch.planning import plan_run
from launcher.launch.spawn import Spawn
from launcher.launch.stopped_pods import destroy_if_outbid, plan_for_stopped_pod
from launcher.launch.succession import as_successor, require_ended
from launcher.launch.sweeps import Variant
from launcher.project.project import Project
from launcher.project.schema import Config, Image, OutputSettings
from launcher.runs.fleet import Fleet
from launcher.runs.lineage import lineages
from launcher.runs.status import RunStatus


def plan_resume(
    fleet: Fleet,
    name: str,
    flags: Mapping[str, object],
    update: bool,
    unproven: bool,
    manifest: Path | None,
) -> Spawn:
    """The one launch that goes on with a run or a group."""
    first, *others = plan_resumes(fleet, [name], flags, update, unproven, manifest)
    if others:
        raise ConfigError(f"The runs of {name} take several launches. Use `plan_resumes`.")
    return first


def plan_resumes(
    fleet: Fleet,
    names: Sequence[str],
    flags: Mapping[str, object],
    update: bool,
    unproven: bool,
    manifest: Path | None,
) -> list[Spawn]:
    """Plan a new attempt at each run, and at each run of a group that ended without success.

    A run stays in its group and a launch is of one group, so there is a launch for each.
    """
    named = {run.run_id: run for name in names for run in _runs_to_resume(fleet, name)}
    attempts = lineages(fleet, list(named))
    runs = {attempts[run_id][-1]: run for run_id, run in named.items()}.values()  # each once
    batches = _by_launch(runs)
    if manifest and len(batches) > 1:
        raise ConfigError("--manifest describes one launch. Resume each group by itself.")

    def flags_of(batch: Sequence[RunStatus]) -> Mapping[str, object]:
        if len(batches) == 1 or not flags.get("budget"):
            return flags
        budget = fleet.project.settings(flags).group.budget or 0
        return {**flags, "budget": budget * len(batch) / len(runs)}

    return [
        _plan_launch(fleet, batch, attempts, flags_of(batch), update, unproven, manifest)
        for batch in batches
    ]


def _by_launch(runs: Iterable[RunStatus]) -> list[list[RunStatus]]:
    """A launch tells its runs apart by name, so two of one name cannot be in the same."""
    batches: dict[object, list[RunStatus]] = {}
    seen = Counter[object]()
    for run in runs:
        seen[key := (run.project, run.group, run.name)] += 1
        batches.setdefault((run.project, run.group, seen[key]), []).append(run)
    return list(batches.values())


def _plan_launch(
    fleet: Fleet,
    named: Sequence[RunStatus],
    attempts: Mapping[str, Sequence[str]],
    flags: Mapping[str, object],
    update: bool,
    unproven: bool,
    manifest: Path | None,
) -> Spawn:
    in_parallel(partial(require_ended, fleet), (attempts[run.run_id] for run in named))
    earlier = [latest_with_spec(fleet, attempts[run.run_id]) for run in named]
    launches = {spec.run_id: fleet.launch(spec.run_id) for spec in earlier}

    shares = [launch.settings.get("group", {}).get("budget") or 0 for launch in launches.values()]
    inherited = sum(shares) if all(shares) and not flags.get("max_cost") else None
    flags = {**flags, "budget": flags.get("budget") or inherited}
    runs, specs = [], {}
    for run, spec in zip(named, earlier, strict=True):
        specs[run.name] = spec
        if spec.run_id != run.run_id:
            fleet.reporter.say(f"Going on from {spec.run_id}, the latest attempt at {run.name}.")
        planned, scopes = _continuation(fleet, launches[spec.run_id], spec, flags, update, unproven)
        if (planned.settings.group.pods or len(named)) < len(named):
            _require_own_places(planned, scopes)
        runs.append(as_successor(fleet, planned, attempts[run.run_id]))
    files: LaunchFiles = PinnedFiles(specs, is_pipeline=any(x.after for x in launches.values()))
    if update:
        by_model = {run.model: run.settings for run in runs}
        runs = [dataclasses.replace(run, settings=by_model[run.model]) for run in runs]
        files = Payload(fleet.project, runs)
    spawn = Spawn(fleet, runs, files, manifest, named[0].group)
    latest = fleet.statuses([run.follows[-1] for run in runs])
    for pod_run_id in {run.pod_run_id for run in latest if run.pod_state == PodState.STOPPED}:
        if plan_for_stopped_pod(fleet, pod_run_id):
            spawn.before_creating.append(partial(destroy_if_outbid, fleet, pod_run_id))
    return spawn


def _runs_to_resume(fleet: Fleet, name: str) -> list[RunStatus]:
    selected = fleet.select([name])
    if not selected[0].role.is_listed:
        name = selected[0].group or name
        selected = fleet.select([name])
    earlier = [run for run in selected if run.status != Status.SUCCEEDED]
    if len(selected) > 1:  # a pruned run goes on only if it is named by itself
        earlier = [run for run in earlier if run.is_over and not run.ended_as_intended]
        if not earlier:
            pruned = ", was pruned" * any(run.reason == Reason.PRUNED for run in selected)
            raise ConfigError(
                f"Every run of {name} has succeeded{pruned} or still runs: nothing to resume."
            )
    if not earlier:
        raise ConfigError(f"{selected[0].run_id} has succeeded, so there is nothing to resume.")
    return earlier


def _continuation(
    fleet: Fleet,
    launch: Launch,
    spec: Spec,
    flags: Mapping[str, object],
    update: bool,
    unproven: bool,
) -> tuple[PlannedRun, list[str]]:
    """Returns the new run, and the scopes that have a save to restore."""
    launch = with_image_of_pod(fleet, launch)
    in_file = fleet.project.settings(model=launch.model)
    earlier = earlier_settings(launch, spec, flags.get("provider"), in_file.limits)
    earlier["group"] = earlier["group"] | {"budget": None}
    if update:  # the pod stays as it was; what runs on it comes from the project
        stock = {"image": earlier["image"]} if _has_no_image(fleet, launch.model) else {}
        earlier = {"pod": earlier["pod"], "group": earlier["group"], **stock}
    settings = fleet.project.settings(flags, launch.model, earlier)
    _warn_of_unused_edits(in_file, settings, fleet.project)
    command = settings.command or spec.command
    variant = Variant(launch.model, spec.params)
    run = plan_run(fleet.project, variant, settings, command, launch.position, fleet.clock)
    if update:
        warn_of_unused(run.command, run.params, fleet.reporter)
    run, scopes = with_saves(fleet, run, spec, unproven)
    return run if update else with_stages_of(run, launch, spec), scopes


def _warn_of_unused_edits(in_file: Config, used: Config, project: Project) -> None:
    """A user often edits these for a resume, and would expect the edit to apply."""
    secrets = project.secret_values(used.secrets)
    in_file_args, used_args = (hide(as_shell_text(c.resume_args), secrets) for c in (in_file, used))
    for name, edited, kept, unset in (
        ("`resume_args`", in_file_args, used_args, ""),
        ("[outputs]", in_file.outputs, used.outputs, OutputSettings()),
    ):
        if edited not in (kept, unset):
            project.reporter.warn(
                f"The run keeps the {name} that it had. --update would use the project's."
            )
    if in_file.pod.store_key not in (used.pod.store_key, "auto"):
        project.reporter.warn("The run keeps its store_key. MAYFLY_STORE_KEY would change that.")


def _require_own_places(run: PlannedRun, scopes: Sequence[str]) -> None:
    """Nothing is restored to a place that the runs of a pod share."""
    # An isolated run has its own parent folder, so a path such as ../out is its own too.
    paths = map(posixpath.normpath, run.settings.outputs.for_agent().paths)
    has_own_paths = run.settings.group.isolate and all(path.startswith("../") for path in paths)
    if PATHS in scopes and not has_own_paths:
        raise ConfigError(
            f"{run.name} has saves under [outputs] paths, which a shared pod cannot restore. "
            "Give as many --pods as runs."
        )
    if PROJECT in scopes and not run.settings.group.isolate:
        raise ConfigError(
            f"{run.name} has saves in its own copy of the project. To go on from them on a "
            "shared pod, give --isolate."
        )


def _has_no_image(fleet: Fleet, model: str) -> bool:
    """Whether the run's image can only have come from a flag."""
    return fleet.project.settings(model=model).image == Image() and not last_build(fleet.project)
