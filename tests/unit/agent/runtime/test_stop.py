"""Which reason for a stop stands."""

from agent.core.records.model import Reason
from agent.core.records.run import Outcome
from agent.runtime.stop import CANCELLED, Stop


def test_a_broken_guard_does_not_disarm_the_others():
    stop, verdict = Stop(), Outcome.failed(Reason.MAX_COST)
    stop.guard(lambda: 1 / 0)
    stop.guard(lambda: verdict)
    assert stop.outcome == verdict


def test_the_first_reason_stands_and_a_later_signal_still_cuts_a_sleep_short(scheduler):
    stop = Stop(scheduler)
    stop.request(CANCELLED)
    scheduler.clock.after(20, stop.on_signal)
    stop.sleep(60)
    assert (stop.outcome, scheduler.clock.monotonic()) == (CANCELLED, 20)


def test_a_signal_during_a_guards_check_stops_the_run():
    stop = Stop()
    stop.guard(stop.on_signal)
    assert stop.outcome.reason == Reason.INTERRUPTED
