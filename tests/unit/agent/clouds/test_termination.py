"""The loop's timing. tests/contract/test_ending_a_pod.py has the order of the requests."""

from types import SimpleNamespace

import pytest

from agent.clouds.termination import Answer, Rung, terminate
from tests.support.clock import FakeClock


class StillRunningError(Exception):
    pass


class Attempts:
    def __init__(self):
        self.clock, self.stop = FakeClock(), SimpleNamespace(signalled=False)
        self.names, self.times = [], []

    def run(self, *ladder):
        self.clock.after(3600, self._give_up)
        terminate(ladder, self.stop, self._note, self.clock)

    def working(self, name, after_s=1):
        def ask():
            self.clock.after(after_s, lambda: setattr(self.stop, "signalled", True))
            return Answer.ACCEPTED

        return Rung(name, ask)

    def _note(self, name):
        self.names.append(name)
        self.times.append(self.clock.monotonic())

    def _give_up(self):
        raise StillRunningError


@pytest.fixture
def attempts():
    return Attempts()


def test_a_rung_that_is_accepted_and_has_no_effect_is_passed_after_30_s(attempts):
    ignored = Rung("ignored", lambda: Answer.ACCEPTED)
    attempts.run(ignored, attempts.working("works"), attempts.working("needless"))
    assert attempts.names == ["ignored", "ignored", "works"]
    assert attempts.times == pytest.approx([0, 30, 30], abs=0.2)


def test_it_returns_as_soon_as_the_container_is_shut_down(attempts):
    attempts.run(attempts.working("works", after_s=4))
    assert attempts.clock.monotonic() == pytest.approx(4, abs=0.2)


def test_pauses_double_up_to_30_s_and_a_signal_alone_never_ends_the_loop(attempts):
    attempts.stop.signalled = True
    with pytest.raises(StillRunningError):
        attempts.run(Rung("refused", lambda: Answer.REFUSED))
    assert attempts.times[:9] == [0, 0.5, 1.5, 3.5, 7.5, 15.5, 31.5, 61.5, 91.5]


def test_a_rung_that_raises_counts_as_an_outage(attempts):
    last_resort = attempts.working("stop")._replace(last_resort=True)
    attempts.run(Rung("broken", lambda: 1 / 0), last_resort)
    assert attempts.names == ["broken"] * 7 + ["stop"]


def test_a_pod_with_no_way_to_end_never_exits(attempts):
    with pytest.raises(StillRunningError):
        attempts.run()
