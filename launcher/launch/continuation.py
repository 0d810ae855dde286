"""What a new attempt takes over from an earlier one: its files, its settings and its saves."""

import dataclasses
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from agent.core import layout
from agent.core.errors import MayflyError
from agent.core.records.run import Launch, OutputRules, Resumes, Spec
from agent.core.results.inventory import Inventory
from agent.core.results.joining import read_joined
from agent.core.results.places import CHECKPOINTS, PATHS, SHARED
from launcher.base.errors import ConfigError
from launcher.base.reporter import Reporter
from launcher.base.text import local_time
from launcher.launch.plan import FilesOf, PlannedRun, RunFiles
from launcher.project.config_file import Table
from launcher.project.schema import SAVES_KEPT, LimitSettings
from launcher.runs.fleet import Fleet

# An older launcher stored these defaults as if the user had set them.
_STORED_DEFAULTS = {"keep_checkpoints": SAVES_KEPT, "start_timeout": 600}


class NoSpecError(MayflyError):
    """No attempt at the run says what it is to do."""


class PinnedFiles:
    """The code and inputs that the earlier runs had, which are in the store already."""

    size_bytes = 0

    def __init__(self, specs: Mapping[str, Spec], is_pipeline: bool = False) -> None:
        self._specs, self._is_pipeline = specs, is_pipeline  # the specs are by name

    def check(self, run: PlannedRun) -> None:
        urls = {download.url_variable for download in self._specs[run.name].downloads} - {""}
        if urls - run.env.keys():
            raise ConfigError("The run's signed URLs were never stored. Resume it with --update.")
        # The stages of a pipeline pull their own inputs, and a keeper keeps a pod's runs together.
        shared = slice(1 if self._is_pipeline else None)
        different = {tuple(spec.manifests[shared]) for spec in self._specs.values()}
        are_apart = run.queued or (run.settings.group.pods or len(self._specs)) >= len(self._specs)
        if len(different) > 1 and not are_apart:
            raise ConfigError(
                "These runs had different code or inputs, so they cannot share a pod. Resume "
                "with --update, or with as many --pods as runs."
            )

    def complete(self, run: PlannedRun) -> PlannedRun:
        """The earlier run's settings already have what its files called for."""
        return dataclasses.replace(run, git=self._specs[run.name].git)

    def describe(self) -> str:
        first, *others = self._specs.values()
        return f"the code and inputs {'that they had' if others else f'of {first.run_id}'}"

    def upload(self) -> FilesOf:
        files = {
            n: RunFiles(s.manifests, s.downloads, s.archives, s.left_out)
            for n, s in self._specs.items()
        }
        return lambda run: files[run.name]


def latest_with_spec(fleet: Fleet, attempts: Sequence[str]) -> Spec:
    """The attempt to go on from. One that was never offered a pod has no spec."""
    for run_id in reversed(attempts):
        if spec := fleet.records(run_id).spec():
            return spec
    raise NoSpecError(f"{attempts[-1]} never got as far as a spec. Spawn it again.")


def with_image_of_pod(fleet: Fleet, launch: Launch) -> Launch:
    """Of a run on a shared pod, only the pod's record has the image that really ran."""
    if not launch.shared_pod:
        return launch
    pod = fleet.launch(launch.shared_pod)
    settings = launch.settings | {"image": pod.settings["image"]}
    return replace(launch, settings=settings, image=pod.image)


def earlier_settings(launch: Launch, spec: Spec, provider: object, in_file: LimitSettings) -> Table:
    """The tables of launcher.toml as they applied to the earlier run."""
    tables: Table = {"pod": {}, "image": {}, "env": {}, "group": {}} | launch.settings
    if provider and str(provider).lower() != launch.provider and launch.site:
        tables["image"] = tables["image"] | {"reference": None}  # it may exist only on this daemon
    job: Table = {"command": spec.command, "setup": spec.setup, "secrets": spec.secrets}
    job["requirements"] = spec.requirements or None  # the run's own code may lack today's file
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


def with_stages_of(run: PlannedRun, launch: Launch, spec: Spec) -> PlannedRun:
    """The run comes after the same runs as its earlier attempt, whatever the config now says."""
    return dataclasses.replace(run, after=tuple(launch.after), run_inputs=tuple(spec.run_inputs))


def with_saves(
    fleet: Fleet, run: PlannedRun, spec: Spec, unproven: bool
) -> tuple[PlannedRun, list[str]]:
    """Returns the run that restores what that attempt saved, and the scopes that have a save."""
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
