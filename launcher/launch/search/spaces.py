"""The values that one parameter can take, and the syntax that --search has for them."""

import bisect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from itertools import accumulate
from statistics import NormalDist

from launcher.base.errors import ConfigError
from launcher.base.reporter import Reporter
from launcher.launch.parameters import check_values, several, split_values

MIN_DIGITS = 3
MAX_INTEGER = 10**18  # the length of a range has to fit in 64 bits
NORMAL_TAIL = 1e-4  # cut off at each end, so that every space has bounds

_NUMBER = r"[-+]?(?:\d+(?:_\d+)*(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
_RANGE = re.compile(rf"(log\s*:)?\s*({_NUMBER})\s*\.\.(?!\.)\s*({_NUMBER})", re.I | re.ASCII)
# A range with a slip in it, or in another tool's syntax. It must not be run as a choice.
_MEANT_AS_RANGE = re.compile(
    r"^log\s*:|^[^/]*(\d[\s.]*(\.\.|…)|(\.\.|…)[-+\s.]*\d)[^/]*$"
    r"|^((log|q|int)?_?uniform|interval|range|randint|choice|tag|log)\(",
    re.I,
)

Quantile = Callable[[float], float]  # the value below which that share of the draws lies


@dataclass(frozen=True)
class Choices:
    values: Sequence[object]
    weights: Sequence[float] = ()  # without them, all are as likely

    @property
    def size(self) -> int:
        return len(self.values)

    def index_at(self, share: float) -> int:
        ends = self._ends
        index = bisect.bisect(ends, share * ends[-1]) if ends else int(share * self.size)
        return min(index, self.size - 1)

    def value(self, index: int) -> object:
        return self.values[index]

    @cached_property
    def _ends(self) -> list[float]:
        return list(accumulate(self.weights))


@dataclass(frozen=True)
class Multiples:
    """Numbers that are rounded to a multiple of `step`."""

    quantile: Quantile
    step: Fraction
    counts: range  # of steps

    @property
    def size(self) -> int:
        return self.counts.stop - self.counts.start

    def index_at(self, share: float) -> int:
        count = round(Fraction(self.quantile(share)) / self.step)
        return min(max(count - self.counts.start, 0), self.size - 1)

    def value(self, index: int) -> object:
        number = self.counts[index] * self.step
        return int(number) if self.step.denominator == 1 else float(number)


@dataclass(frozen=True)
class Continuous:
    quantile: Quantile

    def value_in(self, start: float, share: float, end: float) -> float:
        """The value at `share`, with as few digits as keep it between those at the other two."""
        low, exact, high = map(self.quantile, (start, share, end))
        shortened = (float(f"{exact:.{digits}g}") for digits in range(MIN_DIGITS, 17))
        # The margin keeps the last bit of exp and log, which varies by machine, from deciding.
        margin = (high - low) * 1e-6
        return next((x for x in shortened if low + margin < x < high - margin), exact)


Space = Choices | Multiples | Continuous


def uniform(low: float, high: float) -> Quantile:
    return lambda share: low * (1 - share) + high * share


def normal(mean: float, deviation: float) -> Quantile:
    within = uniform(NORMAL_TAIL, 1 - NORMAL_TAIL)
    return lambda share: NormalDist(mean, deviation).inv_cdf(within(share))


def exponential_of(quantile: Quantile) -> Quantile:
    return lambda share: math.exp(quantile(share))


def log_uniform(low: float, high: float) -> Quantile:
    return exponential_of(uniform(math.log(low), math.log(high)))


def as_written(number: float) -> Fraction:
    """0.1 as one tenth, so that three steps of it are 0.3."""
    return Fraction(Decimal(str(number)))


def rounded(quantile: Quantile, step: float) -> Multiples:
    first, last = (round(Fraction(quantile(end)) / as_written(step)) for end in (0, 1))
    return Multiples(quantile, as_written(step), range(first, last + 1))


def between(low: float, high: float, is_log: bool, where: str) -> Space:
    """Both bounds are included. If both are integers, so are the values."""
    check_bounds(low, high, is_log, where)
    if not (isinstance(low, int) and isinstance(high, int)):
        return Continuous(log_uniform(low, high) if is_log else uniform(low, high))
    if is_log:  # each integer stands for the numbers that round to it
        return Multiples(log_uniform(low - 0.5, high + 0.5), Fraction(1), range(low, high + 1))
    return Choices(range(low, high + 1))


def check_bounds(low: float, high: float, is_log: bool, where: str) -> None:
    if not max(abs(low), abs(high)) <= MAX_INTEGER:
        raise ConfigError(f"{where}: a bound is too large. Keep both between -1e18 and 1e18.")
    if low > high:
        raise ConfigError(f"{where}: the lower bound {low} is above the upper, {high}. Swap them.")
    if low == high:
        raise ConfigError(f"{where}: both bounds are {low}. Give a range, or that one value alone.")
    if is_log and low <= 0:
        raise ConfigError(
            f"{where}: a log scale needs bounds above zero. Give the values, such as 1e-5, and "
            "not their exponents."
        )


def space_of(name: str, given: object, reporter: Reporter) -> Space:
    """From the text after NAME= in --search, or from Python's list or range of choices."""
    if isinstance(given, str):
        return _parse(name, given.strip(), reporter)
    if isinstance(given, range) and given:
        return Choices(given)
    is_pair = isinstance(given, tuple) and [isinstance(x, int | float) for x in given] == [True] * 2
    if is_pair or isinstance(given, Mapping):
        raise ConfigError(
            f'{name} is {given!r}, which is no space. Write a range as "LOW..HIGH" or '
            '"log:LOW..HIGH", and choices as a list.'
        )
    check_values(name, values := several(given))
    return Choices(values)


def _parse(name: str, text: str, reporter: Reporter) -> Space:
    where = f"--search {name}={text}"
    if found := _RANGE.fullmatch(text):
        low, high = (float(n) if re.search("[.eE]", n) else int(n) for n in found.group(2, 3))
        space = between(low, high, bool(found[1]), where)
        if isinstance(space, Choices) and low >= -1 and high <= 1:
            reporter.warn(f"{where} takes only integers. For fractions, write {low}..{high}.0.")
        return space
    values = [value.strip() for value in split_values(text, where)]
    if any(map(_MEANT_AS_RANGE.search, values)):
        raise ConfigError(
            f"{where} is no space. Write a range as 32..512, 0.1..0.5 or log:1e-5..1e-2, and "
            "choices as relu,gelu."
        )
    check_values(name, values)
    return Choices(values)
