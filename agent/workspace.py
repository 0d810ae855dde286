"""One run's directories on the pod's disk."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path

import msgspec

from agent.records import Outcome

BIN = ".mayfly/bin"  # inside the project directory


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.project = root / "project"
        self.output = root / "output"
        self.checkpoints = root / "checkpoints"
        self.logs = root / "logs"
        self.transfers = root / "transfers"
        self._unsaved = root / "unsaved"  # entrypoint-self-terminate.sh looks for it too
        self._outcome = root / "outcome.json"

    def create(self) -> None:
        for directory in (self.project, self.output, self.checkpoints):
            directory.mkdir(parents=True, exist_ok=True)

    @property
    def is_unsaved(self) -> bool:
        """Whether a job has started here whose results are not all in the store."""
        return self._unsaved.exists()

    def mark_unsaved(self) -> None:
        self._unsaved.touch()

    def mark_saved(self) -> None:
        self._unsaved.unlink(missing_ok=True)

    def remember(self, outcome: Outcome) -> None:
        with contextlib.suppress(OSError):  # a full disk must not keep results from the store
            self._outcome.write_bytes(msgspec.json.encode(outcome))

    def recall(self) -> Outcome | None:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._outcome.read_bytes(), type=Outcome)
        return None

    def remove(self) -> None:
        for folder, _, _ in os.walk(self.root):
            with contextlib.suppress(OSError):
                os.chmod(folder, 0o700)  # inputs keep their modes, read-only ones too
        shutil.rmtree(self.root, ignore_errors=True)
