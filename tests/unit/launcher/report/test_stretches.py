import math

import pytest

from agent.core.metrics.series import Series
from launcher.report.charts import metric_charts
from launcher.report.metrics import Metric
from launcher.report.stretches import stretches


def series_of(steps, nan_at, every=1):
    series = Series("step")
    for step in range(every, steps + 1, every):
        series.add(step, math.nan if step in nan_at else 1 / step)
    return series


def described(series):
    return [stretch.described(series.axis) for stretch in stretches(series)]


@pytest.mark.parametrize(
    ("steps", "nan_at", "expected"),
    [
        (300, [], []),
        (300, [40, 42], ["NaN at step 40", "NaN at step 42"]),
        (300, range(121, 301), ["NaN at steps 121 to 300, 180 in a row"]),
        (300, range(1, 301), ["NaN at steps 1 to 300, 300 in a row"]),
        (20_000, [5000, 5001, 9000], ["NaN at steps 5000 to 5001, 2 in a row", "NaN at step 9000"]),
        (20_000, range(5000, 5180), ["NaN at steps 5000 to 5179, up to 180 in a row"]),
        (20_000, range(5001, 20_001), ["NaN at steps 5001 to 20000, 15,000 in a row"]),
    ],
)
def test_a_stretch_is_whole_though_its_marks_were_thinned(steps, nan_at, expected):
    assert described(series_of(steps, nan_at)) == expected


def test_a_nan_whose_mark_was_dropped_is_found_from_its_gap():
    series = series_of(3000, range(20, 3000, 20), every=10)
    assert len(series.marks) < 65
    assert [stretch.start for stretch in stretches(series)] == list(range(20, 3000, 20))


def test_points_that_were_thinned_before_a_resume_are_no_nans():
    series = series_of(1000, [40])
    series.rewind(500)
    assert described(series) == ["NaN at step 40"]


def test_a_curve_is_broken_at_a_long_stretch_and_not_at_a_single_nan():
    series = series_of(100, [10, *range(51, 61)])
    (chart,) = metric_charts([Metric(["loss"], [series], "min", is_judged=True)])
    (curve,) = chart.curves
    assert [curve.x[index - 1 : index + 1] for index in curve.breaks] == [[50, 61]]
