"""What a pod will cost, before it is rented."""

from collections.abc import Sequence
from typing import NamedTuple

from agent.core.records.budget import allowance, hold_s
from launcher.base.text import count, duration
from launcher.launch.past_runs import PastRuns
from launcher.launch.placement import highest_price
from launcher.launch.plan import PlannedRun
from launcher.providers.base import Request


class Estimate(NamedTuple):
    price_per_hour: float  # of the first choice
    worst: float  # at the dearest fallback, until the limit
    beyond: float  # the extra cost of retrying a store that is down at the end
    expected: float | None = None  # known only if every run's duration can be guessed
    basis: str = ""  # for people: the expected duration, and where it comes from


def estimate(pod: PlannedRun, requests: Sequence[Request], past_runs: PastRuns) -> Estimate:
    limits, dearest = pod.limits.for_agent(), highest_price(pod, requests)
    price = requests[0].price_per_hour if requests else dearest
    working_s = allowance(limits, dearest).seconds
    worst = dearest * (working_s + hold_s(limits, dearest, working_s)) / 3600
    guess = Estimate(price, worst, dearest * pod.limits.upload_timeout / 3600)

    total_s, basis = 0.0, ""
    for run in pod.members or [pod]:
        if given_s := run.settings.limits.expected_duration:
            total_s += given_s
        elif usual := past_runs.usual_duration(run, requests[0].gpu if requests else None):
            total_s += usual.seconds
            basis = f", going by {count(usual.runs, 'earlier run')}"
        else:
            return guess
    seconds = min(total_s / pod.lanes, allowance(limits, price).seconds)
    return guess._replace(expected=price * seconds / 3600, basis=duration(seconds) + basis)
