"""Says how a run ended, from plain facts."""

from __future__ import annotations

import signal

from agent.records import Outcome

_SIGNAL_NAMES = {128 + number: number.name for number in signal.Signals}


def of_exit(step: str, exit_code: int) -> Outcome:
    """`step` is "setup" or "command"."""
    if exit_code == 0:
        return Outcome("succeeded", exit_code=0)
    if exit_code in _SIGNAL_NAMES:
        reason, what = "signal", f"was killed by {_SIGNAL_NAMES[exit_code]}."
    elif exit_code == 127:
        reason = "command_not_found"
        what = "names a program that is not in the image, the project or [inputs] binaries."
    elif exit_code == 126:
        reason, what = "cannot_execute", "names a file that cannot be executed here."
    else:
        reason, what = "exit_code", f"exited with code {exit_code}. The log says why."
    return Outcome(
        "failed", "setup_failed" if step == "setup" else reason, f"The {step} {what}", exit_code
    )


def out_of_time(limit_s: float) -> Outcome:
    detail = f"Stopped at its limit of {limit_s:g} s. Raise [limits] max_runtime if it needs more."
    return Outcome("failed", "max_runtime", detail)


def of_earlier_attempt(known: Outcome | None, agent_exit: str, disk_was_lost: bool) -> Outcome:
    """For an agent that finds that another has been at work before it."""
    if known and not disk_was_lost:
        return known
    if known:
        detail = f"The job ended as {known.status}, but a restart wiped the disk during the upload."
        return Outcome("failed", "upload_failed", detail, known.exit_code)
    if agent_exit:
        detail = f"The agent died with exit code {agent_exit}; the job was stopped."
        return Outcome("failed", "agent_crashed", detail)
    return Outcome("failed", "restarted", "The container was restarted in the middle of the run.")
