"""What the log keeps of progress bars and of floods."""

from hypothesis import given
from hypothesis import strategies as st

from agent.core.condensing import Condenser
from agent.logs.limiter import START_BYTES, LogLimiter
from tests.support.clock import FakeClock


def condensed(*reads):
    condenser = Condenser()
    return b"".join(map(condenser.feed, reads)) + condenser.flush()


@given(st.lists(st.sampled_from([b"a", b"\r", b"\n", b"\r\n", b"\xc3", b"\xa9", b"bar"])))
def test_condensing_does_not_depend_on_how_the_output_is_read(reads):
    assert condensed(*reads) == condensed(b"".join(reads))
    condensed(*reads).decode()


def test_of_progress_bars_the_last_state_stays():
    assert condensed(b"a\r\n", b"\r1%", b"\r50%\r", b"100%\n") == b"a\n100%\n"
    nested = [b"\router 0", b"\n", b"\rinner 1", b"\x1b[A", b"\n", b"\rinner 2", b"\x1b[A"]
    assert condensed(*nested, b"\router 1\n") == b"outer 0\nouter 1\n"


def test_after_its_start_a_flood_shows_a_sample_about_once_a_minute():
    clock, lines = FakeClock(), b"a line of flood\n" * 4096
    limiter = LogLimiter(clock)
    assert all(limiter.feed(lines) == lines for _ in range(START_BYTES // len(lines)))
    samples = []
    for _ in range(300):
        clock.sleep(1)
        samples += filter(None, [limiter.feed(lines)])
    assert len(samples) == 4
    assert all(b"bytes of output left out\na line" in sample for sample in samples)
