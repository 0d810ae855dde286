"""Tells whether a pod has the secrets that a run needs, without storing any of them."""

import hashlib

from agent.core.records import pod_env
from launcher.launch.plan import PlannedRun

# Two bytes show a change, and are too few to confirm a guess at the value.
MARK_BYTES, ROUNDS = 2, 20_000


def secret_marks(run: PlannedRun, pod_run_id: str) -> dict[str, str]:
    """By the variable's name. The URLs of inputs count too, if they hold credentials."""
    return {
        name: hashlib.pbkdf2_hmac(
            "sha256",
            value.encode(errors="surrogateescape"),
            f"{pod_run_id} {name}".encode(),
            ROUNDS,
            MARK_BYTES,
        ).hex()
        for name, value in run.env.items()
        if name in run.settings.secrets or name.startswith(pod_env.SIGNED_URL)
    }
