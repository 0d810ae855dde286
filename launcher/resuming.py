"""Plans the run that continues another."""

import dataclasses
from collections.abc import Mapping

from agent import pod_env
from agent.errors import MayflyError
from agent.records import Launch, Resumes, Spec
from agent.sync.generations import read_checkpoints
from launcher.config_file import Table
from launcher.console import say, warn
from launcher.errors import ConfigError
from launcher.fleet import Fleet
from launcher.payload import Payload
from launcher.planning import PlannedRun, RunFiles, plan_run
from launcher.run_status import may_hold_only_copy
from launcher.spawning import Files


class PinnedFiles:
    """The very code and inputs that the earlier run had."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec

    def check(self, run: PlannedRun) -> None:
        if any(download.url_variable for download in self._spec.downloads):
            raise ConfigError("The run's signed URLs were never stored. Resume it with --update.")

    def describe(self) -> str:
        return f"the code and inputs of {self._spec.run_id}"

    def upload(self) -> dict[str, RunFiles]:
        spec = self._spec
        return {spec.model: RunFiles(spec.manifests, spec.downloads, spec.archives)}


def plan_resume(
    fleet: Fleet, run_id: str, flags: Mapping[str, object], update: bool, unproven: bool
) -> tuple[PlannedRun, Files]:
    project, launch, spec = fleet.project, fleet.launch(run_id), fleet.records(run_id).spec()
    if spec is None:
        raise MayflyError(f"{run_id} never got as far as a spec. Spawn it again.")
    lineage = launch.lineage or run_id
    _require_resumable(fleet, run_id, launch, lineage)

    earlier = _earlier_settings(launch, spec, flags.get("provider"))
    if update:  # the pod stays as it was; what runs on it comes from the project
        earlier = {"pod": earlier["pod"]}
    settings = project.settings(flags, launch.model, earlier)
    run = plan_run(project, launch.model, settings, settings.command or spec.command)
    run.env[pod_env.LINEAGE] = lineage
    run = dataclasses.replace(run, resumes=_source_of_checkpoints(fleet, spec, unproven))
    return run, Payload(project, {run.model: settings}) if update else PinnedFiles(spec)


def _require_resumable(fleet: Fleet, run_id: str, launch: Launch, lineage: str) -> None:
    later = [other for other in fleet.run_ids() if other >= lineage[: len("YYYYMMDD-HHMMSS")]]
    for run in fleet.statuses(later):
        if run.run_id == run_id and run.status == "succeeded":
            raise ConfigError(f"{run_id} has succeeded, so there is nothing to resume.")
        if not run.is_over or run.is_held:
            if lineage in (run.run_id, fleet.launch(run.run_id).lineage):
                raise ConfigError(
                    f"{run.run_id} still has its pod. End it first: `launcher down {run.run_id}`."
                )
        elif run.run_id == run_id and run.pod_state == "stopped":
            newer = " Its disk may hold newer results." * may_hold_only_copy(run, launch)
            warn(f"The stopped pod {run.pod_id} is left as it is; see `launcher reap`.{newer}")


def _earlier_settings(launch: Launch, spec: Spec, provider: object) -> Table:
    tables: Table = {"pod": {}, "image": {}, "env": {}} | launch.settings
    if provider and str(provider).lower() != launch.provider:
        tables["image"] = tables["image"] | {"reference": None}  # it may exist only on this daemon
    job = {"command": spec.command, "setup": spec.setup, "secrets": spec.secrets}
    return tables | job | {"env": spec.env | tables["env"]}


def _source_of_checkpoints(fleet: Fleet, spec: Spec, unproven: bool) -> Resumes | None:
    """The run itself; or, if it died before it had taken them over, the run that it resumed."""
    for source in (Resumes(spec.run_id, unproven), spec.resumes):
        if source is None:
            break
        checkpoints = read_checkpoints(fleet.records(source.run_id))
        if checkpoints.unproven and not source.unproven:
            warn("The job's last save may be torn, so it is left out. --unproven would use it.")
        if usable := checkpoints.usable(source.unproven):
            if not usable[0].can_resume:
                warn("Only logs and settings were saved, so the job starts from the beginning.")
            say(f"Resuming from checkpoints saved at {usable[0].committed_at.astimezone():%c}.")
            return source
    warn(f"{spec.run_id} has no whole checkpoint, so the job starts from the beginning.")
    return None
