"""Starting runs: spawn, resume and up. Each has a plan, which changes nothing, as a first step."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from launcher.api.client import require_known_settings
from launcher.api.names import Name, Names, flattened, word_for
from launcher.api.runs import RunClient
from launcher.base.errors import ConfigError
from launcher.launch.guests import GuestSpawn
from launcher.launch.hosts import find_host
from launcher.launch.parameters import several
from launcher.launch.payload import Payload
from launcher.launch.planning import plan_runs
from launcher.launch.resume import plan_resume, plan_resumes
from launcher.launch.search.trials import Points, Search, Sweep, find_trials
from launcher.launch.spawn import Spawn
from launcher.launch.sweeps import Grid
from launcher.project.job_flags import JOB_FLAGS
from launcher.providers.offers import Offer
from launcher.runs.status import RunStatus

__all__ = ["GuestSpawn", "LaunchClient"]

_DOES_NOTHING = ["sleep", "2000000000"]


class LaunchClient(RunClient):
    def plan(
        self,
        models: Sequence[str] = (),
        command: str | Sequence[str] = (),
        *,
        configs: Sequence[str | Path] = (),
        grid: Grid | None = None,
        search: Search | None = None,
        samples: int | None = None,
        seed: int | None = None,
        points: Points | None = None,
        sweep: Sweep | None = None,
        group: str | None = None,
        again: bool = False,
        on: Name | None = None,
        manifest: Path | None = None,
        **settings: object,
    ) -> Spawn:
        """Checks a launch and finds its offers, changing nothing. Settings are spawn's flags."""
        require_launch_settings(settings)
        host = None if on is None else find_host(self.fleet, word_for(on))
        if host:
            settings = host.fitted(self.project, settings, manifest)
        trials = find_trials(
            self.project,
            settings,
            bool(command),
            search=search,
            samples=samples,
            seed=seed,
            points=points,
            sweep=sweep,
        )
        runs = plan_runs(
            self.project,
            several(models),
            several(command),
            settings,
            several(configs),
            grid,
            clock=self.fleet.clock,
            trials=trials,
        )
        if host:
            runs = [host.as_guest(run) for run in runs]
            return GuestSpawn(self.fleet, runs, Payload(self.project, runs), host, group)
        return Spawn(self.fleet, runs, Payload(self.project, runs), manifest, group, again)

    def spawn(
        self,
        models: Sequence[str] = (),
        command: str | Sequence[str] = (),
        *,
        configs: Sequence[str | Path] = (),
        grid: Grid | None = None,
        search: Search | None = None,
        samples: int | None = None,
        seed: int | None = None,
        points: Points | None = None,
        sweep: Sweep | None = None,
        group: str | None = None,
        again: bool = False,
        on: Name | None = None,
        **settings: object,
    ) -> list[RunStatus]:
        """Starts a run for each model, config and point of the grid.

        These are crossed with the points of `search`, `points` or `sweep`, if one is given.
        Returns once every pod looks after itself. A run that got no pod comes back as failed.
        With `on`, they take turns on the pod of that held or `up` run.
        """
        launch = self.plan(
            models,
            command,
            configs=configs,
            grid=grid,
            search=search,
            samples=samples,
            seed=seed,
            points=points,
            sweep=sweep,
            group=group,
            again=again,
            on=on,
            manifest=None,
            **settings,
        )
        return _start(launch)

    def plan_resume(
        self,
        run: Name,
        *,
        update: bool = False,
        unproven: bool = False,
        manifest: Path | None = None,
        **settings: object,
    ) -> Spawn:
        """Checks what `resume` would start for one run or group, changing nothing."""
        _check_for_resume(settings, update)
        return plan_resume(self.fleet, word_for(run), settings, update, unproven, manifest)

    def plan_resumes(
        self,
        *names: Names,
        update: bool = False,
        unproven: bool = False,
        manifest: Path | None = None,
        **settings: object,
    ) -> list[Spawn]:
        """The same for several, with a launch for each of their groups."""
        _check_for_resume(settings, update)
        words = [word_for(name) for name in flattened(names)]
        return plan_resumes(self.fleet, words, settings, update, unproven, manifest)

    def resume(
        self,
        run: Names,
        *more: Names,
        update: bool = False,
        unproven: bool = False,
        **settings: object,
    ) -> list[RunStatus]:
        """Continues runs, or groups' unsuccessful runs, from the last whole checkpoint.

        Returns the new runs, as `spawn` does. `update` uses the project's code and config as they
        are now. `unproven` also uses a last save that may be torn.
        """
        return start_all(
            self.plan_resumes(
                run, *more, update=update, unproven=unproven, manifest=None, **settings
            )
        )

    def plan_up(self, model: str = "up", **settings: object) -> Spawn:
        """Checks what `up` would rent, and that this machine has an SSH key to reach it with."""
        from launcher.runs.ssh import find_identity

        require_launch_settings(settings)
        find_identity(None)
        settings |= {"ssh": True, "nodes": 1, "keep_on_failure": 0, "retries": 0, "keeper": False}
        run, *others = plan_runs(
            self.project, [model], _DOES_NOTHING, settings, clock=self.fleet.clock
        )
        if others:
            raise ConfigError("`up` rents one pod, so --model takes one name.")
        without_resume_args = replace(run.settings, resume_args=None)
        run = dataclasses.replace(run, settings=without_resume_args, interactive=True)
        return Spawn(self.fleet, [run], Payload(self.project, [run]))

    def up(self, model: str = "up", **settings: object) -> RunStatus:
        """Rents a pod with the code and data in place, which ends once idle for `stall`."""
        (run,) = _start(self.plan_up(model, **settings))
        return run

    def choose_offers(self, launch: Spawn, choose: Callable[[list[Offer]], list[Offer]]) -> None:
        """Shows `choose` every offer that fits, and plans again with those that it returns."""
        launch.placement.shortlists = False
        launch.plan()
        requests = (request for each in launch.requests.values() for request in each)
        offers = {
            request.offer.id: request.offer
            for request in requests
            if request.offer and request.offer.gpu_count
        }
        launch.placement.picked = choose(list(offers.values()))
        launch.plan()


def require_launch_settings(settings: Mapping[str, object]) -> None:
    require_known_settings(name for name in settings if name not in JOB_FLAGS)


def _check_for_resume(settings: Mapping[str, object], update: bool) -> None:
    require_launch_settings(settings)
    if settings.get("data") and not update:
        raise ConfigError("A resumed run keeps its inputs, so --data needs --update.")


def start_all(launches: Sequence[Spawn]) -> list[RunStatus]:
    return [run for launch in launches for run in _start(launch)]


def _start(launch: Spawn) -> list[RunStatus]:
    launch.warn_unless_kept()
    launch.go(await_start=True)
    if launch.interrupted.is_set():
        raise KeyboardInterrupt
    return launch.statuses()
