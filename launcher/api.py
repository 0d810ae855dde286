"""Mayfly from Python. The commands are built on this, and docs/python.md describes it."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path

from agent.core.errors import MayflyError
from agent.core.records.run import now
from launcher.base.errors import ConfigError, WaitTimeoutError, did_you_mean
from launcher.base.reporter import Reporter
from launcher.base.terminal import TerminalReporter
from launcher.files.snapshot import RESULTS_DIRECTORY
from launcher.launch.payload import Payload
from launcher.launch.plan import plan_runs
from launcher.launch.spawn import Spawn
from launcher.launch.sweeps import Grid, several
from launcher.project.project import SETTINGS, Project
from launcher.providers.registry import region_of_volume
from launcher.runs.fetch import Fetched, fetch_run
from launcher.runs.fleet import Fleet, in_order
from launcher.runs.status import RunStatus
from launcher.runs.wait import wait_for_runs

__all__ = [
    "ConfigError",
    "Fetched",
    "Mayfly",
    "MayflyError",
    "Reporter",
    "RunStatus",
    "WaitTimeoutError",
]

RECENT_RUNS = 20
RECENT_FOR = timedelta(days=7)

Name = str | RunStatus  # of a run, a model or a group
Names = Name | Sequence[Name]


class Mayfly:
    """One project. Progress goes to stderr; what fails raises a MayflyError."""

    def __init__(
        self,
        config: str | Path | None = None,
        env_file: str | Path | None = None,
        store: str | None = None,
        *,
        reporter: Reporter | None = None,
    ) -> None:
        for file in filter(None, (config, env_file)):
            if not Path(file).is_file():
                raise ConfigError(f"{file} is not a file.")
        config_file, keys = (Path(file) if file else None for file in (config, env_file))
        reporter = reporter or TerminalReporter()
        self.fleet = Fleet(Project(config_file, keys, store, reporter, region_of_volume))

    def plan(
        self,
        models: Sequence[str] = (),
        command: str | Sequence[str] = (),
        *,
        configs: Sequence[str | Path] = (),
        grid: Grid | None = None,
        group: str | None = None,
        again: bool = False,
        manifest: Path | None = None,
        **settings: object,
    ) -> Spawn:
        """Checks a launch and finds its offers, changing nothing. Settings are spawn's flags."""
        for name in settings.keys() - SETTINGS.keys():
            raise ConfigError(f"There is no setting {name!r}.{did_you_mean(name, SETTINGS)}")
        project = self.fleet.project
        runs = plan_runs(
            project, several(models), several(command), settings, several(configs), grid
        )
        payload = Payload(project, runs)
        return Spawn(self.fleet, runs, payload, manifest, group, again)

    def spawn(
        self,
        models: Sequence[str] = (),
        command: str | Sequence[str] = (),
        *,
        configs: Sequence[str | Path] = (),
        grid: Grid | None = None,
        group: str | None = None,
        again: bool = False,
        **settings: object,
    ) -> list[RunStatus]:
        """Returns once every pod looks after itself. A run that got none comes back as failed."""
        launch = self.plan(
            models,
            command,
            configs=configs,
            grid=grid,
            group=group,
            again=again,
            manifest=None,
            **settings,
        )
        launch.go(await_start=True)
        if launch.interrupted.is_set():
            raise KeyboardInterrupt
        return launch.statuses()

    def status(self, *names: Names, everything: bool = False) -> list[RunStatus]:
        """With no name: the store's live runs, its latest group and its recent runs."""
        if names:
            return self._select(names)
        runs = in_order(r for r in self.fleet.statuses(self.fleet.run_ids()) if not r.is_pod)
        return runs if everything else live_and_recent(runs)

    def wait(
        self,
        *names: Names,
        timeout_s: float | None = None,
        on_log: Callable[[bytes], None] | None = None,
    ) -> list[RunStatus]:
        """Until they are over, however they end. With no name, the project's latest group."""
        return wait_for_runs(self.fleet, self._select(names), on_log, timeout_s)

    def fetch(
        self,
        run: Name,
        directory: str | Path | None = None,
        *,
        checkpoints: bool = False,
        unproven: bool = False,
    ) -> Fetched:
        """Puts one run's outputs in a directory, by default mayfly-results/RUN."""
        if isinstance(run, str) or not run.is_over:
            run = self.fleet.status(self.fleet.resolve(run if isinstance(run, str) else run.run_id))
        checkpoints = checkpoints or unproven
        default = Path(RESULTS_DIRECTORY, run.run_id + "-checkpoints" * checkpoints)
        return fetch_run(self.fleet, run, Path(directory or default), checkpoints, unproven)

    def _select(self, names: Sequence[Names]) -> list[RunStatus]:
        flat = [name for given in names for name in several(given)]
        ids = [name.run_id for name in flat if isinstance(name, RunStatus)]
        words = [name for name in flat if isinstance(name, str)]
        if len(ids) + len(words) < len(flat):
            raise ConfigError("A run is named by a string, or by its RunStatus.")
        return self.fleet.statuses(ids) + (self.fleet.select(words) if words or not names else [])


def live_and_recent(runs: Sequence[RunStatus]) -> list[RunStatus]:
    """`runs` are oldest first. One with a pod shows however old it is, since it bills."""
    recent = {run.run_id for run in runs[-RECENT_RUNS:] if now() - run.created_at < RECENT_FOR}
    return [
        run
        for run in runs
        if not run.is_over
        or run.pod_state.exists
        or run.run_id in recent
        or (run.group or run.run_id) == (runs[-1].group or runs[-1].run_id)
    ]
