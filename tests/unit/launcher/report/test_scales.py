import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.report.scales import scale_of


def labels(values, **options):
    return [label for _, label in scale_of(values, **options).ticks]


@pytest.mark.parametrize(
    ("values", "is_log"),
    [
        ([1e-5, 1e-4, 1e-3], True),
        ([32, 64, 128, 256, 512], True),
        ([0, 1e-5, 1e-4, 1e-2], True),
        ([32, 64, 128], False),
        ([0.0004, 0.1, 0.2, 0.3, 0.4, 0.5], False),
        ([-1, 10, 1000], False),
    ],
)
def test_an_axis_is_logarithmic_where_that_spreads_its_values(values, is_log):
    assert scale_of(values).is_log == is_log


def test_words_and_a_zero_among_decades_have_places_of_their_own():
    assert labels([8, "None", 4]) == ["None", "4", "8"]
    assert labels([8, "diverged", 4], words_last=True) == ["4", "8", "diverged"]
    assert labels([1e-3, 0, 1e-5]) == ["0", "1e-5", "0.001"]


def test_many_values_get_round_ticks():
    assert labels([0.013 + n / 20 for n in range(10)]) == ["0.1", "0.2", "0.3", "0.4"]
    assert labels([0.9137, 0.9756], is_measured=True) == ["0.92", "0.94", "0.96"]
    assert labels([3e-6 * 2**n for n in range(12)]) == ["1e-5", "0.0001", "0.001"]


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=2), min_size=1),
    st.booleans(),
    st.booleans(),
)
def test_any_values_lie_on_the_axis(values, words_last, is_measured):
    scale = scale_of(values, words_last, is_measured)
    assert all(0 <= x <= 1 for x in (*scale.positions, *(place for place, _ in scale.ticks)))
