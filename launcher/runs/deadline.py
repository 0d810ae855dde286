"""Gives a pod more time, and has the provider's deadline and the pod's store key keep up."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from agent.core.errors import MayflyError
from agent.core.records.budget import allowance
from agent.core.records.pod_env import DEFAULT_UPLOAD_TIMEOUT_S
from agent.core.records.run import Launch, Limits, RunRecords, Spec
from agent.core.records.wishes import Wish, merged
from launcher.base.errors import ProviderError
from launcher.base.text import local_time
from launcher.keys.renewal import renew_store_key
from launcher.providers.base import UPLOAD_ALLOWANCE_S
from launcher.runs.fleet import Fleet
from launcher.runs.wishes import read_wishes, state_wish

PROVIDERS_PRECISION = timedelta(seconds=1)


@dataclass(frozen=True)
class Terms:
    """A run's limits and deadline, as they stood at one moment."""

    records: RunRecords
    launch: Launch
    spec: Spec
    wishes: Wish

    @property
    def limits(self) -> Limits:
        return self.wishes.applied_to(self.spec.limits)

    @property
    def spare_s(self) -> float:
        """How long after the limit the provider's deadline lies."""
        stop_at = self.launch.stop_at
        return max(self.wishes.spare_s or 0, self.seconds_past_limit(stop_at) if stop_at else 0)

    @property
    def upload_timeout_s(self) -> float:
        limits = self.launch.settings.get("limits", {})
        return float(limits.get("upload_timeout", DEFAULT_UPLOAD_TIMEOUT_S))

    def done_by(self, wishes: Wish) -> datetime:
        """When the pod will have no more use for the store, at the latest."""
        limits, saving_s = self.spec.limits, self.upload_timeout_s + UPLOAD_ALLOWANCE_S
        if wishes.started_at:
            return wishes.started_at + timedelta(seconds=self.launch.start_timeout_s + saving_s)
        ending_s = limits.stop_grace_s + saving_s + limits.keep_on_failure_s
        by_limit = self._limit_at(wishes) + timedelta(seconds=ending_s)
        if wishes.guests:  # they may work until the limit, whatever the hold was
            return max(by_limit, wishes.hold_until or by_limit)
        return wishes.hold_until or by_limit

    def seconds_past_limit(self, moment: datetime) -> float:
        return (moment - self._limit_at(self.wishes)).total_seconds()

    def deadline_for(self, wishes: Wish) -> datetime:
        return self._limit_at(wishes) + timedelta(seconds=wishes.spare_s or 0)

    def _limit_at(self, wishes: Wish) -> datetime:
        allowed = allowance(wishes.applied_to(self.spec.limits), self.launch.price_per_hour)
        return self.launch.created_at + timedelta(seconds=allowed.seconds)


def read_terms(fleet: Fleet, run_id: str) -> Terms:
    # The launch comes first, so that its deadline is never one for wishes that were not read.
    records, launch = fleet.records(run_id), fleet.launch(run_id)
    if (spec := records.spec()) is None:
        raise MayflyError(f"{run_id} has no pod yet. Try again in a moment.")
    launch.pod_id = launch.pod_id_given(records.state())
    return Terms(records, launch, spec, read_wishes(records))


def grant(fleet: Fleet, terms: Terms, wish: Wish) -> Wish:
    """State the wish, and return all of the run's.

    The key and the deadline move first, since a run that outlived either could lose its results.
    """
    launch = terms.launch
    if not launch.shared_pod:  # a member uses its pod's key
        until = terms.done_by(merged(terms.wishes, wish))
        renew_store_key(fleet.project, terms.records.run_id, until, fleet.clock)
    if not (launch.stop_at and launch.pod_id):
        return state_wish(terms.records, wish)
    wish = merged(wish, Wish(spare_s=terms.spare_s))
    stop_at = terms.deadline_for(merged(terms.wishes, wish))
    try:
        if stop_at > launch.stop_at + PROVIDERS_PRECISION:
            _move_unless_later(fleet, launch, stop_at)
    except ProviderError as error:
        raise ProviderError(f"The pod's stopAt stays, so its limits stay too. {error}") from None
    whole, covered = state_wish(terms.records, replace(wish, stop_at=stop_at)), None
    # Another launcher may have asked for more meanwhile, or have moved the deadline to less.
    while (needed := terms.deadline_for(whole)) != covered:
        try:
            _move_unless_later(fleet, launch, needed)
        except ProviderError as error:
            fleet.reporter.warn(
                f"The provider did not confirm that {launch.pod_id} may run until "
                f"{local_time(needed)}. {error}"
            )
            break
        whole, covered = state_wish(terms.records, Wish(stop_at=needed)), needed
    return whole


def _move_unless_later(fleet: Fleet, launch: Launch, stop_at: datetime) -> None:
    provider = fleet.provider_of(launch)
    if (pod := provider.get(launch.pod_id or "")) is None:
        raise ProviderError(f"The pod {launch.pod_id} is gone.")
    if not (pod.stop_at and pod.stop_at + PROVIDERS_PRECISION >= stop_at):
        provider.move_deadline(pod.id, stop_at)
