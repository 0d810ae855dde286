"""Lays values out along an axis: numbers on a linear or log scale, and text as categories."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal

import msgspec

MAX_TICKS = 7
MAX_SHARE_OF_A_WORD = 0.2  # of an axis that has numbers too


class Scale(msgspec.Struct):
    """A position runs from 0 to 1."""

    is_log: bool
    positions: list[float]  # one for each value
    ticks: list[tuple[float, str]]  # in the order of their positions


def scale_of(
    values: Sequence[float | str], words_last: bool = False, is_measured: bool = False
) -> Scale:
    """Each word gets a place of its own before the numbers, as in max_depth=None,4,8.

    A few chosen values, as in a grid, are the ticks themselves. Measured ones get round ticks.
    """
    numbers = sorted({value for value in values if not isinstance(value, str)})
    if numbers[:1] == [0] and spans_decades(numbers[1:]):  # as in weight_decay=0,1e-5,1e-3
        return scale_of(["0" if value == 0 else value for value in values], words_last, is_measured)
    words = sorted({value for value in values if isinstance(value, str)}, key=str.casefold)
    is_log = spans_decades(numbers)
    places: dict[float | str, float] = {}
    are_few = len(numbers) <= (1 if is_measured else MAX_TICKS)
    marked = numbers if are_few else _round_values(numbers, is_log)
    if numbers:
        step = min(MAX_SHARE_OF_A_WORD, 0.5 / (len(words) or 1))
        taken, share = step * len(words), _share_in(numbers, is_log)
        numbers_from, words_from = (0.0, 1 - taken + step) if words_last else (taken, 0.0)
        places |= {x: numbers_from + (1 - taken) * share(x) for x in (*numbers, *marked)}
    else:
        step = 1 / len(words)
        words_from = step / 2
    places |= {word: words_from + n * step for n, word in enumerate(words)}
    ticks = [(places[x], _label(x)) for x in marked] + [(places[word], word) for word in words]
    return Scale(
        is_log,
        [round(places[value], 4) for value in values],
        sorted((round(position, 4), label) for position, label in ticks),
    )


def spans_decades(numbers: Sequence[float]) -> bool:
    """Whether these sorted, distinct numbers read better on a log axis.

    Their ratio alone does not tell: uniform samples of 0..1 soon have one that is close to 0.
    """
    if len(numbers) < 2 or numbers[0] <= 0 or numbers[-1] < 10 * numbers[0]:
        return False

    def unevenness(is_log: bool) -> float:
        share = _share_in(numbers, is_log)
        return sum(abs(share(x) - n / (len(numbers) - 1)) for n, x in enumerate(numbers))

    return unevenness(is_log=True) <= unevenness(is_log=False)


def _share_in(numbers: Sequence[float], is_log: bool) -> Callable[[float], float]:
    def measure(x: float) -> float:
        return math.log10(x) if is_log else x / 2  # halved, as a span can overflow

    low, span = measure(numbers[0]), measure(numbers[-1]) - measure(numbers[0])
    return lambda x: (measure(x) - low) / span if span else 0.5


def _round_values(numbers: Sequence[float], is_log: bool) -> list[float]:
    low, high = Decimal(repr(numbers[0])), Decimal(repr(numbers[-1]))
    if is_log:
        powers = range(low.adjusted(), high.adjusted() + 1)
        factors = (1, 2, 5) if high < 100 * low else (1,)
        candidates = [Decimal(factor).scaleb(power) for power in powers for factor in factors]
    else:
        least = (high - low) / (MAX_TICKS - 1)
        steps = (Decimal(factor).scaleb(least.adjusted()) for factor in (1, 2, 5, 10))
        step = next(step for step in steps if step >= least)
        candidates = [n * step for n in range(math.floor(low / step), math.floor(high / step) + 1)]
    within = [float(x) for x in candidates if low <= x <= high]
    return within[:: 1 + len(within) // (MAX_TICKS + 1)]


def _label(value: float) -> str:
    return f"{value:.6g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
