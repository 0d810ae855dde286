"""Plans the runs that continue others."""

import dataclasses
import posixpath
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from agent.core import layout
from agent.core.errors import MayflyError
from agent.core.hidden_secrets import hide
from agent.core.records.model import LaunchRole, PodState, Status
from agent.core.records.run import Launch, OutputRules, Resumes, Spec
from agent.core.results.inventory import Inventory
from agent.core.results.joining import read_joined
from agent.core.results.places import CHECKPOINTS, PATHS, PROJECT, SHARED
from launcher.base.errors import ConfigError
from launcher.base.reporter import Reporter
from launcher.base.text import local_time
from launcher.image.record import last_build
from launcher.launch.command_checks import as_shell_text
from launcher.launch.launch_plan import LaunchFiles
from launcher.launch.payload import Payload
from launcher.launch.plan import FilesOf, PlannedRun, RunFiles
from launcher.launch.planning import plan_run
from launcher.launch.spawn import Spawn
from launcher.launch.stopped_pods import destroy_if_outbid, plan_for_stopped_pod
from launcher.launch.succession import as_successor, require_ended
from launcher.launch.sweeps import Variant
from launcher.project.config_file import Table
from launcher.project.project import Project
from launcher.project.schema import SAVES_KEPT, Config, Image, LimitSettings, OutputSettings
from launcher.runs.fleet import Fleet
from launcher.runs.lineage import lineages
from launcher.runs.status import RunStatus
from launcher.runs.status_reader import READERS

# An older launcher stored these defaults as if the user had set them.
_STORED_DEFAULTS = {"keep_checkpoints": SAVES_KEPT, "start_timeout": 600}


class PinnedFiles:
    """The code and inputs that the earlier runs had, which are in the store already."""

    size_bytes = 0

    def __init__(self, specs: Mapping[str, Spec]) -> None:
        self._specs = specs  # by name

    def check(self, run: PlannedRun) -> None:
        if any(download.url_variable for download in self._specs[run.name].downloads):
            raise ConfigError("The run's signed URLs were never stored. Resume it with --update.")
        different = {tuple(spec.manifests) for spec in self._specs.values()}
        if len(different) > 1 and (run.settings.group.pods or len(self._specs)) < len(self._specs):
            raise ConfigError(
                "These runs had different code or inputs, so they cannot share a pod. Resume "
                "with --update, or with as many --pods as runs."
            )

    def complete(self, run: PlannedRun) -> PlannedRun:
        """The earlier run's settings already have what its files called for."""
        return run

    def describe(self) -> str:
        first, *others = self._specs.values()
        return f"the code and inputs {'that they had' if others else f'of {first.run_id}'}"

    def upload(self) -> FilesOf:
        files = {
            n: RunFiles(s.manifests, s.downloads, s.archives, s.left_out)
            for n, s in self._specs.items()
        }
        return lambda run: files[run.name]


def plan_resume(
    fleet: Fleet,
    name: str,
    flags: Mapping[str, object],
    update: bool,
    unproven: bool,
    manifest: Path | None,
) -> Spawn:
    """Plan a new attempt at one run, or at each run of a group that ended without success."""
    named = _runs_to_resume(fleet, name)
    attempts = lineages(fleet, [run.run_id for run in named])
    with ThreadPoolExecutor(READERS) as pool:
        list(pool.map(partial(require_ended, fleet), attempts.values()))
    earlier = [_latest_with_spec(fleet, run, attempts[run.run_id]) for run in named]
    launches = {spec.run_id: fleet.launch(spec.run_id) for spec in earlier}

    shares = [launch.settings.get("group", {}).get("budget") or 0 for launch in launches.values()]
    inherited = sum(shares) if all(shares) and not flags.get("max_cost") else None
    flags = {**flags, "budget": flags.get("budget") or inherited}
    runs, specs = [], {}
    for run, spec in zip(named, earlier, strict=True):
        specs[run.name] = spec
        planned, scopes = _continuation(fleet, launches[spec.run_id], spec, flags, update, unproven)
        if (planned.settings.group.pods or len(named)) < len(named):
            _require_own_places(planned, scopes)
        runs.append(as_successor(fleet, planned, attempts[run.run_id]))
    files: LaunchFiles = PinnedFiles(specs)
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
    if selected[0].role is LaunchRole.SHARED_POD:
        name = selected[0].group or name
        selected = fleet.select([name])
    earlier = [run for run in selected if run.status != Status.SUCCEEDED]
    if len(selected) > 1 and not (earlier := [run for run in earlier if run.is_over]):
        raise ConfigError(f"Every run of {name} has succeeded or still runs: nothing to resume.")
    if not earlier:
        raise ConfigError(f"{selected[0].run_id} has succeeded, so there is nothing to resume.")
    return earlier


def _latest_with_spec(fleet: Fleet, named: RunStatus, attempts: Sequence[str]) -> Spec:
    """The attempt to go on from. One that was never offered a pod has no spec."""
    for run_id in reversed(attempts):
        if spec := fleet.records(run_id).spec():
            if run_id != named.run_id:
                fleet.reporter.say(f"Going on from {run_id}, the latest attempt at {named.name}.")
            return spec
    raise MayflyError(f"{named.run_id} never got as far as a spec. Spawn it again.")


