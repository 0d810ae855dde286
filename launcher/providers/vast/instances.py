"""Reads an instance as Vast describes it."""

import re
from typing import Any

from agent.core.records.model import PodState
from launcher.providers.base import Pod

# An instance that is in one of these states before it has run will never run.
_DEAD = ("exited", "unknown", "offline")
_ERROR = re.compile(r"(?i)error response from daemon|^error\b|\bOCI runtime\b|pull access denied")


def as_pod(row: dict[str, Any]) -> Pod:
    state: PodState = PodState.STARTING
    price, actual = row.get("dph_total") or 0, row.get("actual_status")
    # An exited container that is meant to run is restarted, and bills all the while.
    if row.get("intended_status") == "stopped" and actual != "running":
        state, price = PodState.STOPPED, row.get("storage_total_cost") or 0
    elif actual in ("running", "exited"):
        state = PodState.RUNNING
    message, trouble = (row.get("status_msg") or "").strip(), ""
    if state != PodState.STOPPED and actual in _DEAD:
        trouble = f"The instance is {actual}. {message}".strip()
    elif state == PodState.STARTING and _ERROR.search(message):
        trouble = message
    ports = row.get("ports")
    mappings = (ports.get("22/tcp") if isinstance(ports, dict) else None) or [{}]
    port = mappings[0].get("HostPort")
    return Pod(
        str(row["id"]),
        row.get("label") or "",
        state,
        price,
        row["public_ipaddr"].strip() if port else None,
        int(port) if port else None,
        trouble=trouble,
        message=message,
        is_loading=state == PodState.STARTING and actual == "loading",
    )
