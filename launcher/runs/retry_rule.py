"""Which endings a keeper goes on from."""

from datetime import datetime, timedelta

from agent.core.records.model import PodState, Reason, Status, traits_of
from agent.core.records.run import Launch, State
from launcher.runs.status import RunStatus

# The launcher that saw a pod fail to start gets this long to replace it itself.
REPLACED_WITHIN = timedelta(seconds=15)


def is_retry_due(run: RunStatus, launch: Launch, pod: Launch, state: State | None) -> bool:
    """`pod` is the record that describes the run's pod: its own, or its shared pod's."""
    terms = launch.keeping
    is_settled = launch.retried_as or launch.no_retry or run.status == Status.SUCCEEDED
    if not (terms and run.is_over and run.role.is_listed) or is_settled:
        return False
    if not run.had_pod:  # so another try uses up no retry
        is_keepers = terms.retries_left or terms.is_retry or launch.after
        return bool(is_keepers) and traits_of(run.reason).is_retried
    reason = run.reason
    if run.status == Status.LOST and state and state.outcome:  # the pod went while it saved
        is_on_disk = pod.keeps_disk and run.pod_state == PodState.STOPPED
        if state.outcome.status == Status.SUCCEEDED and is_on_disk:
            return False  # `start` gets what the job made, which a retry would make again
        reason = state.outcome.reason or reason
    if reason == Reason.CUDA_OOM:
        is_worth_it = terms.largest_vram_gb >= clearly_more_gb(pod.vram_gb)
    else:  # on a shared pod, the stage that failed before this one may be retried
        is_worth_it = traits_of(reason).is_retried or reason == Reason.STAGE_FAILED
    return is_worth_it and terms.retries_left > 0


def may_be_replaced(run: RunStatus, moment: datetime) -> bool:
    is_fresh = moment - (run.finished_at or moment) < REPLACED_WITHIN
    return is_fresh and traits_of(run.reason).never_ran


def clearly_more_gb(vram_gb: int) -> int:
    """Cards of one model differ a little in the memory that they report."""
    return int(vram_gb * 1.1) + 1
