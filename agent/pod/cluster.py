"""The other nodes of a cluster, as the store shows them. One's failure ends all."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import structlog
from msgspec.structs import replace

from agent.clouds import own_pod
from agent.core import layout
from agent.core.errors import RecordError, StoreError
from agent.core.records import pod_env
from agent.core.records.budget import allowance
from agent.core.records.model import Phase, Reason, Status, traits_of
from agent.core.records.pod_env import PodEnv
from agent.core.records.run import Control, Outcome, Result, RunRecords, Spec, State, now
from agent.core.store.base import Store, takes_writes
from agent.runtime.background import Tolerant, keep_doing
from agent.runtime.stop import Stop

log = structlog.get_logger()

LOOK_EVERY_S = 1.5
ASK_PROVIDER_EVERY_S = 10.0
# PyTorch notices a dead peer by itself, so this only has to catch what it misses.
SILENT_AFTER_S = 600.0
RESTARTED = Outcome.failed(
    Reason.NODE_LOST, "Its container died. Go on with `launcher resume RUN`."
)
LOST = Outcome.failed(Reason.NODE_LOST, "It is gone or silent. Go on with `launcher resume RUN`.")


@dataclass
class _Peer:
    state: State | None = None
    result: Result | None = None
    is_down: bool = False
    changed_at: float = field(default_factory=time.monotonic)

    @property
    def outcome(self) -> Outcome | None:
        if result := self.result:
            return Outcome(result.status, result.reason, result.detail, result.exit_code)
        return self.state.outcome if self.state else None


class Cluster:
    """Node 0 watches all the others, and they watch it, until they have to know more."""

    def __init__(self, pod: PodEnv, stop: Stop) -> None:
        self._pod, self._stop = pod, stop
        self._store: Store | None = None
        self._spec: Spec | None = None
        self._peers = {node: _Peer() for node in range(pod.nodes) if node != pod.node}
        self._watched = list(self._peers) if pod.node == 0 else [0]
        self._asked_at = self._limit_at = self._outage_at = time.monotonic()
        self._ask_provider = Tolerant("cluster", self._find_nodes_that_are_down)

    def watch(self, store: Store, spec: Spec | None) -> None:
        self._store, self._spec = store, spec
        keep_doing("peers", self._look, LOOK_EVERY_S, threading.Event())

    def check(self) -> Outcome | None:
        """A guard."""
        for node in self._watched:
            peer = self._peers[node]
            silent_s = time.monotonic() - max(peer.changed_at, self._outage_at)
            is_lost = peer.is_down or (peer.state and silent_s > SILENT_AFTER_S)
            if (
                outcome := peer.outcome or (is_lost and LOST)
            ) and outcome.status != Status.SUCCEEDED:
                return Outcome.failed(Reason.NODE_FAILED, f"Stopped because node {node} had ended.")
        return None

    def all_ready(self, start_timeout_s: float) -> Outcome | None:
        """Waits for the others to pull and set up, which torchrun's own timeout would not."""
        began, awaited, ready = time.monotonic(), list(self._peers), [Phase.WAITING, Phase.TRAINING]
        if self._pod.node:  # node 0 gives the word, by beginning
            awaited, ready = [0], [Phase.TRAINING]
        while not (outcome := self._stop.outcome):
            states = {node: self._peers[node].state for node in awaited}
            if all(state and (state.outcome or state.phase in ready) for state in states.values()):
                return None
            absent = [node for node, state in states.items() if state is None]
            if absent and time.monotonic() - began > start_timeout_s:
                self._peers[absent[0]].is_down = True
            self._stop.pause()
        return outcome

    def await_saved(self, while_waiting: Callable[[], object] = lambda: None) -> None:
        """Returns when no other node can have results left that it may still save.

        A signal does not end the wait: it may be this container's restart alone.
        """
        for node, peer in self._peers.items():
            if not (peer.result or node in self._watched):
                self._watch_all()
            while not (peer.result or peer.is_down):
                if time.monotonic() - self._silent_since(node) > self._pod.upload_timeout_s:
                    log.warning("node_silent", node=node)
                    peer.is_down = True
                while_waiting()
                time.sleep(0.1)
            if node == 0 and peer.result and peer.result.outputs_complete:  # of every node
                return

    def disown(self) -> None:
        """This is a second cluster from one create: the nodes in the store are another's."""
        self._peers, self._watched = {}, []

    def _silent_since(self, node: int) -> float:
        """Node 0 often works on alone, and then outlasts an outage as a single pod would."""
        peer = self._peers[node]
        if node == 0 and peer.state and not peer.outcome:
            return max(peer.changed_at, min(self._outage_at, self._limit_at))
        return peer.changed_at

    @property
    def main_result(self) -> Result | None:
        return self._peers[0].result if self._pod.node else None

    def warnings(self) -> list[str]:
        """On node 0, which speaks for the run."""
        reports = {node: peer.result or peer.state for node, peer in self._peers.items()}
        return [f"Node {n}: {text}" for n, r in reports.items() if r for text in r.warnings or ()]

    def conclude(self, own: Outcome) -> tuple[Outcome, bool]:
        """On node 0: how the whole run ended, and whether the others' outputs are complete."""
        outcomes = {0: own} | {node: peer.outcome or LOST for node, peer in self._peers.items()}
        complete = all(p.result and p.result.outputs_complete for p in self._peers.values())
        return first_cause(outcomes), complete

    def _look(self) -> None:
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(self._read, [n for n in self._watched if not self._peers[n].result]))
        moment, peers = time.monotonic(), [self._peers[node] for node in self._watched]
        if moment - self._asked_at > ASK_PROVIDER_EVERY_S and any(
            not peer.result and moment - peer.changed_at > ASK_PROVIDER_EVERY_S for peer in peers
        ):
            self._asked_at = moment
            self._ask_provider()
            if self._store and not takes_writes(self._store):  # then a working node looks silent
                self._outage_at = time.monotonic()
        if (
            self._pod.node
            and (outcome := self._peers[0].outcome)
            and outcome.status == Status.SUCCEEDED
        ):
            self._watch_all()  # node 0 no longer passes on the others' failures

    def _watch_all(self) -> None:
        for node in self._peers.keys() - {*self._watched}:
            self._peers[node].changed_at = time.monotonic()
        self._watched = list(self._peers)

    def _read(self, node: int) -> None:
        assert self._store
        peer = self._peers[node]
        records = RunRecords(self._store, layout.node(self._pod.run_id, node))
        try:
            if (state := records.state()) != peer.state:
                peer.state, peer.changed_at = state, time.monotonic()
                if node == 0:  # `extend` may have moved it
                    self._limit_at = time.monotonic() + self._time_left_s(records)
            if state:  # its last heartbeat may not have said that it was ending
                peer.result = records.result()
        except StoreError:
            self._outage_at = time.monotonic()
        except RecordError:
            pass  # that node counts as silent

    def _time_left_s(self, records: RunRecords) -> float:
        if (spec := self._spec) is None:
            return 0
        limits = (records.control() or Control()).applied_to(spec.limits)
        allowed_s = allowance(limits, float(self._pod.get(pod_env.PRICE, "0"))).seconds
        return allowed_s - (now() - spec.created_at).total_seconds()

    def _find_nodes_that_are_down(self) -> None:
        for node in own_pod.nodes_that_are_down(self._pod) & self._peers.keys():
            # One that has never reported may be missing from the list because it is yet to come.
            self._peers[node].is_down |= self._peers[node].state is not None


def first_cause(outcomes: Mapping[int, Outcome]) -> Outcome:
    """The failure that says the most, since one node's death makes every other one fail too."""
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
