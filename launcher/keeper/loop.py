"""The keeper's loop. What it remembers only spares it requests, so it may die at any step."""

import contextlib
import math
import secrets
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta

from agent.core.errors import MayflyError
from agent.core.records.model import PodState, Status
from launcher.base.errors import ConfigError
from launcher.keeper import retries, starting, tidying
from launcher.keeper.evidence import Doubts, in_doubt
from launcher.keeper.starting import Batch
from launcher.keeper.telling import Teller
from launcher.keeper.view import Groups, GroupView
from launcher.launch.assign import MAX_PODS
from launcher.launch.create import sleep_unless
from launcher.providers.pod_finder import is_visible_here
from launcher.runs import keepers
from launcher.runs.fleet import Fleet

LOOK_EVERY_S, WHEN_IN_DOUBT_S = 5.0, 2.5
MARK_EVERY_S = 20.0
TRY_AGAIN_AFTER_S = 60.0  # a pod that was left, or a start that this keeper could not make
AFTER_AN_OUTAGE_S = 10.0
# For how long after a run's end the keeper waits to hear from its provider that the pod is gone.
ASK_FOR = timedelta(minutes=10)
RECENT = timedelta(days=1)


class Keeper:
    """Keeps one group, or all of the project's that need it. Use it as a context manager."""

    def __init__(self, fleet: Fleet, group: str | None, kind: str = keepers.LOOPING) -> None:
        self._fleet, self._groups, self._teller = fleet, Groups(fleet), Teller(fleet)
        self._name = f"{kind}-{secrets.token_hex(4) if kind == keepers.LOOPING else 'any'}"
        self._is_once, self._only = kind == keepers.ONCE, group
        self._doubts: dict[str, Doubts] = {}  # by each group that is not over
        self._passed_over: dict[str, Sequence[str]] = {}  # the ids that a group had then
        self._not_before_s: dict[object, float] = {}
        self._next_look_s, self._has_news = -math.inf, False
        self._pool = ThreadPoolExecutor(MAX_PODS)
        self._starting: dict[str, Future[None]] = {}  # by run id
        self.stop = threading.Event()
        self.views: dict[str, GroupView] = {}  # the last look at each group that was kept
        self.obstacles: dict[str, str] = {}  # by run id: why this keeper cannot start it
        self.failure: MayflyError | None = None  # of the last look

    def __enter__(self) -> "Keeper":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop.set()
        self._pool.shutdown()  # a create that is under way is seen to its end
        for group in self._doubts if self._name.startswith(keepers.LOOPING) else ():
            keepers.unmark(self._fleet, group, self._name)

    def run(self) -> None:
        """Until every group is over, or can go no further with this keeper, or `stop` is set."""
        clock = self._fleet.clock
        while not self.stop.is_set():
            self.look()
            if self._is_done():
                break
            sleep_unless(self.stop, self._next_look_s - clock.monotonic(), clock)

    def look_if_due(self) -> None:
        """For a caller with a loop of its own. It raises where `run` would return early."""
        if self._fleet.clock.monotonic() >= self._next_look_s:
            self.look()
            if self._is_done():
                self.raise_obstacles()

    def finish_if_over(self) -> None:
        """Tidy up and send the summary, unless some run of the group goes on."""
        self.look()
        runs = [each.run for view in self.views.values() for each in view.latest]
        if all(run.is_over and not run.retry_is_due for run in runs):
            self._is_once = True
            self.run()

    def raise_obstacles(self) -> None:
        queued = {a.id for view in self.views.values() for a in view.latest if a.run.is_queued}
        if problems := {problem for i, problem in self.obstacles.items() if i in queued}:
            raise ConfigError(" ".join(sorted(problems)))

    def look(self) -> None:
        began_s, self.failure, self._has_news = self._fleet.clock.monotonic(), None, False
        self._collect_starts()
        try:
            for group, run_ids in self._groups.run_ids().items():
                if self._only in (None, group) and self._passed_over.get(group) != run_ids:
                    self._has_news |= self._keep_or_forget(group, run_ids)
        except MayflyError as error:
            self._note_failure(error, *self._doubts)
        pause_s = WHEN_IN_DOUBT_S if any(self._doubts.values()) else LOOK_EVERY_S
        self._next_look_s = began_s + (0 if self._has_news and not self.failure else pause_s)

    def _keep_or_forget(self, group: str, run_ids: Sequence[str]) -> bool:
        try:
            return self._keep(group, run_ids)
        except MayflyError as error:
            self._note_failure(error, group)
            return False

    def _note_failure(self, error: MayflyError, *groups: str) -> None:
        self.failure = error
        self._fleet.reporter.warn(f"Nothing is decided while this lasts: {error}")
        for doubts in filter(None, map(self._doubts.get, groups)):
            doubts.forget()

    def _keep(self, group: str, run_ids: Sequence[str]) -> bool:
        """Returns whether it has changed a record, so that the next step can follow at once."""
        fleet, listed_since = self._fleet, self._fleet.pods.mark()
        being_started = set(self._starting)  # before the look, which may be of a half-made pod
        view = self._groups.view(group, run_ids)
        if not (self._only or group in self.views or self._is_worth_keeping(view)):
            self._passed_over[group] = run_ids
            return False
        self.views[group], doubts = view, self._doubts.setdefault(group, Doubts(fleet))
        if in_doubt(view) or self._is_time_for(("mark", group), MARK_EVERY_S):
            keepers.mark(fleet, group, self._name)  # it also shows that the store takes writes
        if doubts.weigh(view):
            return True
        if view.is_whole and (
            retries.queue_retries(fleet, view) | retries.cancel_stranded(fleet, view)
        ):
            return True
        is_over = self._is_over(view)
        suspects = tidying.suspects(fleet, view, listed_since, being_started)
        if due := [p for p in suspects if self._is_time_for((p.id, is_over), TRY_AGAIN_AFTER_S)]:
            tidying.tidy(fleet, view, due)
            return True
        if view.is_whole:
            self._start_what_is_due(view, being_started)
        self._teller.tell_of_runs(view)
        if is_over and not being_started & view.attempts.keys():
            self._teller.sum_up(view)
            keepers.unmark(fleet, group)
            self._passed_over[group] = run_ids
            del self._doubts[group]
        return False

    def _is_worth_keeping(self, view: GroupView) -> bool:
        recent = (
            a for a in view.latest if view.moment - (a.run.finished_at or view.moment) < RECENT
        )
        return (
            not self._is_over(view, counts_losses=False)
            or any(each.launch.keeping or each.run.status == Status.LOST for each in recent)
            or view.group in keepers.marked_groups(self._fleet)
        )

    def _is_over(self, view: GroupView, counts_losses: bool = True) -> bool:
        for run in (each.run for each in view.latest):
            if run.retry_is_due or not run.is_over:
                return False
        for pod in (pod for pod in view.pods if not pod.run.is_keeper):
            run = pod.run
            is_recent = view.moment - (run.finished_at or view.moment) < ASK_FOR
            may_be_up = (
                run.pod_state == PodState.UNKNOWN and is_recent and is_visible_here(pod.launch)
            )
            if (run.has_live_pod or may_be_up) and not run.liveness(view.moment).is_held:
                return False
        return view.is_whole and not (counts_losses and (view.unsure or in_doubt(view)))

    def _start_what_is_due(self, view: GroupView, being_started: set[str]) -> None:
        """Runs that are alike start together, so that they do not go for the same offers."""
        alike: dict[object, list[Batch]] = {}
        for batch in starting.batches_in_turn(view):
            first = batch[0]
            is_paused = self._not_before_s.get(first.id, 0) > self._fleet.clock.monotonic()
            is_paused |= not self._is_once and starting.is_pausing(view, batch)
            if not (is_paused or first.id in being_started):
                alike.setdefault((first.terms.round, first.run.model), []).append(batch)
        for batches in alike.values():
            ids = [each.id for batch in batches for each in batch]
            self._starting |= dict.fromkeys(ids, self._pool.submit(self._start, view, batches))

    def _start(self, view: GroupView, batches: Sequence[Batch]) -> None:
        runs, pause_s = [each.run for batch in batches for each in batch], 0.0
        try:
            starting.start(self._fleet, view, batches, self.stop)
            for run in runs:
                self.obstacles.pop(run.run_id, None)
        except ConfigError as error:
            problem = f"This keeper cannot start {runs[0].name}. {error}"
            pause_s = TRY_AGAIN_AFTER_S
            self.obstacles |= {run.run_id: problem for run in runs}
            self._fleet.reporter.warn(problem)
            with contextlib.suppress(MayflyError):
                self._teller.tell_of_obstacle(runs[0], problem)
        except MayflyError as error:
            self._fleet.reporter.warn(f"{runs[0].name} stays queued for now. {error}")
            pause_s = AFTER_AN_OUTAGE_S
        if self._is_once:  # it tries each run once, and leaves the waiting to its next call
            pause_s = math.inf
        for run in runs:
            self._not_before_s[run.run_id] = self._fleet.clock.monotonic() + pause_s

    def _collect_starts(self) -> None:
        for run_id, future in list(self._starting.items()):
            if future.done():
                del self._starting[run_id]
                future.result()  # raises only for a bug

    def _is_done(self) -> bool:
        if self._starting or self._has_news or any(self._doubts.values()):
            return False
        views = [self.views[group] for group in self._doubts]
        if self._is_once:  # it stays for a start that has only just failed
            return bool(self.failure) or not any(view.unsure for view in views)
        return not self.failure and all(map(self._is_stuck, views))

    def _is_stuck(self, view: GroupView) -> bool:
        """Whether all that is left of the group waits for what this keeper cannot start."""
        in_turn = [batch[0].id in self.obstacles for batch in starting.batches_in_turn(view)]
        at_work = (
            a.run.retry_is_due or not (a.run.is_over or a.run.is_queued) for a in view.latest
        )
        return bool(in_turn) and all(in_turn) and not any(at_work)

    def _is_time_for(self, what: object, every_s: float) -> bool:
        now_s = self._fleet.clock.monotonic()
        if is_time := now_s >= self._not_before_s.get(what, -math.inf):
            self._not_before_s[what] = now_s + every_s
        return is_time
