"""The role of the agent on a keeper's pod."""

from __future__ import annotations

from agent.core.records.model import Status
from agent.core.records.run import Result
from agent.run.role import Role


class KeeperRole(Role):
    def notifies(self, result: Result) -> bool:
        """The keeper has sent its group's summary itself, so only its failure is news."""
        return result.status == Status.FAILED
