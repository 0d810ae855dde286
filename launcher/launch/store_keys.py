"""Chooses the key with which each pod reaches the store, and refuses one that expires too soon."""

import contextlib
import re
import threading
from collections.abc import Sequence
from datetime import datetime, timedelta
from urllib.parse import quote

from agent.core import layout
from agent.core.errors import RecordError
from agent.core.records import pod_env
from agent.core.records.budget import allowance
from agent.core.records.pod_key import Access, KeyRecord, key_record
from agent.core.results.joining import read_joined
from agent.core.store.address import AGENT_URL, POD_KEY
from agent.core.store.base import save
from agent.core.transfer.manifest import read_entries
from launcher.base.errors import ConfigError
from launcher.base.text import duration, local_time
from launcher.files.run_folders import run_of
from launcher.keys.access import RunOnPod, access_of
from launcher.keys.issuing import Issuer
from launcher.keys.mints import AwsMint, CannotMintError
from launcher.launch.plan import FilesOf, PlannedRun
from launcher.project.store_location import is_aws
from launcher.providers.base import Request
from launcher.providers.registry import LOCAL_PROVIDERS
from launcher.runs.fleet import Fleet


class StoreKeys:
    """One serves all the pods of a launch, from any thread."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._project, self._clock = fleet, fleet.project, fleet.clock
        self._group: dict[str, str] = {}  # the id of each run, by its name
        self._has_said = False
        self._issuer: Issuer | None = None
        self._failure: CannotMintError | None = None  # the store's, which other pods are spared
        self._is_proven = False
        self._equipped: set[str] = set()
        self._input_keys: dict[str, list[str]] = {}  # by manifest
        self._lock = threading.Lock()

    def check(self, pod: PlannedRun, requests: Sequence[Request]) -> None:
        """Refuses or says all that is known without minting anything."""
        self._group |= {run.name: run.run_id for run in pod.runs}
        # With a limit of money, the cheapest pod lives longest.
        by_price = sorted(requests, key=lambda request: request.price_per_hour)
        for request in {request.provider: request for request in reversed(by_price)}.values():
            self._require_lasting(pod, request)
            try:
                self._issuer_for(pod, request)
            except CannotMintError as error:
                self._do_without(pod, error)

    def equip(self, pod: PlannedRun, request: Request, files_of: FilesOf) -> Request:
        """The request to send: with keys of the pod's own if it can have them, or else as it is."""
        self._require_lasting(pod, request)
        try:
            if issuer := self._issuer_for(pod, request):
                return self._with_own_keys(issuer, pod, request, files_of)
        except CannotMintError as error:
            self._do_without(pod, error)
        expires_at = self._project.location.expires_at
        if expires_at and request.provider not in LOCAL_PROVIDERS:
            record = KeyRecord(expires_at=expires_at, reachable_until=expires_at)
            save(self._fleet.store, key_record(pod.run_id), record)
        elif pod.run_id in self._equipped:  # for an earlier request, which was refused
            self._fleet.store.delete(key_record(pod.run_id))
        return request

    def access_of_guests(self, runs: Sequence[PlannedRun], files_of: FilesOf) -> Access:
        return self._access(runs, _manifests(runs, files_of))

    def _issuer_for(self, pod: PlannedRun, request: Request) -> Issuer | None:
        """None if the pod is not meant to have keys of its own."""
        choice = pod.settings.pod.store_key
        is_rented = request.provider not in LOCAL_PROVIDERS and self._project.address.is_s3
        if choice == "full" or not (is_rented or choice == "scoped"):
            return None
        with self._lock:
            issuer = self._issuer = self._issuer or Issuer(self._project, self._clock)
        if request.has_old_agent:
            raise CannotMintError("After `launcher build-push`, the agent can use a narrower key.")
        self._require_covering(pod, request, self._clock.now() + issuer.mint.longest)
        return issuer

    def _with_own_keys(
        self, issuer: Issuer, pod: PlannedRun, request: Request, files_of: FilesOf
    ) -> Request:
        manifests = _manifests(pod.runs, files_of)
        access = self._access((pod, *pod.members), manifests)
        if self._failure:
            raise self._failure
        try:
            ring = issuer.ring(pod.run_id, access)
            has_odd_name = not all(re.fullmatch(r"[\w./-]+\*?", w, re.ASCII) for w in access.writes)
            if has_odd_name or not self._is_proven:
                inputs = [key for m in manifests for key in self._input_keys[m][:1]]
                issuer.prove(ring, pod.run_id, manifests + inputs)
                self._is_proven = True
        except CannotMintError as error:
            self._failure = None if self._is_proven else error
            raise
        self._require_covering(pod, request, ring.expires_at)
        variables = ring.keys[0].at(self._project.address).to_env()
        variables[POD_KEY] = issuer.ticket(pod.run_id, ring).pack()
        if agent := request.variables.get(pod_env.AGENT_SHA256):
            variables[pod_env.NEEDS_NEW_AGENT] = "1"
            if ring.url:
                variables[AGENT_URL] = quote(issuer.url_of(layout.agent_bundle(agent)), safe="")
        try:
            equipped = request.with_variables(variables)
        except ConfigError:
            raise CannotMintError("With fewer or shorter secrets, a narrower key fits.") from None
        save(self._fleet.store, key_record(pod.run_id), issuer.record(pod.run_id, access, ring))
        self._equipped.add(pod.run_id)
        return equipped

    def _access(self, runs: Sequence[PlannedRun], manifests: Sequence[str]) -> Access:
        with self._lock:
            for manifest in set(manifests) - self._input_keys.keys():
                entries = read_entries(self._fleet.store, manifest)
                self._input_keys[manifest] = [key for entry in entries for key in entry.keys]
        names = {run.name for run in runs}
        return access_of(
            [
                RunOnPod(run.run_id, run.model, _earlier(self._fleet, run), run.pruning)
                for run in runs
            ],
            (key for manifest in manifests for key in self._input_keys[manifest]),
            [run_id for name, run_id in self._group.items() if name not in names],
            runs[0].settings.pod.nodes,
        )

    def _require_covering(self, pod: PlannedRun, request: Request, expires_at: datetime) -> None:
        now = self._clock.now()
        if (ends_at := self._latest_end(pod, request)) > expires_at:
            lasts = (expires_at - now).total_seconds()
            short = (ends_at - expires_at).total_seconds()
            raise CannotMintError(
                f"A narrower key lasts {duration(lasts)}, so it needs a limit that is "
                f"{duration(short)} shorter, and `launcher extend` later."
            )

    def _do_without(self, pod: PlannedRun, cause: CannotMintError) -> None:
        if pod.settings.pod.store_key == "scoped":
            raise ConfigError(f'store_key is "scoped", and the pod cannot have that. {cause}')
        with self._lock:
            if not self._has_said:
                self._has_said = True
                self._fleet.reporter.say(f"Pods get your store key, which opens all runs. {cause}")

    def _require_lasting(self, pod: PlannedRun, request: Request) -> None:
        """The user's own keys can be temporary. A pod on this machine keeps its disk anyway."""
        address, expires_at = self._project.address, self._project.location.expires_at
        if not address.session_token or request.provider in LOCAL_PROVIDERS:
            return
        limit = timedelta(seconds=allowance(pod.limits.for_agent(), request.price_per_hour).seconds)
        advice = "Log in again, give a shorter --max-runtime, or use keys that do not expire."
        if expires_at and expires_at < self._clock.now() + limit:
            raise ConfigError(
                f"The store's keys expire at {local_time(expires_at)}, and {pod.name} may run for "
                f"{duration(limit.total_seconds())}, so its results could be lost. {advice}"
            )
        if not expires_at and is_aws(address.endpoint) and limit > AwsMint.longest:
            raise ConfigError(
                f"The store's keys are temporary, so they expire within 36h, and {pod.name} may "
                f"run for {duration(limit.total_seconds())}. Give a shorter --max-runtime, or use "
                "keys that do not expire."
            )
        if not expires_at:
            self._fleet.reporter.warn(
                "The store's keys are temporary. A run that outlasts them cannot save results. "
                "Set AWS_CREDENTIAL_EXPIRATION, or use their AWS profile, to have that checked."
            )
        elif expires_at < self._latest_end(pod, request):
            self._fleet.reporter.warn(
                f"The store's keys expire at {local_time(expires_at)}, soon after the run's "
                "limit. A last save that is slow could be cut off."
            )

    def _latest_end(self, pod: PlannedRun, request: Request) -> datetime:
        ends_at = pod.order(self._clock.now()).stop_at(request.price_per_hour)
        return ends_at + timedelta(seconds=request.loading_s)


def _manifests(runs: Sequence[PlannedRun], files_of: FilesOf) -> list[str]:
    return list(dict.fromkeys(key for run in runs for key in files_of(run).manifests))


def _earlier(fleet: Fleet, run: PlannedRun) -> list[str]:
    """The attempts whose files the run may restore. Those can outlast an attempt's records."""
    if not run.resumes:
        return list(run.follows)
    known = dict.fromkeys([run.resumes.run_id, *run.follows])
    inventory = read_joined(fleet.records(run.resumes.run_id), run.resumes.unproven)
    named = {run_of(key) for key in (inventory.keys if inventory else ())} - {"", *known}
    # A pod wrote that inventory, so it opens no run whose record shows another lineage.
    return [*known, *(run_id for run_id in sorted(named) if not _has_record(fleet, run_id))]


def _has_record(fleet: Fleet, run_id: str) -> bool:
    with contextlib.suppress(RecordError):
        return fleet.records(run_id).launch() is not None
    return False
