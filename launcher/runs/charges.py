"""What the providers say that they have charged. Figures that are final stay on this machine."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import msgspec

from agent.core.errors import MayflyError
from agent.core.records.model import PodState
from launcher.base import local_state
from launcher.providers.billing import BillingProvider, Charge
from launcher.providers.registry import provider_for
from launcher.runs.fleet import Fleet
from launcher.runs.rentals import Rental

# No provider says how late it books a charge.
FINAL_AFTER_S = 3 * 86400

ByRun = dict[str, list[Charge]]


class Charged(NamedTuple):
    by_run: ByRun  # by the pod's own run
    problems: list[str]


def charges_for(fleet: Fleet, rentals: Sequence[Rental]) -> Charged:
    """A provider that cannot be asked is a problem, and one that has no such list is none."""
    file = local_state.cache_file("charges", (fleet.store.name, Charge.__struct_fields__))
    final = local_state.read_cached(file, ByRun) or {}
    known, problems, was_final = dict(final), [], len(final)
    by_provider = defaultdict[str, list[Rental]](list)
    for rental in rentals:
        if rental.run.pod_id and rental.run.run_id not in final:
            by_provider[provider_for(rental.run.provider, rental.run.nodes)].append(rental)

    with ThreadPoolExecutor() as pool:
        asked = [(pool.submit(_ask, fleet, *each), each[1]) for each in by_provider.items()]
    for answer, its_rentals in asked:
        try:
            found = answer.result()
        except MayflyError as error:
            cloud = its_rentals[0].run.provider
            problems.append(f"{cloud} gave no charges; a key may lack that right alone. {error}")
            continue
        known |= found
        # A key of another account is answered too, with none of these pods.
        if any(found.values()):
            final |= {r.run.run_id: found[r.run.run_id] for r in its_rentals if _is_final(fleet, r)}
    if len(final) > was_final:
        local_state.write_cached(file, msgspec.json.encode(final))
    return Charged(known, problems)


def _ask(fleet: Fleet, name: str, rentals: Sequence[Rental]) -> ByRun:
    provider = fleet.provider(name)
    if not isinstance(provider, BillingProvider):
        return {}
    by_pod = defaultdict[str | None, list[Charge]](list)
    since = min(rental.run.created_at for rental in rentals)
    for charge in provider.charges(since, fleet.clock.now()):
        by_pod[charge.pod_id].append(charge)
    return {rental.run.run_id: by_pod[rental.run.pod_id] for rental in rentals}


def _is_final(fleet: Fleet, rental: Rental) -> bool:
    is_old = fleet.clock.now().timestamp() - rental.life.ended > FINAL_AFTER_S
    return is_old and rental.run.pod_state == PodState.GONE
