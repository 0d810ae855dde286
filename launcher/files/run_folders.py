"""Tells which run writes a key, and refuses an input that a run is still writing."""

import re
from collections.abc import Iterable

from agent.core import layout
from agent.core.errors import MayflyError
from agent.core.records.run import Launch, RunRecords
from agent.core.transfer.manifest import Entry
from launcher.base.errors import ConfigError
from launcher.project.project import Project

_IN_A_RUNS_FOLDER = re.compile(
    rf"(?:{layout.RUNS}|{layout.LOGS}|{layout.CHECKPOINTS}|{layout.MODELS}/[^/]+)"
    r"/(\d{8}-\d{6}-[a-z0-9-]+)(?:/|$)"
)


def run_of(key: str) -> str:
    """The run in one of whose folders the key is, or ""."""
    found = _IN_A_RUNS_FOLDER.match(key)
    return found[1] if found else ""


def require_ended_writers(project: Project, prefix: str, entries: Iterable[Entry]) -> None:
    """A live run's files may be half written, and it deletes those that it replaces."""
    for run_id in sorted({run_of(prefix), *(run_of(entry.path) for entry in entries)} - {""}):
        records = RunRecords(project.store, run_id)
        result, launch = records.result(), records.launch()
        if launch is None or (result and result.outputs_complete):
            continue
        if why := "" if result or launch.ended else _why_it_may_write(project, run_id, launch):
            raise ConfigError(
                f"The input store:{prefix} has files of the run {run_id}, {why}. Wait for it with "
                f"`launcher wait {run_id}`, or name the folder of a run that has ended."
            )
        project.reporter.warn(
            f"The input store:{prefix} has files of {run_id}, which did not save all its outputs."
        )


def _why_it_may_write(project: Project, run_id: str, launch: Launch) -> str:
    """For a run with no result. Its files are final only if its pod is gone for good."""
    from launcher.providers.pod_finder import PodFinder

    try:
        records = RunRecords(project.store, launch.shared_pod or run_id)
        if launch.shared_pod:
            launch = records.launch() or launch
        launch.pod_id = launch.pod_id_given(records.state())
        is_gone = launch.ended or (launch.pod_id and not PodFinder(project).find(launch))
    except MayflyError as error:
        return f"which may be writing them: its pod cannot be looked up. {str(error).rstrip('.')}"
    return "" if is_gone else "which has not ended"
