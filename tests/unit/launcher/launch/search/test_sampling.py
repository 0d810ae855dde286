"""Which points --search draws."""

import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launcher.base.errors import ConfigError
from launcher.base.reporter import Reporter
from launcher.launch.search.sampling import draw
from launcher.launch.search.spaces import space_of

USUAL = {"lr": "log:1e-5..1e-2", "width": "32..512", "act": "relu,gelu"}


def drawn(search, samples, seed=0):
    return draw({name: space_of(name, s, Reporter()) for name, s in search.items()}, samples, seed)


def column(space, samples, seed=0):
    return [point["x"] for point in drawn({"x": space}, samples, seed)]


def test_the_points_of_a_seed_never_change():
    assert drawn(USUAL, 4) == [
        {"lr": 1.05e-05, "width": 129, "act": "gelu"},
        {"lr": 0.000333, "width": 369, "act": "gelu"},
        {"lr": 5.93e-05, "width": 490, "act": "relu"},
        {"lr": 0.00187, "width": 249, "act": "relu"},
    ]
    assert len({str(drawn(USUAL, 4, seed)) for seed in (-1, 0, 1, 2)}) == 4


def test_neither_the_order_of_the_names_nor_a_constant_changes_the_points():
    other = drawn({"epochs": "3", **dict(reversed(USUAL.items()))}, 9)
    assert other == [point | {"epochs": "3"} for point in drawn(USUAL, 9)]


@pytest.mark.parametrize("samples", [1, 7, 30, 1000])
def test_each_slice_of_a_range_gets_one_short_value(samples):
    points = drawn({**USUAL, "shift": "-2.5..-0.5"}, samples, seed=samples)
    of_lr = [int((math.log10(p["lr"]) + 5) / 3 * samples) for p in points]
    of_shift = [int((p["shift"] + 2.5) / 2 * samples) for p in points]
    assert sorted(of_lr) == sorted(of_shift) == list(range(samples))
    assert all(float(f"{p['lr']:.4g}") == p["lr"] for p in points)
    assert all(type(p["width"]) is int and 32 <= p["width"] <= 512 for p in points)


@pytest.mark.parametrize("seed", range(10))
def test_pairs_of_parameters_are_covered_too(seed):
    points = drawn(dict.fromkeys("abc", "0..3.0"), 36, seed)
    for first, second in ("ab", "ac", "bc"):
        cells = Counter((int(p[first]), int(p[second])) for p in points)
        assert len(cells) == 9
        assert 2 <= min(cells.values()) <= max(cells.values()) <= 6


@settings(max_examples=60, derandomize=True)
@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(1, 60), st.integers())
def test_choices_are_balanced_and_no_point_comes_twice(sizes, samples, seed):
    points = drawn({f"x{n}": range(size) for n, size in enumerate(sizes)}, samples, seed)
    assert len({str(point) for point in points}) == len(points) == min(samples, math.prod(sizes))
    for n, size in enumerate(sizes):
        times = [sum(point[f"x{n}"] == value for point in points) for value in range(size)]
        assert max(times) - min(times) <= 1


def test_a_log_scale_of_integers_favours_the_small_ones_and_repeats_none():
    values = column("log:1..1000", 40)
    assert len(set(values)) == 40
    assert {type(value) for value in values} == {int}
    assert min(values) == 1
    assert 700 < max(values) <= 1000
    assert sum(value <= 40 for value in values) > 20


@pytest.mark.parametrize(
    ("space", "values"),
    [
        ("-3..-1", [-3, -2, -1]),
        (" LOG: 2 .. 4 ", [2, 3, 4]),
        ("1_000..1_001", [1000, 1001]),
        ("../a,../b2", ["../a", "../b2"]),
        (r"64\,64, 128", ["64,64", "128"]),
        ({"b", "a"}, ["a", "b"]),
        (range(0, 9, 4), [0, 4, 8]),
        (0.5, [0.5]),
    ],
)
def test_a_small_space_is_taken_whole(space, values):
    assert column(space, 10) == values


@pytest.mark.parametrize(
    ("space", "said"),
    [
        ("5..1", "Swap them"),
        ("1..1", "both bounds"),
        ("log:0..1", "above zero"),
        ("log:-5..-2", "not their exponents"),
        ("0..1e999", "too large"),
        ("a,a", "2 times"),
        ("", "empty value"),
        ([], "no value"),
        *((slip, "no space") for slip in ("1...5", "1..", "..5", "0,1..0,5", "1..9:2", "log:1")),
        *((other, "no space") for other in ("ln:1..9", "uniform(0,1)", (0.1, 0.5), {"min": 1})),
    ],
)
def test_a_wrong_space_is_refused(space, said):
    with pytest.raises(ConfigError, match=said):
        column(space, 3)
