import re

import pytest

from launcher.files.store_space import Space

GB = 10**9


def test_a_directorys_disk_is_measured_before_the_store_exists(user):
    assert re.search(
        r"The store's disk is \d+% full", user.run("spawn", "--dry-run", "--", "true").stderr
    )


@pytest.mark.parametrize(
    ("used", "total", "is_tight"),
    [(7, 10, False), (8, 10, True), (900, 1000, False), (985, 1000, True)],
)
def test_a_large_volume_is_tight_only_without_room_for_a_launchs_saves(used, total, is_tight):
    assert Space("It", used * GB, total * GB).is_tight() == is_tight
