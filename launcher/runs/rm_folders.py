"""The four folders in which a run lies, and what is in them."""

import contextlib
from collections.abc import Sequence

from agent.core import layout
from agent.core.store.base import Store, Stored
from agent.core.store.s3_listing import RepeatedPageError
from agent.core.transfer import key_names
from launcher.base.parallel import in_parallel
from launcher.files.run_folders import run_of
from launcher.runs.status import RunStatus

TOPS = (layout.RUNS, layout.LOGS, layout.CHECKPOINTS, layout.MODELS)
# Listing one run's folders by themselves costs as much as this many runs in a listing of all.
_RUNS_FOR_THE_PRICE_OF_ONE = 10


def folders_of(run: RunStatus) -> list[str]:
    """Its records, its log, its checkpoints, and each name that its results' folder may have."""
    return [
        f"{layout.RUNS}/{run.run_id}",
        f"{layout.LOGS}/{run.run_id}",
        layout.checkpoints(run.run_id),
        *dict.fromkeys(
            key_names.outputs_folder(avoided, run.model, run.run_id)
            for avoided in ("", key_names.UNSERVED_ON_A_VOLUME)
        ),
    ]


def folders_to_list(runs: Sequence[RunStatus], runs_in_store: int) -> list[str]:
    """The folders that show all the files of these runs at the least cost."""
    is_many = len(runs) > len(TOPS) + runs_in_store / _RUNS_FOR_THE_PRICE_OF_ONE
    return list(TOPS) if is_many else [folder for run in runs for folder in folders_of(run)]


def contents_of(
    store: Store, runs: Sequence[RunStatus], runs_in_store: int
) -> dict[str, list[Stored]]:
    """By run id. The key of a folder ends with a slash."""

    def listed(folders: list[str]) -> dict[str, list[Stored]]:
        found: dict[str, list[Stored]] = {run.run_id: [] for run in runs}
        for items in in_parallel(lambda folder: list(store.walk(folder)), folders):
            # RunPod lists a directory like an empty file, sometimes without the closing slash.
            above = {item.key.rstrip("/").rpartition("/")[0] for item in items}
            for item in items:
                if (run_id := run_of(item.key)) in found:
                    is_folder = item.key in above
                    found[run_id].append(item._replace(key=f"{item.key}/") if is_folder else item)
        return found

    own = [folder for run in runs for folder in folders_of(run)]
    if (cheapest := folders_to_list(runs, runs_in_store)) != own:
        with contextlib.suppress(RepeatedPageError):  # RunPod may never finish a large listing
            return listed(cheapest)
    return listed(own)
