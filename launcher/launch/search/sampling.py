"""Draws points that cover a space evenly.

They form a Latin hypercube: each parameter's range is cut into as many equally likely slices as
there are points, and each slice gets one. A scrambled Hammersley set says which slices go together,
so pairs of parameters are covered too. Of `random`, only `Random.random` is used, since Python
promises to keep just that sequence the same.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from random import Random

from launcher.launch.parameters import Point
from launcher.launch.search.spaces import Choices, Continuous, Multiples, Space

DEFAULT_SEED = 0
SWAPS_PER_POINT = 200

Row = tuple[int, ...]  # for each parameter, the index of its value


def size_of(spaces: Mapping[str, Space]) -> int | None:
    """How many points there are. None if there is no end to them."""
    sizes = [space.size for space in spaces.values() if not isinstance(space, Continuous)]
    return math.prod(sizes) if len(sizes) == len(spaces) else None


def draw(spaces: Mapping[str, Space], samples: int, seed: int = DEFAULT_SEED) -> list[Point]:
    """That many different points, or all of them if the space has no more."""
    countable = {n: space for n, space in spaces.items() if not isinstance(space, Continuous)}
    size = size_of(spaces)
    if size is not None and size <= samples:
        axes = [map(space.value, range(space.size)) for space in countable.values()]
        return [dict(zip(spaces, values, strict=True)) for values in itertools.product(*axes)]

    random = Random(str(seed))  # as a number, -1 would be the same as 1
    # Neither the order of the names nor a constant changes the points.
    names = sorted(n for n in spaces if n not in countable or countable[n].size > 1)
    columns: dict[str, Sequence[object]] = {}
    indexes: dict[str, Sequence[int]] = dict.fromkeys(countable, [0] * samples)
    for name, slices in zip(names, _slices(samples, random), strict=False):
        # One offset for all slices makes the counts of a parameter's choices differ by one at most.
        space, offset = spaces[name], random.random()
        shares = [(n / samples, (n + offset) / samples, (n + 1) / samples) for n in slices]
        if isinstance(space, Continuous):
            columns[name] = [space.value_in(*each) for each in shares]
        else:
            indexes[name] = [space.index_at(share) for _, share, _ in shares]
    if size is not None:  # otherwise a continuous parameter keeps the points apart
        rows = list(zip(*(indexes[name] for name in names), strict=True))
        rows = _moved_apart(_swapped_apart(rows, random), [countable[name] for name in names])
        indexes.update(zip(names, zip(*rows, strict=True), strict=True))
    columns |= {name: list(map(countable[name].value, each)) for name, each in indexes.items()}
    # Runs start in this order, and the first ones set the bar for pruning.
    return [{name: columns[name][n] for name in spaces} for n in _shuffled(samples, random)]


def _shuffled(count: int, random: Random) -> list[int]:
    return sorted(range(count), key=lambda _: random.random())


def _slices(samples: int, random: Random) -> Iterator[list[int]]:
    """For one parameter after another, the slice that each point takes."""
    yield list(range(samples))
    primes = (n for n in itertools.count(2) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    for base in primes:
        # A point's number with its digits reversed, and with each place's digits permuted.
        digits: list[list[int]] = [[] for _ in range(samples)]
        places = 1
        while places < samples:
            permuted = _shuffled(base, random)
            for number, of_point in enumerate(digits):
                of_point.append(permuted[number // places % base])
            places *= base
        ranks = {n: rank for rank, n in enumerate(sorted(range(samples), key=digits.__getitem__))}
        yield [ranks[number] for number in range(samples)]


def _swapped_apart(rows: list[Row], random: Random) -> list[Row]:
    """Lets equal rows trade a value with another row, which keeps each parameter's balance."""
    rows, times = list(rows), Counter(rows)

    def put(index: int, row: Row) -> None:
        times[rows[index]] -= 1
        if not times[rows[index]]:
            del times[rows[index]]
        rows[index] = row
        times[row] += 1

    for turn in range(SWAPS_PER_POINT * len(rows) if len(rows[0]) > 1 else 0):
        if (different := len(times)) == len(rows):
            break
        if times[first := rows[here := turn % len(rows)]] > 1:
            there, axis = (int(random.random() * len(each)) for each in (rows, first))
            second = rows[there]
            put(here, (*first[:axis], second[axis], *first[axis + 1 :]))
            put(there, (*second[:axis], first[axis], *second[axis + 1 :]))
            if len(times) < different:
                put(here, first)
                put(there, second)
    return rows


def _moved_apart(rows: list[Row], spaces: Sequence[Choices | Multiples]) -> list[Row]:
    """Moves each repeat to the next free point, as a log scale needs among its small integers."""
    strides = [math.prod(space.size for space in spaces[n + 1 :]) for n in range(len(spaces))]
    size = strides[0] * spaces[0].size
    numbers = [sum(i * stride for i, stride in zip(row, strides, strict=True)) for row in rows]
    taken, seen = set(numbers), set[int]()
    for position, number in enumerate(numbers):
        if number in seen:
            numbers[position] = next(
                free for n in itertools.count(number) if (free := n % size) not in taken
            )
            taken.add(numbers[position])
        seen.add(number)
    return [
        tuple(number // stride % space.size for stride, space in zip(strides, spaces, strict=True))
        for number in numbers
    ]
