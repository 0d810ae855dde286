"""What the store's pods have cost, and what bills now."""

from concurrent.futures import ThreadPoolExecutor

from agent.core.records.model import PodState, Status
from launcher.api.client import Client
from launcher.base.errors import ConfigError, did_you_mean
from launcher.base.text import count
from launcher.runs.bill import KEYS, Bill, add_up
from launcher.runs.billing_now import billing_now
from launcher.runs.charges import charges_for
from launcher.runs.periods import Span, When, moment_of
from launcher.runs.rentals import Rental, rentals_of

GROUPINGS = tuple(KEYS)


class CostClient(Client):
    def cost(self, since: When = "30d", by: str = "project") -> Bill:
        """The cost of all the store's pods since an age or a date, or with None since the first.

        A provider that cannot be asked only adds to the bill's `warnings`.
        """
        if by not in KEYS:
            raise ConfigError(
                f"A bill cannot be by {by!r}.{did_you_mean(str(by), KEYS)} "
                f"Choose from {', '.join(KEYS)}."
            )
        fleet = self.fleet
        moment_of(since, fleet.clock.now(), "--since")  # refuse it before the store is read
        ids, runs, listed_since = fleet.survey()
        until = fleet.clock.now()  # only now has the store corrected this machine's clock
        began_at = moment_of(since, until, "--since")
        window = Span(began_at.timestamp() if began_at else 0, until.timestamp())
        rentals = rentals_of(fleet, runs, until)
        recent = [
            each
            for each in rentals
            if (each.life.ended >= window.began or each.run.pod_state == PodState.STOPPED)
            and fleet.covers(each.run)
        ]
        with ThreadPoolExecutor() as pool:
            asked = pool.submit(billing_now, fleet, rentals, listed_since)
            charged, now = charges_for(fleet, recent), asked.result()
        own = {each.run.run_id for each in rentals if fleet.covers(each.run)}
        pods = [pod for pod in now.pods if pod.run_id in own or not fleet.mine]
        rows, total = add_up(recent, charged.by_run, window, by)
        doubts = _doubts(recent, unreadable=len(ids) - len(runs))
        warnings = list(dict.fromkeys([*now.problems, *charged.problems, *doubts]))
        for warning in warnings:
            self.reporter.warn(warning)
        return Bill(
            since=began_at,
            until=until,
            by=by,
            rows=rows,
            total=total,
            billing_now=pods,
            price_per_hour=round(sum(pod.price_per_hour or 0 for pod in pods), 6),
            warnings=warnings,
        )


def _doubts(rentals: list[Rental], unreadable: int) -> list[str]:
    unpriced = sum(each.cost is None for each in rentals)
    lost = sum(each.run.status == Status.LOST for each in rentals)
    unseen = sum(x.run.pod_state == PodState.UNKNOWN and not x.run.is_over for x in rentals)
    sentences = [
        (unreadable, f"The bill lacks {count(unreadable, 'run')} whose records cannot be read."),
        (unpriced, f"The estimate lacks {count(unpriced, 'pod')} with no price on record."),
        (lost, f"The end of {count(lost, 'lost pod')} is a guess."),
        (unseen, f"The estimate runs until now for {count(unseen, 'pod')} in an unknown state."),
    ]
    return [sentence for number, sentence in sentences if number]
