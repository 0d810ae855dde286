"""Reads the names and numbers out of a printed line, such as `step 10: val loss 0.5`."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from agent.core.metrics.names import COUNTERS, canonical, is_lower_better

NUMBER = r"[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d*)?(?:e[-+]?\d+)?|\.\d+|nan|inf)"
_WORDS = re.compile(
    rf"""(?<![\w/.-])(?:
        (?P<best>best\ (?=[a-z])) |
        (?P<phase>train(?:ing)?|val(?:id(?:ation)?)?|eval|dev|test)(?![\w/.-]) |
        (?P<name>(?:global\ |grad\ |learning\ )?[a-z][\w/@.()-]{{0,80}})
        (?:(?P<sign>['"]?\ *[:=]\ *['"]?(?:tensor\(|np\.float\d\d\()?) | \ *[\[\#]\ * | \ +)
        \[?\ *(?P<value>{NUMBER})(?:\ ?/\ ?(?P<of>\d[\d,]*))?(?![\w-]|[.:]\d)
        (?:\ \[\ *(?P<part>\d+)/(?P<whole>[1-9]\d*))?
    )""",
    re.VERBOSE | re.IGNORECASE,
)
# What tells of a fault, or of the speed, more often than of a model.
_NO_METRIC = re.compile(r"(?i)err(?:or)?s?|cuda|.*(?:runtime|per_second|flos|time|eta)")


class Line(NamedTuple):
    counters: dict[str, float]  # by unit
    totals: dict[str, float]
    values: dict[str, float]
    names_phase: bool  # it says whether it is about training or validation

    @property
    def has_score(self) -> bool:
        return any(map(_is_score, self.values))


def parse(text: str) -> Line:
    counters, totals, values = dict[str, float](), dict[str, float](), dict[str, float]()
    phase = ""
    best_until = -1  # where a word must begin for an earlier "best" to be about it
    for found in _WORDS.finditer(re.sub("  +", " ", text)):  # padding is slow to match
        is_best = found.start() <= best_until
        if found["best"] or found["phase"]:
            phase = (found["phase"] or phase).lower()
            best_until = found.end() + bool(found["phase"]) if is_best or found["best"] else -1
            continue
        name, value = found["name"].replace(" ", "_"), number(found["value"])
        of = number(found["of"] or "0")
        is_batch = name.lower() == "batch" and (of or not found["sign"])  # else it is a size
        if unit := COUNTERS.get(name.lower(), "step" if is_batch else ""):
            if is_best:  # the line looks back
                break
            if 0 <= value < 2**63:
                counters[unit] = value + int(found["part"] or 0) / int(found["whole"] or 1)
                totals.update({unit: of} if of >= value and of else {})
        elif _is_score(name):
            is_bare = phase and canonical(name) == canonical(name.rpartition("_")[2])
            name = name.lower() if name.istitle() else name
            name = f"{phase}_{name}" if is_bare and "train" not in name.lower() else name
            # A second number of one name has a word before it that makes it another metric.
            values.setdefault("best_" * is_best + name, value / (of or 1))
        elif is_wanted(name) and (found["sign"] or canonical(name) in ("lr", "grad_norm")):
            values[name] = value
    is_held_out = any(canonical(name).startswith(("val_", "test_")) for name in values)
    return Line(counters, totals, values, bool(phase) or is_held_out)


def number(text: str) -> float:
    return float(text.replace(",", ""))


def is_wanted(name: str) -> bool:
    return not _NO_METRIC.fullmatch(name)


@lru_cache(1024)
def _is_score(name: str) -> bool:
    return is_lower_better(name) is not None and is_wanted(name)
