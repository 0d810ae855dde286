"""Posts to the webhook what no agent could, and a group's summary. Each is sent by one keeper."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from agent.core import layout
from agent.core.notices import Message, Notice, fitted, send
from agent.core.records import pod_env
from agent.core.records.model import LaunchRole, Status, is_as_intended
from agent.core.store.base import put_bytes
from launcher.base.text import dollars, duration
from launcher.keeper.view import Attempt, GroupView
from launcher.launch.pod_variables import webhook_variables
from launcher.launch.succession import sole_turn
from launcher.runs.fleet import Fleet
from launcher.runs.scores import comparable, ranked
from launcher.runs.status import RunStatus

MAX_LINES = 15


class GroupSummary(NamedTuple):
    runs: Sequence[Notice]  # the best first
    cost: float
    warnings: Sequence[str]

    @property
    def text(self) -> str:
        first, tally = self.runs[0], Counter(run.status for run in self.runs).most_common()
        head = (
            f"The group {first.group} of {first.project} has ended: "
            f"{', '.join(f'{n} {status}' for status, n in tally)}, {dollars(self.cost)} in all."
        )
        more = [f"and {len(self.runs) - MAX_LINES} more"] if len(self.runs) > MAX_LINES else []
        lines = [run.headline for run in self.runs[:MAX_LINES]]
        return fitted([head, *lines, *more, *(f"Warning: {w}" for w in self.warnings[:MAX_LINES])])

    @property
    def document(self) -> dict[str, Any]:
        """It has the fields of a run's notice, so that one receiver can read both."""
        is_success = all(is_as_intended(run.status, run.reason) for run in self.runs)
        return self.runs[0].document | {
            **dict.fromkeys(("run_id", "reason", "exit_code")),
            "status": Status.SUCCEEDED if is_success else Status.FAILED,
            "detail": "",
            "cost": self.cost,
            "outputs_complete": all(run.outputs_complete for run in self.runs),
            "warnings": self.warnings,
            "runs": [run.document for run in self.runs],
            "text": self.text,
        }


class Teller:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._webhook = webhook_variables(fleet.project, fleet.project.config)
        self._told: set[str] = set()  # keys of marks that the store has, or needs not have

    def tell_of_runs(self, view: GroupView) -> None:
        for attempt in (each for each in view.attempts.values() if each.run.role.is_listed):
            run, quiet_s = attempt.run, attempt.run.liveness(view.moment).silent_s
            if quiet_s and run.has_live_pod:
                self._warn_of_silence(run, quiet_s)
            elif _has_news(view, attempt) and (key := _mark(run, "ended")) not in self._told:
                if not self._fleet.records(run.run_id).result():  # else its agent has told
                    retry = f" It goes on as {run.retried_as}." if run.retried_as else ""
                    detail = (
                        f"Its pod is lost.{retry}" if retry and run.phases else run.detail + retry
                    )
                    self._post_once(key, _notice(run)._replace(detail=detail))
                self._told.add(key)

    def tell_of_obstacle(self, run: RunStatus, problem: str) -> None:
        self._post_once(_mark(run, "obstacle"), _notice(run)._replace(warnings=[problem]))

    def sum_up(self, view: GroupView) -> None:
        by_outcome = sorted(
            (a.run for a in view.latest), key=lambda r: r.status != Status.SUCCEEDED
        )
        runs = ranked(comparable(by_outcome))
        cost = sum(pod.run.cost or 0 for pod in view.pods)
        kept = [
            f"The stopped pod of {pod.id} still bills for its disk. See `launcher reap`."
            for pod in view.pods
            if pod.run.liveness(view.moment).pod_bills and not pod.run.has_live_pod
        ]
        notices = [_notice(run)._replace(cost=run.total_cost) for run in runs]
        newest = max(runs, key=lambda run: (run.created_at, run.run_id))
        self._post_once(_mark(newest, "summary"), GroupSummary(notices, round(cost, 6), kept))

    def _warn_of_silence(self, run: RunStatus, quiet_s: float) -> None:
        assert run.heartbeat_at
        if (key := _mark(run, f"silent-{run.heartbeat_at:%Y%m%d-%H%M%S}")) not in self._told:
            warning = (
                f"It has sent no heartbeat for {duration(quiet_s)}, though {run.provider} says "
                f"that its pod runs. It may be working, so it is left. `launcher down --force "
                f"{run.run_id}` removes it."
            )
            self._fleet.reporter.warn(f"{run.name}: {warning}")
            self._post_once(key, _notice(run)._replace(warnings=[warning]))

    def _post_once(self, key: str, message: Message) -> None:
        """The mark is written last, so a keeper that dies here makes a notice come twice."""
        store, url = self._fleet.store, self._webhook.get(pod_env.WEBHOOK)
        if url and key not in self._told and not store.stat(key):
            claims = key.replace("/notices/", "/claims/")
            with sole_turn(self._fleet, claims, lambda: bool(store.stat(key))) as is_ours:
                if is_ours:
                    if problem := send(url, self._webhook.get(pod_env.WEBHOOK_FORMAT, ""), message):
                        self._fleet.reporter.warn(f"The webhook failed: {problem}.")
                    put_bytes(store, key, b"sent\n")
        self._told.add(key)


def _has_news(view: GroupView, attempt: Attempt) -> bool:
    """A run that never got a pod, or its turn on one, is news only if it does not go on."""
    run = attempt.run
    if run.retry_is_due or not view.has_surely_ended(attempt):
        return False
    never_began = not run.had_pod or (run.role is LaunchRole.MEMBER and not run.phases)
    return not (run.outputs_complete or (never_began and run.retried_as))


def _mark(run: RunStatus, what: str) -> str:
    return f"{layout.RUNS}/{run.run_id}/notices/{what}"


def _notice(run: RunStatus) -> Notice:
    return Notice(**{name: getattr(run, name) for name in Notice._fields})
