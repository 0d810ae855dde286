"""Starts the agent of a guest, as a shared pod does that of a member."""

from __future__ import annotations

import contextlib

from msgspec.structs import replace

from agent.core.errors import RecordError
from agent.core.records import pod_env
from agent.core.records.run import Member, Outcome, Result, RunRecords, Spec
from agent.core.store.base import Store
from agent.pod.history import start_patience_s
from agent.pod.services import PodServices
from agent.pod.shared_pod import MemberAgents
from agent.runtime.retry import retry_store
from agent.runtime.stop import Guard
from agent.runtime.workspace import Workspace


def guest_workspace(pod: PodServices, run_id: str) -> Workspace:
    return Workspace(pod.env.work_dir, run_id, shared_project=pod.workspace.project, is_guest=True)


class GuestAgent(MemberAgents):
    def __init__(
        self, pod: PodServices, store: Store, host: Spec, run_id: str, why_stop: Guard
    ) -> None:
        """The pod's own run is over, so its reason to stop is stale. `why_stop` replaces that."""
        # With a hold in the limits, a failed guest's files stay for `launcher ssh`.
        limits = replace(host.limits, keep_on_failure_s=1)
        alone = replace(host, members=[Member(run_id)], lanes=1, isolate=False, limits=limits)
        super().__init__(pod, store, replace(alone, fail_fast=False))
        self._pod, self._records, self._guard = pod, RunRecords(store, run_id), why_stop

    def workspace_of(self, member: Member) -> Workspace:
        return guest_workspace(self._pod, member.run_id)

    def _why_stop(self) -> Outcome | None:
        return self._guard()

    def _result_of(self, member: Member) -> Result | None:
        """The launcher has only just widened the pod's store key for this run."""
        retry_store(self._pod.refresh_keys, self._pod.clock, start_patience_s(self._env))
        return super()._result_of(member)

    def _inherited(self) -> dict[str, str]:
        """A guest gets only the secrets that it lists, since it masks no others."""
        unlisted = set(self._spec.secrets)
        with contextlib.suppress(RecordError):  # its agent reports that
            own = retry_store(self._records.spec, self._pod.clock, start_patience_s(self._env))
            unlisted.difference_update(own.secrets if own else ())
        variables = {n: value for n, value in super()._inherited().items() if n not in unlisted}
        return {**variables, pod_env.IS_GUEST: "1"}
