"""When this machine first saw that a pod was down, for runs that could not say when they ended."""

import contextlib
from datetime import datetime

from launcher.base import local_state


def first_seen_down(run_id: str, last_sign_at: datetime, moment: datetime) -> datetime:
    """`moment`, unless an earlier call has noted one. A later sign of life starts afresh."""
    file = local_state.cache_file("seen-down", (run_id, last_sign_at.isoformat()))
    with contextlib.suppress(OSError, ValueError):
        return datetime.fromisoformat(file.read_text())
    with contextlib.suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(moment.isoformat())
    return moment
