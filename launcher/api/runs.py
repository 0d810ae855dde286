"""Runs that exist: their status, logs and outputs, their limits, and a shell on their pods."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple, Unpack

from agent.core import layout
from agent.core.clock import SYSTEM_CLOCK
from agent.core.errors import MayflyError
from agent.core.records.model import Status
from agent.core.records.run import Result
from launcher.api.client import Client
from launcher.api.names import Name, Names, flattened, word_for
from launcher.base.errors import ConfigError
from launcher.files.snapshot import RESULTS_DIRECTORY
from launcher.project.schema import MAX_DURATION_S
from launcher.runs.extend import extend_run
from launcher.runs.fetch import Fetched, Listed, Wanted, fetch_run, list_run
from launcher.runs.keepers import keepers_of, with_keeper_warnings
from launcher.runs.lineage import with_older_lineages
from launcher.runs.logs import LogReader, LogsSideBySide, log_of, log_tail
from launcher.runs.order import in_order, latest_attempts
from launcher.runs.provenance import with_provenance
from launcher.runs.run_filter import Filters, RunFilter
from launcher.runs.scores import comparable, winners
from launcher.runs.status import RunStatus
from launcher.runs.wait import wait_for_pods_to_go, wait_for_runs

RECENT_RUNS = 20
RECENT_FOR = timedelta(days=7)
MAX_COST = 1e6

OnLog = Callable[[bytes], None]


class FetchedRuns(NamedTuple):
    is_group: bool
    fetched: list[Fetched]
    errors: list[MayflyError]  # of the runs of a group that could not be fetched
    has_failed: bool  # there is an error, or a run ended without saving all its outputs


class RunClient(Client):
    def status(
        self, *names: Names, everything: bool = False, **filters: Unpack[Filters]
    ) -> list[RunStatus]:
        """Those runs and groups. With no name, the live runs, the latest group and recent runs.

        With a filter and no name, every run that passes it. Runs that are named one by one come
        with their `provenance`.
        """
        if (wanted := RunFilter(self.fleet.clock.now(), **filters)).is_set:
            return wanted.apply(self.status(*names, everything=True), self.reporter)
        if names:
            runs = self.select(*names)
            is_list = len(runs) > sum(isinstance(name, str | RunStatus) for name in names)
            return runs if is_list else with_provenance(self.fleet, runs)
        found = filter(self.fleet.covers, self.fleet.survey().runs)
        runs = self._completed(in_order(r for r in found if r.role.is_listed and not r.removed))
        return runs if everything else live_and_recent(runs, self.fleet.clock.now())

    def select(self, *names: Names) -> list[RunStatus]:
        """Those runs and groups. With no name, the project's latest group."""
        flat = flattened(names)
        ids = [name.run_id for name in flat if isinstance(name, RunStatus)]
        words = [word_for(name) for name in flat if not isinstance(name, RunStatus)]
        named = self.fleet.select(words) if words or not names else []
        return self._completed(self.fleet.statuses(ids) + named)

    def keepers(self, runs: Sequence[RunStatus]) -> list[RunStatus]:
        """The runs of the pods that `keeper=True` rented for these runs."""
        return keepers_of(self.fleet, runs)

    def status_reader(
        self, *names: Names, everything: bool = False
    ) -> Callable[[], list[RunStatus]]:
        """A function that returns the runs as they stand, for polling.

        With no name, it returns the latest group and every group that it has seen with a live run.
        """
        if names:
            return partial(self.select, *names)
        if everything:
            return partial(self.status, everything=True)
        groups: set[str | None] = set()

        def read() -> list[RunStatus]:
            runs = self.status(everything=True)
            groups.update(run.group for run in runs if not run.is_over or run is runs[-1])
            return latest_attempts(run for run in runs if run.group in groups)

        return read

    def wait(
        self, *names: Names, timeout_s: float | None = None, on_log: OnLog | None = None
    ) -> list[RunStatus]:
        """Waits until these runs, or the latest group, are over, however they end.

        `on_log` gets each new piece of their logs.
        """
        return wait_for_runs(self.fleet, self.select(*names), on_log, timeout_s)

    def wait_for_pods(
        self, runs: Sequence[RunStatus], on_log: OnLog | None = None
    ) -> list[RunStatus]:
        """Like `wait`, and then deletes each finished pod that does not end itself."""
        return wait_for_pods_to_go(self.fleet, wait_for_runs(self.fleet, runs, on_log))

    def result(self, run: RunStatus) -> Result | None:
        """The record that the run's agent wrote at its end, if there is one."""
        return self.fleet.records(run.run_id).result()

    def logs(self, run: Name, *, node: int | None = None) -> str:
        """The log so far. Each line of a group's or a cluster's has a prefix that says whose it is.

        `node` selects one node of a cluster. To follow a log, give `wait` an `on_log`.
        """
        return b"".join(self.log_pieces(run, node=node)).decode(errors="replace")

    def log_pieces(self, run: Name, *, node: int | None = None) -> Iterator[bytes]:
        """The bytes of `logs`, read from the store a piece at a time."""
        runs, store = self.fleet.select([word_for(run)]), self.fleet.store
        if len(runs) != 1 or (runs[0].nodes > 1 and node is None):
            return LogsSideBySide(store, runs).read_new(runs)
        return LogReader(store, layout.node(log_of(runs[0]), node or 0)).read_new()

    def log_tail(self, run: RunStatus) -> list[str]:
        """The last few lines of the log."""
        return log_tail(self.fleet.store, run)

    def best(self, *names: Names, count: int = 1) -> list[RunStatus]:
        """The runs with the best scores, the best first. With no name, of the latest group.

        A run that diverged, failed or was pruned is never among them. One that goes on may be.
        """
        if count < 1:
            raise ConfigError(f"The number of best runs must be 1 or more, not {count}.")
        runs = self.select(*names)
        if not (found := winners(runs)):
            why = "each has diverged, failed or been stopped"
            if all(run.score is None for run in runs):
                why = "none has a score. `launcher status RUN` shows the metrics that a run has"
            raise MayflyError(f"No run of {runs[0].group} is the best: {why}.")
        if going := sum(not run.is_over for run in runs):
            self.reporter.warn(f"The best may yet change: {going} of the runs have not ended.")
        return found[:count]

    def files(
        self,
        run: Name,
        *,
        checkpoints: bool = False,
        unproven: bool = False,
        code: bool = False,
        include: str | Sequence[str] = (),
    ) -> Listed:
        """The paths and sizes of what `fetch` would get."""
        return list_run(
            self.fleet, self._current(run), _wanted(checkpoints, unproven, code, include)
        )

    def fetch(
        self,
        run: Name,
        directory: str | Path | None = None,
        *,
        checkpoints: bool = False,
        unproven: bool = False,
        code: bool = False,
        include: str | Sequence[str] = (),
    ) -> Fetched:
        """Puts one run's outputs in a directory, by default mayfly-results/RUN.

        With `include`, only the files that match one of those patterns, written as in .gitignore.
        With `code`, the code that the run was given, in place of its outputs.
        """
        run, wanted = self._current(run), _wanted(checkpoints, unproven, code, include)
        folder = run.run_id + "-checkpoints" * wanted.checkpoints + "-code" * code
        target = Path(directory or Path(RESULTS_DIRECTORY, folder))
        return fetch_run(self.fleet, run, target, wanted)

    def fetch_all(
        self,
        name: str,
        directory: str | Path | None = None,
        *,
        checkpoints: bool = False,
        unproven: bool = False,
        code: bool = False,
        include: str | Sequence[str] = (),
        best: int | None = None,
    ) -> FetchedRuns:
        """Like `fetch`, but also for a group, each of whose runs gets a folder named by its id.

        With `best`, only that many winners.
        """
        _wanted(checkpoints, unproven, code, include)  # refuses once, not for each run
        runs = self.select(name) if best is None else self.best(name, count=best)
        is_group = best is not None or runs[0].group == name or len(runs) > 1
        group_folder = Path(
            directory or Path(RESULTS_DIRECTORY, layout.component(name) + "-code" * code)
        )
        fetch = partial(
            self.fetch, checkpoints=checkpoints, unproven=unproven, code=code, include=include
        )
        fetched, errors, lacks_outputs = [], [], False
        for run in runs:
            try:
                fetched.append(fetch(run, group_folder / run.run_id if is_group else directory))
            except MayflyError as error:
                if not is_group:
                    raise
                errors.append(error)
            else:
                should_be_complete = run.is_over and run.status != Status.LOST
                lacks_outputs |= should_be_complete and not fetched[-1].complete
        return FetchedRuns(is_group, fetched, errors, lacks_outputs or bool(errors))

    def extend(
        self,
        run: Name,
        *,
        by_s: float | None = None,
        max_runtime_s: float | None = None,
        max_cost: float | None = None,
    ) -> RunStatus:
        """Raises the limits of a live run.

        `by_s` adds time under the limit that would end it first, or holds a failed pod for longer.
        The other two are new totals, and cannot be combined with `by_s`.
        """
        if bool(by_s) == bool(max_runtime_s or max_cost):
            raise ConfigError("Give by_s, or else max_runtime_s, max_cost or both.")
        by_s = _checked("by_s", by_s, MAX_DURATION_S)
        max_runtime_s = _checked("max_runtime_s", max_runtime_s, MAX_DURATION_S)
        max_cost = _checked("max_cost", max_cost, MAX_COST)
        run_id = self.fleet.resolve(word_for(run))
        self.reporter.say(extend_run(self.fleet, run_id, by_s, max_runtime_s, max_cost))
        return self.fleet.status(run_id)

    def ssh_command(
        self,
        run: Name,
        command: str | Sequence[str] = (),
        *,
        node: int = 0,
        identity: Path | None = None,
    ) -> list[str]:
        """Has the pod start an sshd, and returns the arguments of an `ssh` that reaches it."""
        from launcher.runs.ssh import ssh_command

        status = self._one(run)
        words = [command] if isinstance(command, str) else command
        argv = ssh_command(self.fleet, status, node, identity, words)
        is_held = status.liveness(self.fleet.clock.now()).is_held
        if is_held and status.held_until and not command:
            until = f"{status.held_until.astimezone():%H:%M}"
            self.reporter.say(f"It is held until {until}; see `launcher extend --by`.")
        return argv

    def _completed(self, runs: list[RunStatus]) -> list[RunStatus]:
        return with_keeper_warnings(self.fleet, comparable(with_older_lineages(self.fleet, runs)))

    def _current(self, run: Name) -> RunStatus:
        return run if isinstance(run, RunStatus) and run.is_over else self._one(run)

    def _one(self, run: Name) -> RunStatus:
        return self.fleet.status(self.fleet.resolve(word_for(run)))


