"""Gets a run's results into the store, and says truthfully whether they are there."""

from __future__ import annotations

import math
from dataclasses import dataclass
from datetime import datetime, timedelta

import structlog
from msgspec.structs import asdict, replace

from agent.core.records import pod_env
from agent.core.records.model import Reason, Status, traits_of
from agent.core.records.run import RUN_PLACEHOLDER, Outcome, Result, RunRecords, with_run_id
from agent.core.results.places import CHECKPOINTS, scope_of
from agent.core.transfer.progress import Progress
from agent.guards.deadlines import TransferWatch
from agent.pod.services import PodServices
from agent.provenance.survey import Survey
from agent.run.heartbeat import Heartbeat
from agent.run.role import Role
from agent.run.spending import Spending
from agent.runtime.background import Tolerant
from agent.runtime.retry import growing_pauses_s
from agent.runtime.stop import MADE_ROOM
from agent.sync.syncer import Syncer

log = structlog.get_logger()

FAILURE_RECORD_S = 30.0
SURVEY_S = 5.0


class _StuckError(Exception):
    """An attempt has stood still for the whole upload timeout, so no time is left for another."""


@dataclass
class Saver:
    pod: PodServices
    role: Role
    records: RunRecords
    spending: Spending
    syncer: Syncer
    heartbeat: Heartbeat
    survey: Survey

    def save(self, outcome: Outcome) -> Result:
        """Store the files and then the result. No signal or limit cuts this short.

        It tries again for `upload_timeout`, counted from the first failure. After that the result
        says that not everything was saved.
        """
        clock, give_up_at = self.pod.clock, math.inf
        for pause_s in growing_pauses_s():
            try:
                return self._attempt_unless_stuck(outcome)
            except _StuckError:
                problem = "The store has stopped answering."
                break
            except Exception as error:
                problem = self.pod.log.masker.mask(str(error) or repr(error))
            give_up_at = min(give_up_at, clock.monotonic() + self.pod.env.upload_timeout_s)
            if (left_s := give_up_at - clock.monotonic()) <= 0:
                break
            log.warning("save_failed", error=problem, retrying_for_s=round(left_s))
            clock.sleep(min(pause_s, left_s))
        return self._give_up(outcome, problem)

    def _attempt_unless_stuck(self, outcome: Outcome) -> Result:
        progress, scheduler = Progress(), self.pod.scheduler
        watch = TransferWatch(progress, self.pod.env.upload_timeout_s, self.pod.clock)
        future = scheduler.submit(lambda: self._attempt(outcome, progress))
        while not future.done():
            if watch.is_stuck():
                progress.cancel()
                raise _StuckError
            scheduler.pause()
        return future.result()

    def _attempt(self, outcome: Outcome, progress: Progress) -> Result:
        workspace = self.pod.workspace
        self.role.save_others(progress.advance)
        unsaveable = []
        if workspace.is_unsaved:
            unsaveable = self.syncer.finish(outcome, progress)
        elif not self.heartbeat.state.job_started:
            self.syncer.finish_empty(outcome)
        # Otherwise a restart has wiped the disk, and what was synced before it is all there is.
        inventory = self.syncer.inventory
        complete = inventory.outcome is not None and not unsaveable
        self.heartbeat.finish_metrics()
        self.survey.finish(0 if self.pod.stop.signalled else SURVEY_S)
        if outcome.status == Status.SUCCEEDED and unsaveable:
            outcome = _not_all_saved(outcome, f"No retry would store {unsaveable[0]}.")
        elif outcome.status == Status.SUCCEEDED and not complete:
            outcome = _not_all_saved(outcome, "A restart wiped the disk during the upload.")
        outcome, others_complete = self.role.conclude(outcome, progress.advance)
        log.info("finished", status=outcome.status, reason=outcome.reason or "none")
        self.heartbeat.close()
        result = self._result(outcome, complete and others_complete)
        files = [entry for entry in inventory.outputs().values() if entry.kind == "file"]
        result.output_files, result.output_bytes = len(files), sum(file.size for file in files)
        result.checkpoint_files = sum(
            kept.entry.kind == "file" and scope_of(kept.entry.path) == CHECKPOINTS
            for kept in inventory.files
        )
        result.held_until = self._held_until(outcome)
        self.records.write(result)
        workspace.mark_saved()
        return result

    def _held_until(self, outcome: Outcome) -> datetime | None:
        may_hold = outcome.status == Status.FAILED and traits_of(outcome.reason).may_hold
        if self.pod.stop.signalled or not self.role.decides_hold:
            return None
        seconds = self.spending.hold_s() if may_hold else 0
        if outcome == MADE_ROOM:
            seconds = self.spending.idle_hold_s()
        return self.pod.clock.now() + timedelta(seconds=seconds) if seconds else None

    def _give_up(self, outcome: Outcome, problem: str) -> Result:
        """Try to store at least the result, since a full store may still take a small record."""
        fate = self._fate_of_disk()
        log.error("results_not_saved", error=problem, fate=fate)
        result = self._result(_not_all_saved(outcome, f"{problem} {fate}"), complete=False)

        def write() -> None:
            self.heartbeat.close()
            # The real result may be there after all, with only its confirmation lost.
            if not ((stored := self.records.result()) and stored.outputs_complete):
                self.records.write(result)

        self.pod.scheduler.wait(self.pod.scheduler.submit(write), FAILURE_RECORD_S)
        return result

    def _fate_of_disk(self) -> str:
        if not self.pod.env.get(pod_env.KEEPS_DISK):
            return "The pod is terminated and the rest is lost; --volume-size would have kept it."
        if self.pod.env.is_rented:
            return (
                f"The pod is stopped with its disk: `launcher start {RUN_PLACEHOLDER}` saves them."
            )
        return f"They are kept in {self.pod.workspace.job_root}."

    def _result(self, outcome: Outcome, complete: bool) -> Result:
        heartbeat, run_log = self.heartbeat, self.pod.log
        Tolerant("spending", self.spending.take_stock)()
        detail = run_log.masker.mask(with_run_id(outcome.detail, self.pod.env.run_id))
        return Result(
            **asdict(replace(outcome, detail=detail)),
            outputs_complete=complete,
            finished_at=self.pod.clock.now(),
            attempts=heartbeat.state.attempt,
            pod_id=self.pod.env.pod_id if self.pod.env.is_rented else "",
            cost=heartbeat.meter.cost(),
            traffic_cost=heartbeat.meter.traffic_cost,
            command=heartbeat.state.command,
            log_tail=run_log.tail(),
            warnings=heartbeat.warnings.sentences,
            phases=heartbeat.state.phases,
            metrics=heartbeat.metrics.summary or heartbeat.state.metrics,
        )


def _not_all_saved(outcome: Outcome, why: str) -> Outcome:
    detail = f"The job ended as {outcome.status}, but its results were not all saved. {why}"
    return Outcome.failed(Reason.UPLOAD_FAILED, detail, outcome.exit_code)
