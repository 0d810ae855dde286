"""A queued run as its records describe it. Nothing comes from the project but keys and secrets."""

import dataclasses

from msgspec.structs import replace

from agent.core.records import pod_env
from agent.core.records.budget import DEFAULT_MAX_RUNTIME_S
from agent.core.records.keeping import Keeping
from agent.core.records.run import Launch, Spec
from launcher.base.errors import ConfigError
from launcher.files.signed_urls import signed_urls_for
from launcher.launch.continuation import earlier_settings, with_saves, with_stages_of
from launcher.launch.plan import PlannedRun
from launcher.launch.planning import plan_run
from launcher.launch.sweeps import Variant
from launcher.project.config_file import to_config
from launcher.project.schema import Config, Duration, LimitSettings
from launcher.providers.pod_finder import is_visible_here
from launcher.runs.fleet import Fleet


def rebuilt(fleet: Fleet, run_id: str, launch: Launch, spec: Spec, funds: float) -> PlannedRun:
    """`spec` is that of the latest attempt that has one. ConfigError if a secret is missing."""
    project, terms = fleet.project, launch.keeping
    assert terms
    if not is_visible_here(launch):
        raise ConfigError(f"Only the machine {launch.site} can start its {launch.provider} pod.")
    recorded = to_config(earlier_settings(launch, spec, None, LimitSettings()), run_id)
    settings = replace(
        recorded,
        webhook=project.config.webhook,
        webhook_format=project.config.webhook_format,
        limits=limits_left(recorded, terms),
        group=replace(recorded.group, pods=None, budget=None, keeper=False),
    )
    variant = Variant(launch.model, spec.params)
    run = plan_run(project, variant, settings, spec.command, launch.position, fleet.clock)
    lineage = {pod_env.LINEAGE: launch.lineage} if launch.lineage else {}
    run = dataclasses.replace(
        with_stages_of(run, launch, spec),
        run_id=run_id,
        env=run.env | lineage | signed_urls_for(project, spec),
        follows=tuple(launch.follows),
        earlier_cost=launch.earlier_cost,
        budget=budget_of(recorded, terms, funds),
        out_of=terms.out_of,
        keeping=replace(terms, funds=funds, is_queued=False),
        queued=launch,
    )
    return with_saves(fleet, run, spec, unproven=False)[0] if launch.follows else run


def limits_left(settings: Config, terms: Keeping) -> LimitSettings:
    """The keeper does the waiting for capacity, and each pod of a retry counts as one."""
    limits = replace(settings.limits, wait_for_capacity=Duration(0))
    if not terms.is_retry:
        return limits
    runtime_s = runtime_left_s(settings, terms)
    return replace(
        limits,
        max_runtime=None if runtime_s is None else Duration(runtime_s),
        max_cost=limits.max_cost and limits.max_cost - terms.spent,
        max_replacements=0,
    )


def runtime_left_s(settings: Config, terms: Keeping) -> float | None:
    """None if only money limits the run."""
    is_paid_for = terms.max_price and (settings.limits.max_cost or settings.group.budget)
    if is_paid_for and not settings.limits.max_runtime:
        return None
    return (settings.limits.max_runtime or DEFAULT_MAX_RUNTIME_S) - terms.spent_s


def budget_of(settings: Config, terms: Keeping, funds: float) -> float | None:
    """A retry is held to its funds even where no budget was set, so the worst case stays true."""
    return funds if terms.is_retry and terms.max_price else settings.group.budget
