"""Downloads, checks and unpacks the code and the inputs of a run."""

from __future__ import annotations

from pathlib import Path

from agent.core.records.pod_env import PodEnv
from agent.core.records.run import Spec
from agent.core.store.base import Store
from agent.core.transfer.archives import unpack
from agent.core.transfer.manifest import read_entries
from agent.core.transfer.progress import Progress
from agent.core.transfer.pull import Pull


def gather(store: Store, spec: Spec, pod: PodEnv, project: Path, progress: Progress) -> None:
    entries = {entry.path: entry for key in spec.manifests for entry in read_entries(store, key)}
    Pull(store, project, progress).run(list(entries.values()))
    progress.raise_if_failed()
    if spec.downloads:
        from agent.inputs.downloads import download_all

        download_all(spec.downloads, pod.variables, project, progress)
    for archive in spec.archives:
        unpack(project / archive.path, project / archive.to, progress)
        (project / archive.path).unlink()
