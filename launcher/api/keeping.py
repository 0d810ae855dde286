"""The keeper, which replaces lost pods and starts stages."""

from collections.abc import Sequence

from agent.core.errors import MayflyError
from launcher.api.names import Name, word_for
from launcher.api.runs import OnLog, RunClient
from launcher.base.errors import ConfigError
from launcher.base.signals import on_signals
from launcher.keeper.loop import Keeper
from launcher.project.project import PACKED_VARIABLES
from launcher.runs import keepers
from launcher.runs.status import RunStatus
from launcher.runs.wait import wait_for_pods_to_go, wait_for_runs


class KeepClient(RunClient):
    def keep(self, group: Name | None = None, *, once: bool = False) -> list[RunStatus]:
        """Keeps a group, or all the project's, until it is over. Returns the runs as they stand.

        With `once`, it does what is due now and returns. A run stands for its group.
        """
        kind = keepers.ON_POD if PACKED_VARIABLES in self.project.variables else keepers.LOOPING
        name = None if group is None else self._group_of(group)
        with Keeper(self.fleet, name, keepers.ONCE if once else kind) as keeper:
            with on_signals(lambda *_: keeper.stop.set()):
                keeper.run()
            if keeper.stop.is_set():
                raise KeyboardInterrupt
        if keeper.failure:
            raise MayflyError(f"Not all could be kept. {keeper.failure}")
        keeper.raise_obstacles()
        return [each.run for view in keeper.views.values() for each in view.latest]

    def keep_and_wait(
        self, runs: Sequence[RunStatus], on_log: OnLog | None = None
    ) -> list[RunStatus]:
        """Like `wait_for_pods`, and keeps their group meanwhile. The runs must be of one group."""
        with Keeper(self.fleet, runs[0].group) as keeper:
            ended = wait_for_runs(self.fleet, runs, on_log, keep=keeper.look_if_due)
            ended = wait_for_pods_to_go(self.fleet, ended)
            keeper.finish_if_over()
        wait_for_pods_to_go(self.fleet, keepers.keepers_of(self.fleet, ended))
        return ended

    def _group_of(self, name: Name) -> str:
        run = self.fleet.select([word_for(name)])[0]
        if run.project != self.project.name:
            raise ConfigError(f"{run.group} is of the project {run.project}. Keep it from there.")
        return run.group or ""
