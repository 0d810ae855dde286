"""A clock follows the store's time."""

import math
import random

import pytest

from agent.core.store.store_time import ask_folder
from tests.support.clock import FakeClock


@pytest.mark.parametrize("behind_s", [0, 600, -720])
def test_replies_set_a_wrong_clock_and_leave_a_right_one_alone(behind_s):
    clock, dice = FakeClock(), random.Random(0)
    for slowest_s in [0.1, *[60] * 200]:
        asked_at = clock.time()
        clock.sleep(dice.uniform(0, slowest_s))
        date = math.floor(clock.time() + behind_s)
        clock.sleep(dice.uniform(0, slowest_s))
        clock.hear(date, asked_at)
        error_s = clock.now().timestamp() - clock.time() - behind_s
        assert abs(error_s) < (1.2 if behind_s else 1e-3)


def test_a_mounted_volume_tells_the_time_and_keeps_no_file(tmp_path):
    clock = FakeClock(epoch=0)
    ask_folder(tmp_path, clock)
    assert clock.now().timestamp() == pytest.approx(tmp_path.stat().st_ctime, abs=60)
    assert list(tmp_path.iterdir()) == []
