"""Downloads, checks and unpacks the code and the inputs of a run."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from agent.core.records.pod_env import PodEnv
from agent.core.records.run import OwnInputs, RunInput, Spec
from agent.core.results.as_input import entries_of
from agent.core.store.base import Store
from agent.core.transfer.archives import unpack
from agent.core.transfer.manifest import Entry, read_entries
from agent.core.transfer.progress import Progress
from agent.core.transfer.pull import Pull


def gather(
    store: Store,
    files: Spec | OwnInputs,
    pod: PodEnv,
    project: Path,
    progress: Progress,
    run_inputs: Iterable[RunInput] = (),
) -> None:
    Pull(store, project, progress).run(list(entries_in(store, files, run_inputs).values()))
    progress.raise_if_failed()
    download_and_unpack(files, pod, project, progress)


def entries_in(
    store: Store, files: Spec | OwnInputs, run_inputs: Iterable[RunInput] = ()
) -> dict[str, Entry]:
    """By path, all that comes from the store."""
    entries = {entry.path: entry for key in files.manifests for entry in read_entries(store, key)}
    return entries | {e.path: e for each in run_inputs for e in entries_of(store, each)}


def download_and_unpack(
    files: Spec | OwnInputs, pod: PodEnv, project: Path, progress: Progress
) -> None:
    if files.downloads:
        from agent.inputs.downloads import download_all

        download_all(files.downloads, pod.variables, project, progress)
    for archive in files.archives:
        unpack(project / archive.path, project / archive.to, progress)
        (project / archive.path).unlink()
