"""Which runs a user means by a word: an id or part of one, a pod, a model or a group."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agent.core.records.run import Launch
from launcher.base.errors import ConfigError, did_you_mean

RUN_ID = re.compile(r"\d{8}-\d{6}-[a-z0-9-]+")
MIN_PARTIAL_ID = 4


class UnknownNameError(ConfigError):
    """No run fits the name."""


@dataclass(frozen=True)
class RunNames:
    """The names in one store. Where projects share a name, this project's run comes first."""

    run_ids: Sequence[str]
    launches: Mapping[str, Launch]  # by run id; a damaged record is missing
    project: str
    store_name: str

    def resolve(self, name: str, this_project: bool) -> str:
        """One run's id, or a ConfigError. With `this_project`, a model must be this project's."""
        if run_id := self._latest_called(name, this_project):
            return run_id
        if any(name == launch.group for launch in self.launches.values()):
            raise ConfigError(f"{name} is a group. Name one run of `launcher status {name}`.")
        partial = [i for i in self.run_ids if len(name) >= MIN_PARTIAL_ID and name.lower() in i]
        if len(partial) == 1:
            return partial[0]
        if partial:
            raise ConfigError(f"{name} fits several runs: {', '.join(partial[-5:])}. Name one.")
        words = [word for launch in self.launches.values() for word in (launch.model, launch.group)]
        hint = did_you_mean(name, [*self.run_ids, *words])
        raise UnknownNameError(
            f"No run {name!r} is in {self.store_name}.{hint} `launcher status` lists the runs."
        )

    def group(self, name: str, this_project: bool) -> list[str]:
        """The runs of a group or of a model's latest sweep, or none. "" is the latest group."""
        runs = {i: x for i, x in self.launches.items() if x.role.is_listed}
        ours = {i: launch for i, launch in runs.items() if launch.project == self.project}
        if not name:
            if not ours:
                raise UnknownNameError(f"{self.store_name} has no run of {self.project}.")
            name = max(ours.values(), key=lambda launch: launch.created_at).group
        if found := [i for i, launch in ours.items() if launch.group == name]:
            return found
        if of_model := [i for i, launch in ours.items() if launch.model == name]:
            variants = _variants(ours, max(of_model, key=lambda i: ours[i].created_at))
            if len(variants) > 1:
                return [run_id for run_ids in variants.values() for run_id in run_ids]
        return [] if this_project else [i for i, launch in runs.items() if launch.group == name]

    def _latest_called(self, name: str, this_project: bool) -> str | None:
        launches = self.launches
        named = [i for i, x in launches.items() if name in (x.model, x.name, x.pod_id, x.pod_name)]
        if not named:
            return None
        ours = [i for i in named if launches[i].project == self.project]
        if this_project and not ours and name == launches[named[-1]].model:
            other = launches[named[-1]].project
            raise ConfigError(f"{name} is a run of {other}. Name it by its id: {named[-1]}.")
        latest = max(ours or named, key=lambda i: launches[i].created_at)
        if name == launches[latest].model and len(_variants(launches, latest)) > 1:
            raise ConfigError(f"{name} is a sweep. Name one run of `launcher status {name}`.")
        return latest


def _variants(launches: Mapping[str, Launch], run_id: str) -> dict[str, list[str]]:
    """The ids of the runs that have this run's model and group, by the run's name."""
    one, by_name = launches[run_id], dict[str, list[str]]()
    for other_id, other in launches.items():
        if (other.project, other.group, other.model) == (one.project, one.group, one.model):
            by_name.setdefault(other.name, []).append(other_id)
    return by_name
