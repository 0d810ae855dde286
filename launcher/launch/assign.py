"""Makes one group of a launch's runs, and deals them and its budget out among pods."""

import dataclasses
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


def deal_out(runs: Sequence[PlannedRun], out_of: int, clock: Clock) -> list[PlannedRun]:
    """One item for each pod. Pods do not talk to each other, so each one's part is fixed here.

    The budget is split among `out_of` runs, which also counts those that have a pod already.
    """
    group = runs[0].settings.group
    budget = group.budget / out_of if group.budget else None
    runs = [dataclasses.replace(run, budget=budget or run.budget, out_of=out_of) for run in runs]
    pods = list(runs)
    if group.pods and group.pods < len(runs):
        _require_alike(runs)
        pods = [_shared_pod(n + 1, runs[n :: group.pods], clock) for n in range(group.pods)]
    elif group.fail_fast and not group.pods and len(runs) > 1:
        raise ConfigError("--fail-fast is for runs that share a pod. Give --pods too.")
    if len(pods) > MAX_PODS:
        raise ConfigError(f"One launch makes {MAX_PODS} pods at most, not {len(pods)}. Use --pods.")
    return pods


def _require_alike(runs: Sequence[PlannedRun]) -> None:
    first = runs[0]
    if first.settings.pod.nodes > 1:
        raise ConfigError("Runs cannot share a cluster. Drop --pods or --nodes.")
    for run in runs:
        for key in ("setup", "inputs", "pod", "secrets"):
            if getattr(run.settings, key) != getattr(first.settings, key):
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


def _shared_pod(number: int, members: Sequence[PlannedRun], clock: Clock) -> PlannedRun:
    first, name = members[0], f"pod-{number}"
    pod = PlannedRun(
        run_id=new_run_id(name, clock),
        model=name,
        provider=first.provider,
        command=[],
        settings=first.settings,
        env={k: v for m in members for k, v in m.env.items() if k != pod_env.LINEAGE},
        group=first.group,
        members=tuple(members),
        budget=sum(member.budget or 0 for member in members) or None,
    )
    envs = [member.settings.env for member in members]
    common = {k: v for k, v in envs[0].items() if all(env.get(k) == v for env in envs)}
    limits = _limits_of_pod([member.settings.limits for member in members], pod.lanes)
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
        stop_grace=max(limits.stop_grace for limits in each),
        keep_on_failure=max(limits.keep_on_failure for limits in each),
    )
