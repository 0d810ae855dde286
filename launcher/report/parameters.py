"""How the score depends on each parameter, for parallel.js and dependence.js."""

import msgspec

from launcher.report.comparison import Value, as_number, settings_columns
from launcher.report.scales import Scale, scale_of
from launcher.report.standings import Ranking

NOT_SET = "not set"


class Axis(msgspec.Struct):
    name: str
    scale: Scale


class Dependence(msgspec.Struct):
    runs: list[int]  # their rows in the table; the other lists follow this one
    results: list[float | str]  # a score, or a word such as "diverged"
    score: Axis
    parameters: list[Axis]


def dependence_of(ranking: Ranking) -> Dependence | None:
    """None unless some run has a score, and the runs differ in a parameter."""
    # The best value before a divergence would recommend the very settings that caused it.
    outcomes = (x.outcome if x.went_wrong else x.score for x in ranking.standings)
    by_row = {row: result for row, result in enumerate(outcomes) if result is not None}
    results = list(by_row.values())
    parameters = []
    for column in settings_columns([ranking.standings[row].run for row in by_row]):
        values = list(map(_plotted, column.values))
        if len(set(values)) > 1:
            parameters.append(Axis(column.name, scale_of(values)))
    if not parameters or all(isinstance(result, str) for result in results):
        return None
    score = Axis(
        ranking.metric, scale_of(results, words_last=ranking.goal == "min", is_measured=True)
    )
    return Dependence(list(by_row), results, score, parameters)


def _plotted(value: Value) -> float | str:
    if value is None:
        return NOT_SET
    number = as_number(value)
    return value if number is None else number
