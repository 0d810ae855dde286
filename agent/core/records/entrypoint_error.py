"""Why the entrypoint had to do without the agent, in a form that code can act on.

The entrypoint stores the cause first, and then entrypoint.txt with the message for people. They
are two objects because the released launcher shows all of entrypoint.txt as it is.
"""

from __future__ import annotations

import enum

from agent.core import layout
from agent.core.store.base import Store


class Cause(enum.Enum):
    NETWORK = "network"  # the pod could not reach the store or pip's index
    IMAGE = "image"  # the image has no Python that can run the agent
    BOOTSTRAP = "bootstrap"  # installing the agent failed in some other way
    AGENT = "agent"  # the agent kept exiting
    UNKNOWN = "unknown"  # an older entrypoint stored none, or a newer one stored another


def cause_key(run_id: str) -> str:
    return f"{layout.RUNS}/{run_id}/entrypoint-cause.txt"


def read_cause(store: Store, run_id: str) -> Cause:
    word = (store.get(cause_key(run_id)) or b"").decode(errors="replace").strip()
    return next((cause for cause in Cause if cause.value == word), Cause.UNKNOWN)
