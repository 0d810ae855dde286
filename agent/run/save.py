"""Gets a run's results into the store, and says truthfully whether they are there."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import structlog
from msgspec.structs import asdict, replace

from agent.core.records import pod_env
from agent.core.records.budget import hold_s
from agent.core.records.model import Reason, Status, traits_of
from agent.core.records.pod_env import PodEnv
from agent.core.records.run import Limits, Outcome, Result, RunRecords, now
from agent.core.results.places import CHECKPOINTS, scope_of
from agent.core.transfer.progress import Progress
from agent.logs.run_log import RunLog
from agent.pod.cluster import Cluster
from agent.pod.shared_pod import Members
from agent.run.heartbeat import Reporter
from agent.runtime.stop import Stop
from agent.runtime.workspace import Workspace
from agent.sync.syncer import Syncer

log = structlog.get_logger()

MAX_PAUSE_S = 15.0
# Longer than the store's own timeouts, so that only a call that will never return is given up.
MIN_SILENCE_S = 60.0
LAST_WORD_S = 30.0


@dataclass
class Saver:
    records: RunRecords
    limits: Limits
    workspace: Workspace
    syncer: Syncer
    run_log: RunLog
    reporter: Reporter
    stop: Stop
    pod: PodEnv
    members: Members
    cluster: Cluster | None
    _progress: Progress = field(default_factory=Progress)

    def save(self, outcome: Outcome) -> Result:
        """Retries for the timeout from the first failure; after that the result says so."""
        first_failure, pause_s = None, 1.0
        while True:
            try:
                return self._watch(lambda: self._attempt(outcome))
            except Exception as error:
                problem = self.run_log.masker.mask(str(error) or repr(error))
            first_failure = first_failure or time.monotonic()
            left_s = first_failure + self.pod.upload_timeout_s - time.monotonic()
            if left_s <= 0 or self._is_stuck():
                break
            log.warning("save_failed", error=problem, retrying_for_s=round(left_s))
            time.sleep(min(pause_s, left_s))
            pause_s = min(2 * pause_s, MAX_PAUSE_S)

        fate = self._fate_of_disk()
        log.error("results_not_saved", error=problem, fate=fate)
        result = self._result(_not_all_saved(outcome, f"{problem} {fate}"), complete=False)
        wait([self.stop.in_background(lambda: self._last_word(result))], LAST_WORD_S)
        return result

    def _fate_of_disk(self) -> str:
        if not self.pod.get(pod_env.KEEPS_DISK):
            return "The pod is terminated and the rest is lost; --volume-size would have kept it."
        if self.pod.is_rented:
            return "The pod is stopped with its disk: start it again and it saves them."
        return f"They are kept in {self.workspace.job_root}."

    def _is_stuck(self) -> bool:
        return time.monotonic() - self._progress.last_activity > max(
            self.pod.upload_timeout_s, MIN_SILENCE_S
        )

    def _watch(self, attempt: Callable[[], Result]) -> Result:
        self._progress = Progress()
        future = self.stop.in_background(attempt)
        while not future.done():
            if self._is_stuck():
                self._progress.cancel()
                raise TimeoutError("The store has stopped answering.")
            self.stop.pause()
        return future.result()

    def _attempt(self, outcome: Outcome) -> Result:
        self.members.save_leftovers(self._progress.advance)
        unsaveable = []
        if self.workspace.is_unsaved:
            unsaveable = self.syncer.finish(outcome, self._progress)
        elif not self.reporter.state.job_started:
            self.syncer.finish_empty(outcome)
        # Otherwise a restart has wiped the disk, and what was synced before it is all there is.
        inventory = self.syncer.inventory
        complete = inventory.outcome is not None and not unsaveable
        self.reporter.finish_metrics()
        if outcome.status == Status.SUCCEEDED and unsaveable:
            outcome = _not_all_saved(outcome, f"No retry would store {unsaveable[0]}.")
        elif outcome.status == Status.SUCCEEDED and not complete:
            outcome = _not_all_saved(outcome, "A restart wiped the disk during the upload.")
        if self.cluster and self.pod.node == 0:  # its result speaks for every node
            self.cluster.await_saved(self._progress.advance)
            outcome, others_complete = self.cluster.conclude(outcome)
            complete = complete and others_complete
        log.info("finished", status=outcome.status, reason=outcome.reason or "none")
        self.reporter.close()
        result = self._result(outcome, complete)
        files = [entry for entry in inventory.outputs().values() if entry.kind == "file"]
        result.output_files, result.output_bytes = len(files), sum(file.size for file in files)
        result.checkpoint_files = sum(
            kept.entry.kind == "file" and scope_of(kept.entry.path) == CHECKPOINTS
            for kept in inventory.files
        )
        result.held_until = self._held_until(outcome)
        self.records.write(result)
        self.workspace.mark_saved()
        return result

    def _held_until(self, outcome: Outcome) -> datetime | None:
        if outcome.status != Status.FAILED or self.stop.signalled:
            return None
        if not traits_of(outcome.reason).may_hold:
            return None
        if self.pod.is_member or self.pod.node:  # the pod's own agent, or node 0, decides
            return None
        limits, reporter = self.reporter.control.applied_to(self.limits), self.reporter
        seconds = hold_s(limits, reporter.price_per_hour, reporter.age_s())
        return now() + timedelta(seconds=seconds) if seconds else None

    def _last_word(self, result: Result) -> None:
        """A full store may still take a small record."""
        self.reporter.close()
        # The real result may be there after all, with only its confirmation lost.
        if not ((stored := self.records.result()) and stored.outputs_complete):
            self.records.write(result)

    def _result(self, outcome: Outcome, complete: bool) -> Result:
        return Result(
            **asdict(replace(outcome, detail=self.run_log.masker.mask(outcome.detail))),
            outputs_complete=complete,
            finished_at=now(),
            attempts=self.reporter.state.attempt,
            cost=self.reporter.cost(),
            log_tail=self.run_log.tail(),
            warnings=self.reporter.warnings.sentences,
            phases=self.reporter.state.phases,
            metrics=self.reporter.metrics.summary or self.reporter.state.metrics,
        )


def _not_all_saved(outcome: Outcome, why: str) -> Outcome:
    detail = f"The job ended as {outcome.status}, but its results were not all saved. {why}"
    return Outcome.failed(Reason.UPLOAD_FAILED, detail, outcome.exit_code)