def _continuation(
    fleet: Fleet,
    launch: Launch,
    spec: Spec,
    flags: Mapping[str, object],
    update: bool,
    unproven: bool,
) -> tuple[PlannedRun, list[str]]:
    """Returns the new run, and the scopes that have a save to restore."""
    if launch.role is LaunchRole.MEMBER:  # only its pod's record has the image that really ran
        image = fleet.launch(launch.shared_pod).settings["image"]
        launch = replace(launch, settings=launch.settings | {"image": image})
    in_file = fleet.project.settings(model=launch.model)
    earlier = _earlier_settings(launch, spec, flags.get("provider"), in_file.limits)
    earlier["group"] = earlier["group"] | {"budget": None}
    if update:  # the pod stays as it was; what runs on it comes from the project
        stock = {"image": earlier["image"]} if _has_no_image(fleet, launch.model) else {}
        earlier = {"pod": earlier["pod"], "group": earlier["group"], **stock}
    settings = fleet.project.settings(flags, launch.model, earlier)
    _warn_of_unused_edits(in_file, settings, fleet.project)
    command = settings.command or spec.command
    variant = Variant(launch.model, spec.params)
    run = plan_run(fleet.project, variant, settings, command, launch.position, fleet.clock)
    resumes, scopes = _source_of_saves(fleet, run, spec, unproven)
    # An older agent's run may hold saves in {output}, and goes on under that agent as it did.
    is_new = resumes and fleet.store.stat(layout.inventory(resumes.run_id))
    run = dataclasses.replace(
        run,
        resumes=resumes,
        resumes_found_saves=bool(is_new and set(scopes) - {CHECKPOINTS}),
        interactive=spec.interactive,
    )
    return run, scopes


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


def _earlier_settings(
    launch: Launch, spec: Spec, provider: object, in_file: LimitSettings
) -> Table:
    """The tables of launcher.toml as they applied to the earlier run."""
    tables: Table = {"pod": {}, "image": {}, "env": {}, "group": {}} | launch.settings
    if provider and str(provider).lower() != launch.provider and launch.site:
        tables["image"] = tables["image"] | {"reference": None}  # it may exist only on this daemon
    job: Table = {"command": spec.command, "setup": spec.setup, "secrets": spec.secrets}
    if spec.resume_args:  # else the file's applies, as it may have been added for this resume
        job["resume_args"] = spec.resume_args
    if spec.outputs == OutputRules():  # likewise
        tables.pop("outputs", None)
    if launch.agent_format > 1:
        job["strict"] = spec.strict
    elif limits := tables.get("limits"):
        tables["limits"] = limits | {
            name: getattr(in_file, name)
            for name, default in _STORED_DEFAULTS.items()
            if limits.get(name) == default
        }
    return tables | job | {"env": spec.env | tables["env"]}


def _source_of_saves(
    fleet: Fleet, run: PlannedRun, spec: Spec, unproven: bool
) -> tuple[Resumes | None, list[str]]:
    """Returns the run to restore from, and the scopes that have a save to restore.

    That is the earlier run itself or, if it died before it had an inventory, the one it resumed.
    """
    for source in filter(None, (Resumes(spec.run_id, unproven), spec.resumes)):
        inventory = read_joined(fleet.records(source.run_id), source.unproven)
        if inventory and inventory.files:
            scopes = _announce(run, spec, inventory, source.unproven, fleet.reporter)
            has_notes = bool(inventory.restorable(CHECKPOINTS, None))
            return source if inventory.can_resume or has_notes else None, scopes
    _announce(run, spec, Inventory(), unproven, fleet.reporter)
    return None, []


def _announce(
    run: PlannedRun, spec: Spec, inventory: Inventory, unproven: bool, reporter: Reporter
) -> list[str]:
    """Tell the user what will be restored and what will not. Returns the scopes that will."""
    scopes = [scope for scope in inventory.generations if inventory.has_save(scope)]
    if inventory.unproven.keys() - {SHARED} and not unproven:
        reporter.warn(
            "The job's last save may be torn, so it is left out. --unproven would use it."
        )
    if (shared := inventory.newest(SHARED)) and shared.has_save:
        reporter.warn(
            "Saves in a copy that several runs shared are never restored. Next time, --isolate."
        )
    if run.provider == "local" and PATHS in scopes:
        scopes.remove(PATHS)
        reporter.warn(
            "Saves under [outputs] paths are not restored on this machine. `fetch` has them."
        )
    if not scopes:
        reporter.warn(
            f"{spec.run_id} has no whole checkpoint, so the job starts from the beginning."
        )
        return scopes
    saved_at = max(inventory.generations[scope][0].committed_at for scope in scopes)
    reporter.say(f"Resuming from checkpoints saved at {local_time(saved_at)}.")
    if not run.settings.resume_args and CHECKPOINTS not in scopes:
        reporter.say(
            "They are put back where the job wrote them. If it needs a flag, set `resume_args`."
        )
    return scopes
