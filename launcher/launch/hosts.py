"""The run whose pod `spawn --on` means, and all the reasons for which that pod cannot be used."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from agent.core.records import pod_env
from agent.core.records.budget import Usage, allowance, over_budget
from agent.core.records.model import LaunchRole, PodState
from launcher.base.errors import ConfigError
from launcher.launch.plan import PlannedRun
from launcher.launch.secret_marks import secret_marks
from launcher.project.config_file import to_config
from launcher.project.project import SETTINGS, Project
from launcher.project.schema import Config, Duration, Group
from launcher.runs.deadline import Terms, read_terms
from launcher.runs.derive import is_from_older_agent
from launcher.runs.fleet import Fleet
from launcher.runs.keepers import refuse_if_queued
from launcher.runs.status import RunStatus

_OF_THE_RUN = (
    *("gpus", "max_runtime", "max_cost", "stall", "stop_on_nan", "expected_duration"),
    *("metric", "goal", "prune_after", "prune_eta", "isolate"),
)
_NEW_POD = "Drop --on to rent a new pod."


@dataclass(frozen=True)
class Host:
    run: RunStatus
    terms: Terms
    age_s: float

    @property
    def time_left_s(self) -> float:
        return allowance(self.terms.limits, self.run.price_per_hour).seconds - self.age_s

    @property
    def idle_s(self) -> float:
        """How long the pod waits for a guest. Zero means until its limit."""
        spec = self.terms.spec
        return spec.limits.stall_s if spec.interactive else spec.limits.keep_on_failure_s

    def fitted(
        self, project: Project, flags: Mapping[str, object], manifest: Path | None
    ) -> dict[str, object]:
        """The flags to plan with. One about the pod passes only if the pod was rented with it."""
        if manifest:
            raise ConfigError("--on rents no pod, so there is nothing for --manifest to list.")
        asked, has = project.settings(flags), self._settings
        for name in (n for n in flags if n in SETTINGS and flags[n] not in (None, ())):
            table, key = SETTINGS[name]
            wanted, given = (getattr(getattr(each, table), key) for each in (asked, has))
            is_met = wanted == given or (name == "provider" and wanted == self.run.provider)
            if not (name in _OF_THE_RUN or is_met) or (name in ("retries", "keeper") and wanted):
                raise ConfigError(
                    f"--{name.replace('_', '-')} cannot apply to the pod of {self.run.run_id}, "
                    "which stays as it was rented. Drop that flag, or --on."
                )
        return {**flags, "provider": self.run.provider}

    def as_guest(self, run: PlannedRun) -> PlannedRun:
        """The run with this pod's settings, which a `resume` of it then rents by."""
        own, pod = run.settings, self._settings.pod
        if own.pod.nodes > 1 or (own.pod.gpus or 1) > pod.gpu_count:
            raise ConfigError(f"{run.name} needs more GPUs than that pod has. {_NEW_POD}")
        group = own.group
        judged = Group(
            metric=group.metric,
            goal=group.goal,
            prune_after=group.prune_after,
            prune_eta=group.prune_eta,
        )
        hold = Duration(self.terms.spec.limits.keep_on_failure_s)
        settings = replace(
            own,
            pod=replace(pod, gpus=own.pod.gpus),
            image=self._settings.image,
            group=judged,
            limits=replace(own.limits, retries=0, keep_on_failure=hold),
        )
        return dataclasses.replace(run, settings=settings)

    def require_secrets(self, run: PlannedRun) -> None:
        """A pod gets its secrets from its provider, once. The store never carries one."""
        has = self.terms.launch.secret_marks
        for name, mark in secret_marks(run, self.run.run_id).items():
            if has.get(name) != mark:
                is_url = name.startswith(pod_env.SIGNED_URL)
                what = "an input's URL with credentials" if is_url else f"the secret {name}"
                how = "another value of" if name in has else "no value for"
                raise ConfigError(
                    f"The pod has {how} {what}, and secrets never go through the store. {_NEW_POD}"
                )

    @property
    def _settings(self) -> Config:
        tables = self.terms.launch.settings
        wanted = {name: tables[name] for name in ("pod", "image", "limits", "group")}
        return to_config(wanted, self.terms.records.key("launch"))


def find_host(fleet: Fleet, name: str) -> Host:
    """The name may be that of any run on the pod, or of a group that has one pod."""
    pods = {run.pod_run_id: run for run in fleet.select([name])}
    if len(pods) > 1:
        raise ConfigError(f"{name} has {len(pods)} pods. Give --on one of its runs.")
    ((run_id, named),) = pods.items()
    run = fleet.status(run_id) if named.shared_pod else named
    refuse_if_queued(run)
    if run.role in (LaunchRole.CLUSTER, LaunchRole.KEEPER):
        what = "a cluster" if run.role is LaunchRole.CLUSTER else "a keeper"
        raise ConfigError(f"{run_id} is {what}, which takes no other runs. {_NEW_POD}")
    if run.project != fleet.project.name:
        raise ConfigError(f"{run_id} is of the project {run.project}. Spawn from there.")
    if run.pod_state == PodState.UNKNOWN:
        raise ConfigError(f"The pod of {run_id} cannot be seen from here. See `launcher doctor`.")
    if not run.has_live_pod:
        raise ConfigError(_no_pod(run_id))
    if not run.is_over and fleet.is_anothers(run):
        raise ConfigError(f"{run_id} is {run.owner}'s, who may be at work there. {_NEW_POD}")
    terms, moment = read_terms(fleet, run_id), fleet.clock.now()
    host = Host(run, terms, (moment - run.created_at).total_seconds())
    if terms.wishes.cancel or not run.liveness(moment).needs_pod:
        raise ConfigError(_no_pod(run_id))
    _require_free(host)
    return host


def _no_pod(run_id: str) -> str:
    return (
        f"The pod of {run_id} has ended, or is ending. {_NEW_POD} --keep-on-failure holds a failed "
        "run's, and `launcher up` rents one to work in."
    )


def _require_free(host: Host) -> None:
    run, terms = host.run, host.terms
    if not (run.is_over or terms.spec.interactive):
        raise ConfigError(
            f"{run.run_id} still runs. --on takes a pod that is held after a failure, or one from "
            f"`launcher up`. {_NEW_POD}"
        )
    report = terms.records.result() if run.is_over else terms.records.state()
    if terms.launch.agent_format == 1 or (report and is_from_older_agent(report)):
        raise ConfigError(
            f"The pod of {run.run_id} has an older agent, which takes no new runs. Run `launcher "
            "build-push`, and spawn without --on."
        )
    if run.is_over and not run.outputs_complete:
        raise ConfigError(
            f"The store lacks some outputs of {run.run_id}, and a new run would clear them from "
            f"the pod. Copy them with `launcher ssh`. {_NEW_POD}"
        )
    if spent := over_budget(terms.limits, run.price_per_hour, Usage(host.age_s)):
        raise ConfigError(f"The pod of {run.run_id} has reached its {spent.reason}. {_NEW_POD}")
