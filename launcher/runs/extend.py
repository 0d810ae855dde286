"""Raises a live run's limits."""

from datetime import timedelta

from agent.core.errors import MayflyError
from agent.core.records.budget import allowance
from agent.core.records.model import LaunchRole, Phase, Reason, Status
from agent.core.records.run import Control, Launch, Limits
from launcher.base.errors import ConfigError, ProviderError
from launcher.base.text import dollars, duration, local_time
from launcher.runs.fleet import Fleet


def extend_run(
    fleet: Fleet,
    run_id: str,
    by_s: float | None,
    max_runtime_s: float | None,
    max_cost: float | None,
) -> str:
    """Give the run `by_s` more, or new totals. Returns a sentence on where it now stands.

    For a run that is held, `by_s` lengthens the hold.
    """
    records, launch, run = fleet.records(run_id), fleet.launch(run_id), fleet.status(run_id)
    spec, control, moment = records.spec(), records.control() or Control(), fleet.clock.now()
    pod = launch.shared_pod if launch.role is LaunchRole.MEMBER else None
    if by_s and run.held_until and run.liveness(moment).is_held:
        if pod:
            return extend_run(fleet, pod, by_s, None, None)
        control.hold_until = launch.held_until = run.held_until + timedelta(seconds=by_s)
        _apply(fleet, run_id, launch, control, by_s)
        return f"The pod of {run_id} is held until {local_time(launch.held_until)}."
    if run.status == Status.SUCCEEDED:
        raise MayflyError(f"{run_id} is ending or over.")
    if run.is_over or run.phase == Phase.SAVING or control.cancel or spec is None:
        raise MayflyError(f"{run_id} is ending or over. Go on with `launcher resume {run_id}`.")

    price, before = run.price_per_hour, control.applied_to(spec.limits)
    allowed, elapsed_s = allowance(before, price), run.elapsed_s_at(moment)
    pod_ends_first = pod and _time_left_s(fleet, pod) < allowed.seconds - elapsed_s
    if pod_ends_first and not by_s:
        raise ConfigError(f"Its pod's limit comes first. Use --by, or `launcher extend {pod}`.")
    if by_s and allowed.reason == Reason.MAX_COST:
        max_cost = max_cost or before.max_cost + by_s * (price or 0) / 3600
    elif by_s:
        max_runtime_s = allowed.seconds + by_s
    _require_raised(before, allowed.seconds, max_runtime_s, max_cost)
    control.max_runtime_s = max_runtime_s or control.max_runtime_s
    control.max_cost = max_cost or control.max_cost
    after_s, reason = allowance(control.applied_to(spec.limits), price)
    if after_s < allowed.seconds:
        raise ConfigError("That would shorten the run. Give more, or end it with `launcher down`.")
    more_s = after_s - allowed.seconds
    about_pod = _extend_shared_pod(fleet, pod, more_s) if pod and more_s else ""
    _apply(fleet, run_id, launch, control, more_s)
    if pod_ends_first and about_pod:
        return about_pod

    left_s = after_s - elapsed_s
    cost = f", for {dollars(price * after_s / 3600)} in all" if price else ""
    return f"{run_id} may run for another {duration(max(0, left_s))}{cost}. Its limit is {reason}."


def _time_left_s(fleet: Fleet, run_id: str) -> float:
    run = fleet.status(run_id)
    allowed_s = allowance(_limits_now(fleet, run_id), run.price_per_hour).seconds
    return allowed_s - run.elapsed_s_at(fleet.clock.now())


def _limits_now(fleet: Fleet, run_id: str) -> Limits:
    records = fleet.records(run_id)
    if (spec := records.spec()) is None:
        raise MayflyError(f"{run_id} has no pod yet.")
    return (records.control() or Control()).applied_to(spec.limits)


def _extend_shared_pod(fleet: Fleet, shared_pod: str, more_s: float) -> str:
    """Raise both of the pod's limits, so that the members still to run lose no time."""
    limits, price = _limits_now(fleet, shared_pod), fleet.launch(shared_pod).price_per_hour
    runtime_s = limits.max_runtime_s + more_s if limits.max_runtime_s else None
    cost = limits.max_cost + more_s * price / 3600 if limits.max_cost and price else None
    return extend_run(fleet, shared_pod, None if runtime_s or cost else more_s, runtime_s, cost)


def _require_raised(
    before: Limits, allowed_s: float, max_runtime_s: float | None, max_cost: float | None
) -> None:
    if max_runtime_s is not None and max_runtime_s <= (before.max_runtime_s or allowed_s):
        limit = duration(before.max_runtime_s or allowed_s)
        raise ConfigError(f"The run already has {limit} in all. Give a higher total, or use --by.")
    if max_cost is not None and max_cost <= before.max_cost:
        raise ConfigError(f"The run already has ${before.max_cost:g} in all. Give a higher total.")


def _apply(fleet: Fleet, run_id: str, launch: Launch, control: Control, more_s: float) -> None:
    """The provider's deadline moves first, since a run that outlived it would lose its disk."""
    if launch.stop_at and launch.pod_id and more_s > 0:
        launch.stop_at += timedelta(seconds=more_s)
        try:
            fleet.provider_of(launch).move_deadline(launch.pod_id, launch.stop_at)
        except ProviderError as error:
            raise ProviderError(
                f"The pod's stopAt stays, so its limits stay too. {error}"
            ) from None
    fleet.records(run_id).write(control)
    fleet.records(run_id).write(launch)
