"""Makes one group of a launch's runs, and deals them and its budget out among pods."""

import dataclasses
import itertools
import math
import re
import secrets
from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from agent.core.clock import Clock
from agent.core.placeholders import BRACED
from agent.core.records import pod_env
from agent.core.records.budget import DEFAULT_MAX_RUNTIME_S
from launcher.base.errors import ConfigError
from launcher.launch.plan import PlannedRun, new_run_id
from launcher.project.schema import MAX_DURATION_S, Duration, LimitSettings

MAX_PODS = 200
GROUP_PREFIX = "group-"


def group_name(given: str | None, moment: datetime) -> str:
    if given is None:
        return f"{GROUP_PREFIX}{moment:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    if not re.fullmatch(r"\w[\w.-]{0,63}", given.strip()):
        raise ConfigError("A group's name is up to 64 letters, digits, '.', '_' and '-'.")
    return given.strip()


def deal_out(
    runs: Sequence[PlannedRun], out_of: int, budget: float | None, clock: Clock
) -> list[PlannedRun]:
    """One item for each pod. Pods do not talk to each other, so each one's part is fixed here.

    The budget is split among `out_of` runs, which also counts those that have a pod already.
    """
    group = runs[0].settings.group
    share = budget / out_of if budget else None
    runs = [dataclasses.replace(run, budget=share or run.budget, out_of=out_of) for run in runs]
    if group.fail_fast and not group.pods and len(runs) > 1:
        raise ConfigError("--fail-fast is for runs that share a pod. Give --pods too.")
    pods, numbers = [], itertools.count(1)
    for stage in _stages(runs) if group.pods else [runs]:
        if group.pods and group.pods < len(stage):
            _require_alike(stage := _on_the_same_gpus(stage))
            pods += [
                shared_pod(next(numbers), stage[n :: group.pods], clock) for n in range(group.pods)
            ]
        else:
            pods += stage
    if len(pods) > MAX_PODS:
        raise ConfigError(f"One launch makes {MAX_PODS} pods at most, not {len(pods)}. Use --pods.")
    return pods


def _stages(runs: Sequence[PlannedRun]) -> list[list[PlannedRun]]:
    """The runs that may share pods: those that start together, or all of them on a single pod."""
    ids, stages = {run.run_id for run in runs}, dict[frozenset[str], list[PlannedRun]]()
    if runs[0].settings.group.pods == 1 and all(run.waits_for <= ids for run in runs):
        return [list(runs)]
    for run in runs:
        stages.setdefault(run.waits_for, []).append(run)
    return list(stages.values())


def _on_the_same_gpus(runs: list[PlannedRun]) -> list[PlannedRun]:
    """A stage that needs no GPU runs on the pod of the stages that do."""
    lead = next((run for run in runs if not run.settings.pod.cpus), None)
    if not (lead and any(run.after for run in runs)):
        return runs

    def moved(run: PlannedRun) -> PlannedRun:
        return dataclasses.replace(
            run,
            settings=replace(run.settings, pod=lead.settings.pod),
            provider=lead.provider,
            env=run.env | {pod_env.PROVIDER: lead.provider},
        )

    return [moved(run) if run.settings.pod.cpus else run for run in runs]


def _require_alike(runs: Sequence[PlannedRun]) -> None:
    first = runs[0]
    if first.settings.pod.nodes > 1:
        raise ConfigError("Runs cannot share a cluster. Drop --pods or --nodes.")
    is_pipeline = any(run.after for run in runs)  # each stage then pulls what only it needs
    urls = {name: v for run in runs for name, v in run.env.items() if pod_env.is_key(name)}
    for run in runs:
        has_own_url = any(run.env.get(name, url) != url for name, url in urls.items())
        for key in ("requirements", "setup", "inputs", "pod", "secrets"):
            may_differ = key == "inputs" and is_pipeline and not has_own_url
            if getattr(run.settings, key) != getattr(first.settings, key) and not may_differ:
                raise ConfigError(
                    f"{first.name} and {run.name} differ in `{key}`, so they cannot share a pod. "
                    "Launch them apart, or drop --pods."
                )
    words = BRACED.findall("".join(first.settings.setup or ""))
    if own := [
        w for w in words if w in ("model", "run_id", "output", "checkpoints", *first.params)
    ]:
        raise ConfigError(
            f"`setup` runs once for a whole shared pod, so it cannot use {{{own[0]}}}. "
            "Move that step into the command."
        )


def shared_pod(number: int, members: Sequence[PlannedRun], clock: Clock) -> PlannedRun:
    first, name = members[0], f"pod-{number}"
    pod = PlannedRun(
        run_id=new_run_id(name, clock),
        model=name,
        provider=first.provider,
        command=[],
        settings=first.settings,
        env={k: v for m in members for k, v in m.env.items() if k != pod_env.LINEAGE},
        group=first.group,
        project=first.project,
        keeping=first.keeping,
        members=tuple(members),
        budget=sum(member.budget or 0 for member in members) or None,
    )
    envs = [member.settings.env for member in members]
    common = {k: v for k, v in envs[0].items() if all(env.get(k) == v for env in envs)}
    at_once = 1 if any(member.waits_for for member in members) else pod.lanes
    limits = _limits_of_pod([member.settings.limits for member in members], at_once)
    return dataclasses.replace(pod, settings=replace(first.settings, env=common, limits=limits))


def _limits_of_pod(each: Sequence[LimitSettings], lanes: int) -> LimitSettings:
    """The pod gets its members' money, their time, and one more turn for the pull and setup."""
    costs = [limits.max_cost for limits in each if limits.max_cost]
    max_cost = sum(costs) if len(costs) == len(each) else None
    longest_s = max(limits.max_runtime or DEFAULT_MAX_RUNTIME_S for limits in each)
    runtime_s = min((math.ceil(len(each) / lanes) + 1) * longest_s, MAX_DURATION_S)
    is_timed = max_cost is None or all(limits.max_runtime for limits in each)
    return replace(
        each[0],
        max_runtime=Duration(runtime_s) if is_timed else None,
        max_cost=max_cost,
        retries=max(limits.retries for limits in each),
        stop_grace=max(limits.stop_grace for limits in each),
        keep_on_failure=max(limits.keep_on_failure for limits in each),
    )
