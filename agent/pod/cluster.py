"""Watches the other nodes of a cluster through their records in the store."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from agent.clouds import own_pod
from agent.core import layout
from agent.core.errors import RecordError, StoreError
from agent.core.records import pod_env
from agent.core.records.budget import allowance
from agent.core.records.model import Phase, Reason, Status, traits_of
from agent.core.records.run import Control, Outcome, Result, RunRecords, Spec, State
from agent.core.store.base import Store, takes_writes
from agent.pod.services import PodServices
from agent.runtime.background import Tolerant
from agent.runtime.stop import RESUME_ADVICE

log = structlog.get_logger()

LOOK_EVERY_S = 1.5
ASK_CLOUD_EVERY_S = 10.0
AWAIT_POLL_S = 0.1
MAX_READERS = 16
# PyTorch notices a dead peer by itself, so this only has to catch what it misses.
SILENT_AFTER_S = 600.0
LOST = Outcome.failed(Reason.NODE_LOST, f"It is gone or silent. {RESUME_ADVICE}")


@dataclass
class _Peer:
    changed_at: float  # when its state last changed, on this node's monotonic clock
    state: State | None = None
    result: Result | None = None
    is_down: bool = False

    @property
    def outcome(self) -> Outcome | None:
        if result := self.result:
            return Outcome(result.status, result.reason, result.detail, result.exit_code)
        return self.state.outcome if self.state else None


class Cluster:
    """Node 0 watches all the others. They watch only node 0, for as long as it speaks for all."""

    def __init__(self, pod: PodServices) -> None:
        self._pod, self._clock, self._node = pod, pod.clock, pod.env.node
        self._store: Store | None = None
        self._spec: Spec | None = None
        others = [node for node in range(pod.env.nodes) if node != self._node]
        self._peers = {node: _Peer(pod.started_at) for node in others}
        self._watched = others if self._node == 0 else [0]
        self._asked_at = pod.started_at  # when the cloud was last asked
        self._outage_at = pod.started_at  # when the store last failed
        self._limit_at = pod.started_at  # when node 0 reaches its budget
        self._ask_cloud = Tolerant("cluster", self._find_nodes_that_are_down)

    def watch(self, store: Store, spec: Spec | None) -> None:
        """Start to read the others' records in the background."""
        self._store, self._spec = store, spec
        self._pod.scheduler.repeat("peers", self._look, LOOK_EVERY_S, threading.Event())

    def check(self) -> Outcome | None:
        """The guard that stops this node when another has failed, or is lost."""
        for node in self._watched:
            peer = self._peers[node]
            outcome = peer.outcome or (LOST if self._is_lost(peer) else None)
            if outcome and outcome.status != Status.SUCCEEDED:
                return Outcome.failed(Reason.NODE_FAILED, f"Stopped because node {node} had ended.")
        return None

    def await_ready(self, start_timeout_s: float) -> None:
        """Wait for the others to pull and set up, which can outlast torchrun's own timeout.

        Node 0 waits for all, and they wait for it to begin training. Raises RunStoppedError.
        """
        began = self._clock.monotonic()
        if self._node == 0:
            awaited, ready = list(self._peers), [Phase.WAITING, Phase.TRAINING]
        else:
            awaited, ready = [0], [Phase.TRAINING]
        while True:
            self._pod.stop.raise_if_stopped()
            states = {node: self._peers[node].state for node in awaited}
            if all(state and (state.outcome or state.phase in ready) for state in states.values()):
                return
            absent = [node for node, state in states.items() if state is None]
            if absent and self._clock.monotonic() - began > start_timeout_s:
                self._peers[absent[0]].is_down = True
            self._pod.scheduler.pause()

    def await_saved(self, keep_alive: Callable[[], object] = lambda: None) -> None:
        """Return when no other node can have results left that it may still save.

        A signal does not end the wait, because it may announce only this container's restart.
        """
        timeout_s = self._pod.env.upload_timeout_s
        for node, peer in self._peers.items():
            if not (peer.result or node in self._watched):
                self._watch_all()
            while not (peer.result or peer.is_down):
                if self._clock.monotonic() - self._silent_since(node) > timeout_s:
                    log.warning("node_silent", node=node)
                    peer.is_down = True
                keep_alive()
                self._clock.sleep(AWAIT_POLL_S)
            if node == 0 and peer.result and peer.result.outputs_complete:
                return  # node 0 says that only when every node has saved

    def result_of(self, node: int) -> Result | None:
        """Another node's result, once it has been read. None for this node itself."""
        return self._peers[node].result if node in self._peers else None

    def warnings(self) -> list[str]:
        """The other nodes' warnings, each with its node's number."""
        reports = {node: peer.result or peer.state for node, peer in self._peers.items()}
        return [
            f"Node {node}: {text}"
            for node, report in reports.items()
            if report
            for text in report.warnings or ()
        ]

    def conclude(self, own: Outcome) -> tuple[Outcome, bool]:
        """For node 0: how the whole run ended, and whether the others' outputs are complete."""
        outcomes = {0: own} | {node: peer.outcome or LOST for node, peer in self._peers.items()}
        complete = all(p.result and p.result.outputs_complete for p in self._peers.values())
        return first_cause(outcomes), complete

    def _is_lost(self, peer: _Peer) -> bool:
        silent_s = self._clock.monotonic() - max(peer.changed_at, self._outage_at)
        return peer.is_down or (peer.state is not None and silent_s > SILENT_AFTER_S)

    def _silent_since(self, node: int) -> float:
        """Node 0 often works on alone. Until its budget ends, an outage excuses its silence."""
        peer = self._peers[node]
        if node == 0 and peer.state and not peer.outcome:
            return max(peer.changed_at, min(self._outage_at, self._limit_at))
        return peer.changed_at

    def _look(self) -> None:
        with ThreadPoolExecutor(MAX_READERS) as pool:
            list(pool.map(self._read, [n for n in self._watched if not self._peers[n].result]))
        moment, peers = self._clock.monotonic(), [self._peers[node] for node in self._watched]
        if moment - self._asked_at > ASK_CLOUD_EVERY_S and any(
            not peer.result and moment - peer.changed_at > ASK_CLOUD_EVERY_S for peer in peers
        ):
            self._asked_at = moment
            self._ask_cloud()
            if self._store and not takes_writes(self._store):  # then a working node looks silent
                self._outage_at = self._clock.monotonic()
        outcome = self._peers[0].outcome if self._node else None
        if outcome and outcome.status == Status.SUCCEEDED:
            self._watch_all()  # node 0 no longer stops for the others' failures

    def _watch_all(self) -> None:
        for node in self._peers.keys() - {*self._watched}:
            self._peers[node].changed_at = self._clock.monotonic()
        self._watched = list(self._peers)

    def _read(self, node: int) -> None:
        assert self._store
        peer = self._peers[node]
        records = RunRecords(self._store, layout.node(self._pod.env.run_id, node))
        try:
            if (state := records.state()) != peer.state:
                peer.state, peer.changed_at = state, self._clock.monotonic()
                if node == 0:  # `launcher extend` may have moved its limit
                    self._limit_at = self._clock.monotonic() + self._time_left_s(records)
            if state:  # its last heartbeat may not have said that it was ending
                peer.result = records.result()
        except StoreError:
            self._outage_at = self._clock.monotonic()
        except RecordError:
            pass  # that node counts as silent

    def _time_left_s(self, records: RunRecords) -> float:
        if (spec := self._spec) is None:
            return 0
        limits = (records.control() or Control()).applied_to(spec.limits)
        allowed_s = allowance(limits, float(self._pod.env.get(pod_env.PRICE, "0"))).seconds
        return allowed_s - (self._clock.now() - spec.created_at).total_seconds()

    def _find_nodes_that_are_down(self) -> None:
        for node in own_pod.nodes_that_are_down(self._pod.env) & self._peers.keys():
            # A node that has never reported may be missing only because it is yet to start.
            self._peers[node].is_down |= self._peers[node].state is not None


def first_cause(outcomes: Mapping[int, Outcome]) -> Outcome:
    """Pick the failure that says the most, since one node's death makes the others fail too."""
    failures = {node: o for node, o in outcomes.items() if o.status != Status.SUCCEEDED}
    if not failures:
        return outcomes[0]
    node, cause = min(
        failures.items(),
        key=lambda item: (
            item[1].reason == Reason.NODE_FAILED,
            traits_of(item[1].reason).may_be_an_echo,
        ),
    )
    return replace(cause, detail=f"Node {node}: {cause.detail}") if node else cause
