"""Builds the engine for one run on a pod, from the run's spec and the pod's folders."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psutil

from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.masking import Masker
from agent.core.placeholders import as_line, fill_in
from agent.core.records import pod_env
from agent.core.records.pod_env import PodEnv
from agent.core.records.pod_layout import OWN_NAMES
from agent.core.records.run import RunRecords, Spec
from agent.core.results import places
from agent.core.results.places import Place
from agent.core.store.directory import DirectoryStore
from agent.core.transfer.journal import Journal
from agent.core.transfer.key_names import UNSERVED_ON_A_VOLUME
from agent.core.transfer.scan import is_within
from agent.runtime.workspace import Workspace
from agent.sync.activity import OpenFiles
from agent.sync.elsewhere import UnsavedModelSearch
from agent.sync.engine import Engine, Options
from agent.sync.finder import Finder
from agent.sync.lanes import Lanes
from agent.sync.ledger import Ledger
from agent.sync.notices import Warn
from agent.sync.retention import Pruning
from agent.sync.uploads import Uploader
from agent.sync.walking import Rules

_DISTRIBUTED = re.compile(r"torchrun|torch\.distributed|deepspeed|accelerate launch|mpirun")


@dataclass
class Assembly:
    records: RunRecords
    spec: Spec
    pod: PodEnv
    workspace: Workspace
    env: Mapping[str, str]  # the job's environment
    warn: Warn
    clock: Clock = SYSTEM_CLOCK

    def engine(self, open_files: OpenFiles) -> Engine:
        """Builds the engine. This reads the run's inventory from the store."""
        spec, workspace, records = self.spec, self.workspace, self.records
        ranks = spec.processes * spec.nodes
        is_distributed = ranks > 1 or bool(_DISTRIBUTED.search(as_line(spec.command)))
        most, baseline = spec.outputs.max_bytes, workspace.baseline
        secrets = Masker(map(self.pod.get, spec.secrets))
        journal = Journal(workspace.transfers / "journal")
        return Engine(
            Finder(self._places, self._rules(), most, baseline, self.clock, is_distributed),
            Ledger(records, spec.model, self.clock, spec.nodes > 1, self._avoided_in_keys),
            Uploader(records.store, journal, workspace.transfers / "copies", secrets.shows_in),
            Lanes(),
            self.clock,
            open_files,
            self.warn,
            Options(
                Pruning(spec.limits.keep_checkpoints, spec.limits.prune_past_bytes),
                self.pod.node,
                writer=records.run_id if spec.nodes > 1 else "",
            ),
        )

    def elsewhere(self) -> UnsavedModelSearch:
        """Call it just before the command starts: only later files count as the job's."""
        workspace, pod = self.workspace, self.pod
        project, work_dir = _real(workspace.project), _real(pod.work_dir)
        covered = [*(_real(place.root) for place in self._places), *self._off_limits]
        covered.remove(work_dir)
        covered += [_real(workspace.root / name) for name in OWN_NAMES]
        elsewhere = UnsavedModelSearch(Path(project), self.env, covered, self.warn, self.clock)
        line = fill_in(as_line(self.spec.command), self.env, self.spec.params)
        elsewhere.add_command("\n".join([line, *self.spec.env.values()]))
        elsewhere.add([_real(workspace.job_root)])
        if pod.provider != "local" and not pod.is_member:
            elsewhere.add([_real(self._home)])
            # If only the entrypoint and an init are above the agent, the container is ours alone,
            # and every new file in these folders is the job's.
            if len(psutil.Process().parents()) <= 2:
                elsewhere.add(["/tmp", "/workspace"])
        return elsewhere

    @property
    def own_paths(self) -> list[Path]:
        """Those of [outputs] paths in which whatever is new can only be this run's."""

        def is_own(root: Path) -> bool:
            disks = (os.stat(folder).st_dev for folder in ("/", self.workspace.project))
            existing = next(folder for folder in (root, *root.parents) if folder.exists())
            holds_others = any(is_within(folder, str(root)) for folder in self._off_limits)
            return existing.stat().st_dev in disks and not holds_others  # a volume may be shared

        restored = (place for place in self._places if place.restores)
        return [p.root for p in restored if p.scope == places.PATHS and is_own(p.root)]

    @cached_property
    def _places(self) -> list[Place]:
        workspace = self.workspace
        found = [
            Place(places.OUTPUT, workspace.output),
            Place(places.CHECKPOINTS, workspace.checkpoints),
        ]
        if self.spec.members:  # this is a shared pod, whose runs save the project themselves
            return found
        if workspace.project != workspace.shared_project:
            found.append(Place(places.PROJECT, workspace.project))
        if workspace.shared_project:
            found.append(Place(places.SHARED, workspace.shared_project, restores=False))
        return found + list(filter(None, map(self._configured_place, self.spec.outputs.paths)))

    def _configured_place(self, configured: str) -> Place | None:
        """Returns the place for one of [outputs] paths, or warns that it cannot be one."""
        path, pod = fill_in(configured, self.env, self.spec.params), self.pod
        root = _real(self.workspace.project / re.sub("^~", lambda _: self._home, path))
        above = _real(self.workspace.project.parent)
        name_beside = root[len(above) + 1 :].partition("/")[0]
        is_beside = is_within(root, above) and name_beside not in ("", *OWN_NAMES)
        if not is_beside and any(is_within(root, folder) for folder in self._off_limits):
            why = "it belongs to the store or to the agent"
            self.warn(path, f"{path} is in [outputs] paths but is not saved, since {why}.")
            return None
        is_shared = self.workspace.shared_project and not (is_beside and self.spec.isolate)
        scope = places.SHARED if is_shared else places.PATHS
        # On the user's own machine the folder is theirs, and a restore could undo their changes.
        restores = not is_shared and pod.provider != "local"
        return Place(f"{scope}/{places.label_of(path)}", Path(root), restores)

    @property
    def _avoided_in_keys(self) -> str:
        """An older launcher names none, and then only the mount shows that this is a volume."""
        named = bytes.fromhex(self.pod.store.avoided_hex).decode()
        return named or (UNSERVED_ON_A_VOLUME if self.pod.get(pod_env.MOUNT) else "")

    @property
    def _home(self) -> str:
        return self.env.get("HOME") or os.path.expanduser("~")

    @cached_property
    def _off_limits(self) -> list[str]:
        """The folders that never hold results: the store's, the agent's and the kernel's."""
        pod, store = self.pod, self.records.store
        folders: list[str | Path] = [
            pod.work_dir,
            pod.get(pod_env.MOUNT),
            "/proc",
            "/sys",
            "/opt/mayfly",
        ]
        folders += [store.root] if isinstance(store, DirectoryStore) else []
        folders += [Path.cwd().parent] if pod.get("MAYFLY_BOOTSTRAP") else []
        return [_real(folder) for folder in folders if folder]

    def _rules(self) -> Rules:
        workspace = self.workspace
        rules = Rules(
            forbidden=self._off_limits,
            own_roots=[_real(workspace.job_root), _real(workspace.project)],
            shared_copy=_real(workspace.shared_project) if workspace.shared_project else "",
        )
        if self.spec.outputs.exclude:
            from pathspec import GitIgnoreSpec  # slow to import

            rules.is_excluded = GitIgnoreSpec.from_lines(self.spec.outputs.exclude).match_file
        return rules


def _real(path: str | Path) -> str:
    return os.path.realpath(path)
