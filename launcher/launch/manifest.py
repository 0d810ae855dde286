"""The file that `--manifest` asks for: the pods of a launch, for other tools to read."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from launcher.base.errors import ConfigError
from launcher.launch.create import Creation


class PodManifest:
    def __init__(self, file: Path) -> None:
        """Refuses a place that cannot be written, before anything is rented."""
        if not os.access(file if file.exists() else file.parent, os.W_OK):
            raise ConfigError(f"The manifest cannot be written to {file}. Check its folder.")
        self._file = file

    def write(self, creations: Iterable[Creation]) -> None:
        pods = [
            {
                "pod_id": creation.pod.id,
                "pod_name": creation.pod.name,
                "host": creation.pod.host,
                "port": creation.pod.port,
                "model": run.model,
                "run_name": run.run_id,
                "started_at": creation.launch.created_at.isoformat(),
            }
            for creation in creations
            for run in creation.run.runs
            if creation.pod
        ]
        self._file.write_text(json.dumps(pods, indent=2) + "\n")
