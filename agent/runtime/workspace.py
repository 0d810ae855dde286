"""One run's directories on the pod's disk."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from pathlib import Path

import msgspec

from agent.core.records import pod_env
from agent.core.records.pod_env import PodEnv
from agent.core.records.pod_layout import OWN_NAMES
from agent.core.records.run import Outcome
from agent.runtime.backlog import Backlog

BALLAST_BYTES = 4 * 1024 * 1024


class Workspace:
    def __init__(
        self,
        work_dir: Path,
        run_id: str,
        lineage: str = "",
        shared_project: Path | None = None,
        isolate: bool = False,
        is_guest: bool = False,
    ) -> None:
        self.root = work_dir / run_id
        # Checkpoints hold absolute paths, so a resumed run works where the first one did.
        self.job_root = work_dir / (lineage or run_id)
        # The shared pod's copy, where `setup` ran. A guest has that copy to itself.
        self.shared_project = None if is_guest else shared_project
        self.project = (
            self.job_root / "project" if isolate or not shared_project else shared_project
        )
        self.output = self.job_root / "output"
        self.checkpoints = self.job_root / "checkpoints"
        self.metrics = self.root / "metrics.jsonl"
        self.logs = self.root / "logs"
        self.transfers = self.root / "transfers"
        self.backlog = self.transfers / "backlog"  # a member's, for its pod's own agent
        self.baseline = self.root / "baseline"
        self.shell_report = self.root / "shell-report"
        self._setup_warnings = (shared_project or self.project).with_name("setup-warnings")
        self._unsaved = self.root / "unsaved"  # entrypoint-self-terminate.sh looks for it too
        self._outcome = self.root / "outcome.json"
        self._ballast = self.root / "ballast"
        self._claim = self.root / "owns-job-root"

    @property
    def _owns_job_root(self) -> bool:
        return self.job_root == self.root or self._claim.exists()

    def create(self) -> None:
        if not self._owns_job_root and self.job_root.exists():
            # An earlier run on this machine left it, perhaps with results that were never saved.
            self.job_root.rename(f"{self.job_root}-left-{time.time_ns()}")
        for directory in (self.root, self.project, self.output, self.checkpoints):
            directory.mkdir(parents=True, exist_ok=True)
        self._claim.touch()
        self._ballast.write_bytes(bytes(BALLAST_BYTES))

    def link_neighbours(self) -> None:
        """Link what `setup` made beside the shared copy, such as ../lib, beside this run's copy."""
        for made in self.shared_project.parent.iterdir() if self.shared_project else ():
            if made.name not in OWN_NAMES and not os.path.lexists(self.job_root / made.name):
                (self.job_root / made.name).symlink_to(made)

    def keep_setup_warnings(self, setup_warnings: list[str]) -> None:
        """Leave the warnings of a shared pod's `setup` where its members find them."""
        self._setup_warnings.write_bytes(msgspec.json.encode(setup_warnings))

    def setup_warnings(self) -> list[str]:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._setup_warnings.read_bytes(), type=list[str])
        return []

    def noted_backlog(self) -> Backlog | None:
        """What a member's agent last noted, or None if that cannot be read just now."""
        with contextlib.suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self.backlog.read_bytes(), type=Backlog)
        return None

    def note_backlog(self, backlog: Backlog) -> None:
        self.transfers.mkdir(exist_ok=True)
        self.backlog.write_bytes(msgspec.json.encode(backlog))

    def free_ballast(self) -> None:
        """Make room for the log and the outcome, in case the job has filled the disk."""
        self._ballast.unlink(missing_ok=True)

    @property
    def is_unsaved(self) -> bool:
        """Whether a job has started here whose results are not all in the store."""
        return self._unsaved.exists()

    def mark_unsaved(self) -> None:
        self._unsaved.touch()

    def mark_saved(self) -> None:
        self._unsaved.unlink(missing_ok=True)

    def remember_outcome(self, outcome: Outcome) -> None:
        with contextlib.suppress(OSError):  # a full disk must not keep results from the store
            self._outcome.write_bytes(msgspec.json.encode(outcome))

    def forget_outcome(self) -> None:
        self._outcome.unlink(missing_ok=True)

    def recall_outcome(self) -> Outcome | None:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._outcome.read_bytes(), type=Outcome)
        return None

    def remove(self) -> None:
        for root in {self.root, self.job_root if self._owns_job_root else self.root}:
            _open_up(root)
            shutil.rmtree(root, ignore_errors=True)


def workspace_of(env: PodEnv) -> Workspace:
    """The workspace of the run that this agent was started for."""
    shared = env.get(pod_env.SHARED_PROJECT)
    lineage, isolate = env.get(pod_env.LINEAGE), bool(env.get(pod_env.OWN_COPY))
    project, is_guest = Path(shared) if shared else None, bool(env.get(pod_env.IS_GUEST))
    return Workspace(env.work_dir, env.run_id, lineage, project, isolate, is_guest)


def _open_up(root: Path) -> None:
    """Make every folder removable: an input or the job may have made some read-only."""
    for folder, children, _ in os.walk(root):
        for child in (Path(folder, name) for name in children):
            with contextlib.suppress(OSError):
                if not child.is_symlink():
                    child.chmod(child.stat().st_mode | 0o700)
