"""Plans a run that does an earlier one's job afresh, from the code and inputs that it had."""

import dataclasses
import posixpath
from collections.abc import Mapping
from pathlib import Path

from agent.core.errors import MissingObjectError
from agent.core.records.run import Launch, Spec
from agent.core.transfer.manifest import Entry, read_entries
from launcher.base.errors import ConfigError, did_you_mean
from launcher.files.signed_urls import signed_urls_for
from launcher.files.still_there import lost_downloads, lost_files
from launcher.launch import cpu_pods
from launcher.launch.command_checks import warn_of_unused
from launcher.launch.continuation import (
    PinnedFiles,
    earlier_settings,
    latest_with_spec,
    with_image_of_pod,
)
from launcher.launch.guests import GuestSpawn
from launcher.launch.hosts import Host
from launcher.launch.parameters import text_of
from launcher.launch.plan import FilesOf, PlannedRun
from launcher.launch.planning import plan_run
from launcher.launch.spawn import Spawn
from launcher.launch.sweeps import Variant
from launcher.project.schema import Config
from launcher.runs.fleet import Fleet

MAX_NAMED = 3


def plan_rerun(
    fleet: Fleet,
    name: str,
    params: Mapping[str, object],
    flags: Mapping[str, object],
    group: str | None,
    manifest: Path | None,
    host: Host | None = None,
) -> Spawn:
    """The new run restores no save, and is no attempt at the earlier one, which may still run."""
    if flags.get("data"):
        raise ConfigError("A rerun has the inputs that the run had. For others, use `spawn`.")
    cpu_pods.check_flags(flags)
    launch, spec = _earlier(fleet, fleet.resolve(name))
    changed = _changed_parameters(spec, params)
    settings = _settings(fleet, launch, spec, flags)
    variant = Variant(spec.model, spec.params | changed)
    run = plan_run(fleet.project, variant, settings, spec.command, 0, fleet.clock)
    if changed:
        warn_of_unused(run.command, run.params, fleet.reporter)
    run = dataclasses.replace(
        run,
        env=run.env | signed_urls_for(fleet.project, spec),
        # The results of any other stage are among its manifests.
        after=tuple(each.run_id for each in spec.run_inputs),
        run_inputs=tuple(spec.run_inputs),
    )
    files = _StoredFiles(fleet, run.name, spec)
    if host:
        return GuestSpawn(fleet, [host.as_guest(run)], files, host, group)
    spawn = Spawn(fleet, [run], files, manifest, group)
    _warn_if_tag_has_moved(spawn, launch)
    return spawn


class _StoredFiles(PinnedFiles):
    """Nothing has held on to them since the run ended, so they are looked for."""

    def __init__(self, fleet: Fleet, name: str, spec: Spec) -> None:
        super().__init__({name: spec})
        self._store, self._spec = fleet.store, spec

    def check(self, run: PlannedRun) -> None:
        spec, entries = self._spec, self._entries()
        self._refuse(lost_files(self._store, entries) + lost_downloads(spec.downloads, run.env))
        paths = {entry.path for entry in entries} | {item.path for item in spec.downloads}
        config, earlier = run.params.get("config", ""), spec.params.get("config")
        if earlier in paths and posixpath.normpath(config) not in paths:
            raise ConfigError(
                f"{config} is not among the files of {spec.run_id}. `launcher fetch --list --code "
                f"{spec.run_id}` shows them, and `spawn` sends the project as it is now."
            )

    def upload(self) -> FilesOf:
        """`rm` may have come since the plan was made. From here on, the launch holds it off."""
        self._refuse(lost_files(self._store, self._entries()))
        return super().upload()

    def _entries(self) -> list[Entry]:
        entries, lost = [], []
        for number, key in enumerate(self._spec.manifests):
            try:
                entries += read_entries(self._store, key)
            except MissingObjectError:
                lost.append(f"the list of its {'inputs' if number else 'code'} is gone")
        self._refuse(lost)
        return entries

    def _refuse(self, lost: list[str]) -> None:
        if lost:
            more = f"; and {len(lost) - MAX_NAMED:,} more" if lost[MAX_NAMED:] else ""
            raise ConfigError(
                f"{self._spec.run_id} cannot run again as it was: {'; '.join(lost[:MAX_NAMED])}"
                f"{more}. `launcher spawn` runs the project as it is now."
            )


def _earlier(fleet: Fleet, run_id: str) -> tuple[Launch, Spec]:
    launch = fleet.launch(run_id)
    if not launch.role.is_listed:
        raise ConfigError(
            f"{run_id} has no job of its own. Name one run of `launcher status {launch.group}`."
        )
    spec = latest_with_spec(fleet, [*launch.follows, run_id])
    if spec.interactive:
        raise ConfigError(f"{run_id} had no command. `launcher up` rents another such pod.")
    return with_image_of_pod(fleet, fleet.launch(spec.run_id)), spec


def _changed_parameters(spec: Spec, given: Mapping[str, object]) -> dict[str, str]:
    for name in given:
        if name not in spec.params:
            known = (
                f"It has {', '.join(spec.params)}."
                if spec.params
                else ("It has none: a run gets them from --grid, --search, --points or --configs.")
            )
            hint = did_you_mean(name, [*spec.params])
            raise ConfigError(f"{spec.run_id} has no parameter {name!r}.{hint} {known}")
    changed = {name: text_of(name, value) for name, value in given.items()}
    if empty := [name for name, text in changed.items() if not text]:
        raise ConfigError(f"There is no value for {empty[0]}. Write {empty[0]}=VALUE.")
    return changed


def _settings(fleet: Fleet, launch: Launch, spec: Spec, flags: Mapping[str, object]) -> Config:
    in_file = fleet.project.settings(model=launch.model)
    earlier = earlier_settings(launch, spec, flags.get("provider"), in_file.limits)
    # A resume takes these from the file if the run had none. Here the job must stay the same.
    earlier |= {"resume_args": spec.resume_args or None, "strict": spec.strict}
    earlier |= {"inputs": {}, "after": []}
    budget = None if flags.get("max_cost") else earlier["group"].get("budget")  # its own share
    earlier["group"] = earlier["group"] | {"pods": None, "budget": budget}
    return fleet.project.settings(flags, launch.model, earlier)


def _warn_if_tag_has_moved(spawn: Spawn, earlier: Launch) -> None:
    tag, _, digest = earlier.image.partition("@")
    for request in (each for requests in spawn.requests.values() for each in requests[:1]):
        if digest and request.image.startswith(f"{tag}@") and request.image != earlier.image:
            name = tag.rpartition(":")[0] if ":" in posixpath.basename(tag) else tag
            spawn.fleet.reporter.warn(
                f"{tag} is no longer the image that the run had. For that one, give --image "
                f"{name}@{digest}."
            )
