"""What counts as work, and when a job without any has stalled."""

import threading

import pytest

from agent.guards.gpu import GpuLoad
from agent.guards.stall import StallWatch, Usage, is_working
from tests.support.scheduler import hang

SPIN = GpuLoad(100, 0, 0.2)


@pytest.mark.parametrize(
    ("usage", "gpus", "working"),
    [
        (Usage(), [], False),
        (Usage(cpu_s=0.01, moved_bytes=50), [GpuLoad(0, 0, 0.1)], False),
        (Usage(cpu_s=1), [GpuLoad(0, 0, 0.1)], True),
        (Usage(file_bytes=10), [], True),
        (Usage(), [GpuLoad(100, 0, 0.9)], True),
        (Usage(), [GpuLoad(100, 40, 0.3)], True),
        (Usage(), [GpuLoad(100, 0, None)], True),
        (Usage(cpu_s=4, file_bytes=10), [SPIN, SPIN, GpuLoad(0, 0, 0.1)], False),
        (Usage(cpu_s=16), [SPIN], True),
        (Usage(), [SPIN, GpuLoad(60, 30, 0.7)], True),
        (Usage(moved_bytes=5e6), [SPIN], True),
    ],
)
def test_what_counts_as_work(usage, gpus, working):
    assert is_working(usage, gpus) == working


@pytest.mark.parametrize(
    ("cores", "read_gpus", "printed_at", "stalled_at", "said"),
    [
        (0, list, 0, 300, "neither CPU nor GPU"),
        (0, list, 100, 400, "neither CPU nor GPU"),
        (1, list, 0, None, ""),
        (0, lambda: [GpuLoad(100, 0, 0.9)], 0, None, ""),
        (1, lambda: [SPIN], 0, 300, "a GPU spun at low power"),
        (0, hang, 0, 300, "neither CPU nor GPU"),
        (1, hang, 0, None, ""),
    ],
)
def test_a_silent_job_lives_only_while_it_works(
    scheduler, cores, read_gpus, printed_at, stalled_at, said
):
    clock = scheduler.clock
    watch = StallWatch(300, lambda: printed_at, scheduler)
    watch.start(lambda: Usage(cpu_s=cores * clock.monotonic()), read_gpus, threading.Event())
    while not (outcome := watch.check()) and clock.monotonic() < 1000:
        clock.sleep(1)
    assert (outcome and clock.monotonic()) == stalled_at
    assert outcome is None or (outcome.reason == "stall" and said in outcome.detail)
