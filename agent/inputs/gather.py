"""Downloads, checks and unpacks the code and the inputs of a run."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from pathlib import Path

from agent.core.records.pod_env import PodEnv
from agent.core.records.run import OwnInputs, RunInput, Spec
from agent.core.results.as_input import entries_of
from agent.core.store.base import Store
from agent.core.transfer.archives import unpack
from agent.core.transfer.manifest import Entry, read_entries
from agent.core.transfer.progress import Progress
from agent.core.transfer.pull import Pull

# An input of this kind may be among the requirements, which must not see only a part of it.
_INSTALLABLE = (".whl", "/pyproject.toml", "/setup.py")


def gather(
    store: Store,
    files: Spec | OwnInputs,
    run_inputs: Iterable[RunInput],
    pod: PodEnv,
    project: Path,
    may_install: Callable[[], None],
    progress: Progress,
) -> None:
    """With requirements, the code comes first, so that they can be installed during the rest."""
    requirements = files.requirements if isinstance(files, Spec) else ""
    first = files.manifests[:1] if requirements else []
    code = entries_in(store, first)
    rest = entries_in(store, files.manifests[len(first) :], run_inputs)
    _pull(store, (entry for path, entry in code.items() if path not in rest), project, progress)
    later = itertools.chain(rest, (each.path for each in files.downloads))
    if requirements in code and not any(path.endswith(_INSTALLABLE) for path in later):
        may_install()
    _pull(store, rest.values(), project, progress)
    download_and_unpack(files, pod, project, progress)


def _pull(store: Store, entries: Iterable[Entry], project: Path, progress: Progress) -> None:
    Pull(store, project, progress).run(list(entries))
    progress.raise_if_failed()


def entries_in(
    store: Store, manifests: Iterable[str], run_inputs: Iterable[RunInput] = ()
) -> dict[str, Entry]:
    """By path, all that comes from the store."""
    entries = {entry.path: entry for key in manifests for entry in read_entries(store, key)}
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
