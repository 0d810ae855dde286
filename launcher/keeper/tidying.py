"""Removes a group's pods that bill for nothing. A silent pod is never among them."""

import contextlib
import math
from collections.abc import Collection
from datetime import timedelta

from agent.core.errors import MayflyError
from agent.core.records.model import PodState, Reason
from launcher.keeper.view import Attempt, GroupView
from launcher.launch.stopped_pods import destroy_if_outbid
from launcher.runs.fleet import Fleet
from launcher.runs.liveness import Stage
from launcher.runs.reap import reap_pods
from launcher.runs.wait import SELF_TERMINATION_S

# If its last heartbeat was this recent when a pod was seen to stop, the store had all that it had.
IN_STEP_WITHIN = timedelta(seconds=45)


def suspects(
    fleet: Fleet, view: GroupView, listed_since: int, being_started: Collection[str]
) -> list[Attempt]:
    """The pods that `reap` should look at. It judges them again itself."""

    def is_suspect(pod: Attempt) -> bool:
        life, served = pod.run.liveness(view.moment), view.served_by(pod)
        if not life.pod_bills or any(each.id in being_started for each in served):
            return False
        with contextlib.suppress(MayflyError):
            if fleet.pods.has_twins(pod.launch, listed_since):
                return True
        if pod.run.pod_state == PodState.STOPPED:  # its runs' reason must be read first
            return view.has_surely_ended(pod) and not any(e.run.retry_is_due for e in served)
        if life.stage is Stage.STARTING:
            return life.quiet_s > pod.launch.start_timeout_s
        since_s = (view.moment - (pod.run.finished_at or view.moment)).total_seconds()
        return not life.needs_pod and since_s > SELF_TERMINATION_S

    return list(filter(is_suspect, view.pods))


def tidy(fleet: Fleet, view: GroupView, pods: Collection[Attempt]) -> None:
    for pod in pods:
        run, was_retried = pod.run, any(each.run.retried_as for each in view.served_by(pod))
        was_in_step = (
            run.heartbeat_at
            and run.finished_at
            and run.finished_at - run.heartbeat_at < IN_STEP_WITHIN
        )
        if run.reason == Reason.OUTBID and was_retried and was_in_step:
            destroy_if_outbid(fleet, pod.id)
    reaped, problems = reap_pods(fleet, math.inf, False, False, only=[pod.id for pod in pods])
    for item in reaped:
        if item.action == "keep":
            fleet.reporter.warn(
                f"The pod of {item.run_id} is kept, as it may hold the only copy of some results. "
                f"`launcher start {item.run_id}` saves them."
            )
        elif not item.error:
            done = "Removed" if item.action == "remove" else "Stopped"
            fleet.reporter.say(f"{done} the pod {item.pod_id} of {item.run_id}: {item.why}.")
    for problem in problems:
        fleet.reporter.warn(problem)
