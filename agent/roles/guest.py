"""The role of an agent that does a run which `spawn --on` has sent to a held pod."""

from __future__ import annotations

from collections.abc import Callable

import structlog

from agent.core.records.run import Spec
from agent.core.store.base import Store
from agent.core.transfer.progress import Progress
from agent.inputs.setup_terms import seems_to_build
from agent.roles.member import MemberRole

log = structlog.get_logger()

STALE_BUILD = (
    "`setup` was not repeated, so what it built or installed from your code lacks your edits. "
    "Install with `pip install -e`, or build in the command."
)


class GuestRole(MemberRole):
    """A member that brings its own code, and has the pod's project to itself."""

    installs = True  # it takes a moment if nothing has changed, which only uv can tell
    _warnings: tuple[str, ...] = ()

    def warnings_of_others(self) -> list[str]:
        return list(self._warnings)

    def fill_project(
        self, store: Store, spec: Spec, progress: Progress, may_install: Callable[[], None]
    ) -> None:
        lent = self._lent = self._project_to_lend(spec)
        lent.take_over(store, self._pod.env, progress)
        self.runs_setup = not lent.is_set_up
        if spec.setup and lent.is_set_up:
            log.info("setup_skipped", why="neither it nor the requirements have changed")
            self._warnings = (STALE_BUILD,) if lent.has_edits and seems_to_build(spec) else ()
