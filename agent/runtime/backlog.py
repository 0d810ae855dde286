"""How much of a job's files has reached the store, and how long the rest will take."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

# Until the real pace is known. Both are below what a network volume's S3 API is reported to take.
BYTES_PER_S, FILES_PER_S = 20e6, 100.0
# A smaller backlog leaves connections idle, so its pace says nothing of a large one.
BUSY_FROM_S = 1.0
MEASURE_S = (3.0, 60.0)  # the least and the most, by the size of the backlog
MAX_GAP_S = 25.0  # between two scans; a longer one was an outage
MAX_SLOWNESS, SAFETY = 10.0, 1.25


class Backlog(NamedTuple):
    files: int = 0  # these two are still to be sent
    size_bytes: int = 0
    sent_files: int = 0  # these two count from the agent's start
    sent_bytes: int = 0

    @classmethod
    def total(cls, each: Iterable[Backlog]) -> Backlog:
        return cls(*map(sum, zip(*each)))

    @property
    def guessed_s(self) -> float:
        return _at_usual_pace_s(self.files, self.size_bytes)


class Pace:
    """Measures the uploads beside the job, to foretell the last one."""

    def __init__(self) -> None:
        self._last, self._seen_at = Backlog(), 0.0
        self._took_s = self._usual_s = 0.0
        self._growths = (0.0, 0.0)  # files a second, between the last three scans
        self._unseen_files = 0

    def note(self, backlog: Backlog, moment: float) -> None:
        """Call it every second or so. `moment` is monotonic."""
        last = self._last
        last_s = min(moment - self._seen_at, MAX_GAP_S)
        if backlog == last:
            # The scans of a large tree are far apart. One burst is no sign of more to come.
            self._unseen_files = round(max(0, min(self._growths)) * last_s)
            return
        growth = (backlog.files - last.files) / max(moment - self._seen_at, 1)
        self._growths, self._unseen_files = (self._growths[1], growth), 0
        sent = backlog.sent_files - last.sent_files, backlog.sent_bytes - last.sent_bytes
        # A time in which nothing moved is an outage, or a wait for the rest of a save.
        if min(last.guessed_s, backlog.guessed_s) >= BUSY_FROM_S and _at_usual_pace_s(*sent) > 0:
            self._took_s += last_s
            self._usual_s += _at_usual_pace_s(*sent)
        self._last, self._seen_at = backlog, moment

    @property
    def measured_s(self) -> float | None:
        """The time for the backlog as it is by now, or None if too little was seen to say."""
        guessed_s = self._last.guessed_s + _at_usual_pace_s(self._unseen_files, 0)
        least_s, most_s = MEASURE_S
        if self._took_s < min(max(least_s, guessed_s / 20), most_s):
            return None
        return SAFETY * guessed_s * min(self._took_s / self._usual_s, MAX_SLOWNESS)


def _at_usual_pace_s(files: int, size_bytes: int) -> float:
    return files / FILES_PER_S + size_bytes / BYTES_PER_S
