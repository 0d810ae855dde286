"""What made the runs of a report: what they have in common, and where they differ."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from launcher.api.report_data import ReportedRun
from launcher.runs.made_of import Provenance
from launcher.views.provenance import facts

NOT_RECORDED = "not recorded"


class Value(NamedTuple):
    text: str
    runs: list[str]  # the names of those that have it; none if all have


class Origins(NamedTuple):
    facts: dict[str, list[Value]]
    differing_packages: dict[str, list[Value]]
    common_packages: list[str]


def origins_of(entries: Sequence[ReportedRun]) -> Origins:
    is_named = len({entry.name for entry in entries}) == len(entries)
    of_run, packages = {}, {}
    for entry in entries:
        name, made = entry.name if is_named else entry.run.run_id, entry.run.provenance
        found = facts(replace(entry.run, provenance=made and replace(made, packages={})))
        of_run[name] = {label: "\n".join(lines) for label, lines in found.items()}
        if made and made.python_version:  # a run that never started lacks no package
            packages[name] = _versions(made)
    by_package = dict(sorted(_compared(packages, "absent").items(), key=lambda x: x[0].lower()))
    return Origins(
        _compared(of_run, NOT_RECORDED),
        {name: values for name, values in by_package.items() if values[1:]},
        [f"{name} {values[0].text}" for name, values in by_package.items() if not values[1:]],
    )


def _versions(made: Provenance) -> dict[str, str]:
    sources = {name: f" from {source}" for name, source in made.package_sources.items()}
    return {name: version + sources.get(name, "") for name, version in made.packages.items()}


def _compared(of_run: dict[str, dict[str, str]], missing: str) -> dict[str, list[Value]]:
    """Each label's values, the commonest first."""
    compared = {}
    for label in {label: None for each in of_run.values() for label in each}:
        runs = defaultdict(list)
        for name, each in of_run.items():
            runs[each.get(label, missing)].append(name)
        values = (Value(text, names if len(runs) > 1 else []) for text, names in runs.items())
        compared[label] = sorted(values, key=lambda value: -len(value.runs))
    return compared
