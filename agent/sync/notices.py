"""The warnings that tell the user what the engine did not keep."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import structlog

from agent.core.errors import StoreFullError
from agent.core.results.places import SHARED, is_found, shown
from agent.core.results.saves import Save, series_of
from agent.core.store.base import LET_VERSIONS_GO, VERSIONS_PILE_UP
from agent.runtime.run_warnings import OUTAGE_TOPIC
from agent.sync.finder import Scan
from agent.sync.retention import Pruning, label
from agent.sync.size_limit import MAX_FILES
from agent.sync.transfers import Failure
from agent.sync.uploads import HoldsSecretError, UnsaveableError

log = structlog.get_logger()

MAX_NAMED = 30
MAX_LOGGED = 5000
OUTAGE_FROM_PAUSE_S = 16.0  # the fourth failure in a row

# Takes a topic and its current warning. An empty text withdraws the topic's warning.
Warn = Callable[[str, str], None]


def size_text(size_bytes: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size_bytes < 999.5:
            return f"{size_bytes:.3g} {unit}"
        size_bytes /= 1000
    return f"{size_bytes:.3g} TB"


class Notices:
    def __init__(self, warn: Warn) -> None:
        self.warn = warn
        self._logged: set[tuple[str, str]] = set()

    def name(self, topic: str, paths: Collection[str], sentence: str) -> None:
        """Warns of these paths, or withdraws the warning if there are none.

        `sentence` has {} where the names go. Past MAX_NAMED, the rest go to the log.
        """
        self._warn_of(topic, [shown(path) for path in sorted(paths)], sentence)

    def of_scan(self, scan: Scan, max_bytes: int) -> None:
        items = [
            f"{shown(group.name)} ({size_text(group.size)}"
            + (f" in {group.files:,} files)" if group.files > 1 else ")")
            for group in scan.left_out
        ]
        has_many = sum(group.files for group in scan.left_out) + len(scan.sources) > MAX_FILES
        advice = "Pack them in one archive" if has_many else "Raise [outputs] max_size"
        self._warn_of(
            "not_saved_for_size",
            items,
            f"Not saved, since found files may take {size_text(max_bytes)} and be {MAX_FILES:,} at "
            f"most: {{}}. {advice} or write to {{output}}; [outputs] exclude ends this warning.",
        )
        self.name(
            "private_name",
            scan.walk.private,
            "Not saved, since files with such names often hold keys: {}. To keep one, rename it "
            "or write it to {output}; [outputs] exclude ends this warning.",
        )
        shared = scan.trees[SHARED].sources if SHARED in scan.trees else ()
        self.name(
            "shared_with_other_runs",
            {"/".join(source.entry.path.split("/")[:2]) for source in shared},
            "The runs of this pod share {}. What changes there is saved with each run that is "
            "live, and is never restored. --isolate, or [group] isolate = true, gives each run "
            "its own copy of the code; inputs, what `setup` made and other folders stay shared.",
        )

    def of_failures(self, scan: Scan, failures: Mapping[str, Failure]) -> None:
        reasons = dict.fromkeys(scan.walk.special, "It is a pipe, a socket or a device")
        reasons |= scan.walk.unreadable
        secret, outage = [], ""
        for path, failure in failures.items():
            error = failure.error
            if isinstance(error, HoldsSecretError):
                secret.append(path)
            elif isinstance(error, UnsaveableError):
                reasons[path] = str(error)
            elif isinstance(error, StoreFullError) and is_found(path):
                continue  # `of_no_room` names them all
            elif failure.pause_s >= OUTAGE_FROM_PAUSE_S or isinstance(error, StoreFullError):
                outage = outage or f"{shown(path)} is not reaching the store. {error}"
        items = [f"{shown(path)} ({why.rstrip('.')})" for path, why in sorted(reasons.items())]
        self._warn_of("not_saved", items, "Not saved: {}.")
        self.name("holds_a_secret", secret, "Not saved, for holding a value of `secrets`: {}.")
        self.warn(OUTAGE_TOPIC, outage)

    def of_no_room(self, paths: Collection[str]) -> None:
        sentence = "Not saved, since the store is full: {}. `launcher rm` makes room."
        self.name("store_is_full", paths, sentence)

    def of_stuck_versions(self, stuck_bytes: int) -> None:
        if stuck_bytes:
            self.warn("versions_pile_up", f"{VERSIONS_PILE_UP} {LET_VERSIONS_GO}")

    def of_pruned(self, labels: Collection[str], pruning: Pruning) -> None:
        why = "as [limits] keep_checkpoints asks"
        if pruning.past_bytes:
            why = (
                f"since this run's saves are past {size_text(pruning.past_bytes)} "
                "([limits] keep_checkpoints = 0 keeps all)"
            )
        sentence = f"Saves were pruned to the newest {pruning.keep}, {why}. Not kept: {{}}."
        self.name("save_pruned", labels, sentence)

    def of_unready(self, saves: Iterable[Save]) -> None:
        self.name(
            "save_never_whole",
            [label(save) if series_of(save.name) else save.data[0].entry.path for save in saves],
            "{} is stored, but has not looked whole for ten minutes, so `resume` would not use it.",
        )

    def _warn_of(self, topic: str, items: Sequence[str], sentence: str) -> None:
        listed = ", ".join(items[:MAX_NAMED])
        if len(items) > MAX_NAMED:
            listed += f" and {len(items) - MAX_NAMED:,} more that the log names"
        for item in items[MAX_NAMED:]:
            if (topic, item) not in self._logged and len(self._logged) < MAX_LOGGED:
                self._logged.add((topic, item))
                log.warning(topic, path=item)
        self.warn(topic, sentence.replace("{}", listed, 1) if items else "")
