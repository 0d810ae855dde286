"""A run's log as the store holds it: numbered segments, and a tail in the result."""

from __future__ import annotations

from agent.core.condensing import printable

# Each upload is a request. However much a job prints, this many come at once, so nobody has to
# ask to follow a run that is younger than PROMPT_FOR_S.
PROMPT_UPLOADS, PROMPT_FOR_S = 15, 30.0
# S3 cannot append, so the last segment is sent again until it is full.
SEGMENT_BYTES = 256 * 1024
TAIL_LINES = 30
MAX_TAIL_LINE = 500


def last_lines(data: bytes) -> list[str]:
    return [printable(line)[:MAX_TAIL_LINE] for line in data.splitlines()[-TAIL_LINES:]]
