"""Tells a webhook how a run ended, or what cannot wait for its end, from inside the pod."""

from __future__ import annotations

from urllib.parse import unquote

import structlog

from agent.core.notices import Notice, send
from agent.core.records import pod_env
from agent.core.records.metrics_summary import Summary
from agent.core.records.model import Status
from agent.core.records.run import Result, Spec
from agent.pod.services import PodServices

log = structlog.get_logger()

GIVE_UP_AFTER_S = 10.0


def notify(pod: PodServices, spec: Spec | None, result: Result) -> None:
    """Send the result to the pod's webhook, if it has one. A failure is only logged."""
    summary = result.metrics or Summary()
    notice = _of_run(pod, spec)._replace(
        status=result.status,
        reason=result.reason,
        detail=result.detail,
        exit_code=result.exit_code,
        cost=result.cost,
        outputs_complete=result.outputs_complete,
        warnings=result.warnings or [],
        score=summary.score,
        score_metric=summary.score_metric,
    )
    _deliver(pod, notice)


def alert(pod: PodServices, spec: Spec, warning: str) -> None:
    """Likewise, send a warning of a run that goes on."""
    _deliver(pod, _of_run(pod, spec)._replace(warnings=[warning]))


def _of_run(pod: PodServices, spec: Spec | None) -> Notice:
    group, _, project = unquote(pod.env.get(pod_env.WEBHOOK_ABOUT)).partition("/")
    model, params = (spec.model, spec.params) if spec else ("", {})
    masked = {name: pod.log.masker.mask(value) for name, value in params.items()}
    return Notice(
        pod.env.run_id,
        model,
        Status.RUNNING,
        None,
        "",
        None,
        None,
        False,
        [],
        project,
        group,
        masked,
    )


def _deliver(pod: PodServices, notice: Notice) -> None:
    def post() -> None:
        if problem := send(url, pod.env.get(pod_env.WEBHOOK_FORMAT), notice):
            log.warning("webhook_failed", error=problem)

    if url := pod.env.get(pod_env.WEBHOOK):
        pod.scheduler.wait(pod.scheduler.submit(post), GIVE_UP_AFTER_S)
