"""Runs as `status` would find them, for tests of what shows them."""

from datetime import UTC, datetime, timedelta

from agent.core.records.model import Phase, PodState, Reason, Status
from agent.core.records.run import PhaseStart
from launcher.runs.status import RunStatus

CREATED = datetime(2026, 1, 1, tzinfo=UTC)


def after(seconds):
    return CREATED + timedelta(seconds=seconds)


def phases(**began_s):
    return [PhaseStart(Phase(name), after(seconds)) for name, seconds in began_s.items()]


def a_run(name, **fields):
    usual = {
        "run_id": f"id-{name}",
        "project": "digits",
        "model": name,
        "name": name,
        "provider": "runpod",
        "pod_id": None,
        "pod_name": f"pod-{name}",
        "pod_state": "gone",
        "gpu": "A40",
        "pod_cost": fields.get("cost"),
        "price_per_hour": 3.6,
        "status": "succeeded",
        "created_at": CREATED,
        "finished_at": after(100),
    }
    fields = usual | fields
    for key, kind in {
        "status": Status,
        "pod_state": PodState,
        "phase": Phase,
        "reason": Reason,
    }.items():
        if fields.get(key):
            fields[key] = kind(fields[key])
    return RunStatus(**fields)