def live_and_recent(runs: Sequence[RunStatus], moment: datetime | None = None) -> list[RunStatus]:
    """Which of `runs`, oldest first, `status` shows. Each with a pod is shown, since it bills."""
    moment = moment or SYSTEM_CLOCK.now()
    recent = {run.run_id for run in runs[-RECENT_RUNS:] if moment - run.created_at < RECENT_FOR}
    return [
        run
        for run in runs
        if not run.liveness(moment).is_at_rest
        or run.retry_is_due
        or run.run_id in recent
        or (run.group or run.run_id) == (runs[-1].group or runs[-1].run_id)
    ]


def _checked(name: str, value: object, most: float) -> float | None:
    """A plain float, since the value goes into a record that the agent must be able to read."""
    if value is None:
        return None
    if not (isinstance(value, int | float) and 0 <= value <= most):
        raise ConfigError(f"{name} must be a number from 0 to {most:,.0f}, not {value!r}.")
    return float(value)


def _wanted(checkpoints: bool, unproven: bool, code: bool, include: str | Sequence[str]) -> Wanted:
    if code and (checkpoints or unproven):
        raise ConfigError("Fetch either the code or the checkpoints, each into its own folder.")
    patterns = [include] if isinstance(include, str) else include
    return Wanted(checkpoints or unproven, unproven, patterns, code)
