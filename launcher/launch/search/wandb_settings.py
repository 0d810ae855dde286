"""The `metric` and `early_terminate` of a Weights & Biases sweep file, as Mayfly's settings."""

from collections.abc import Mapping

from agent.core.metrics.names import is_lower_better
from launcher.base.reporter import Reporter
from launcher.launch.search.yaml_document import Section

MAX_ETA = 100
_GOALS = {word: goal for goal in ("min", "max") for word in (goal, f"{goal}imize", f"{goal}imise")}


def settings_of(
    sweep: Section, flags: Mapping[str, object], reporter: Reporter
) -> dict[str, object]:
    """Those that no flag outranks."""
    given = {name: value for name, value in flags.items() if value is not None}
    settings = _objective(sweep) | _pruning(sweep)
    if given.get("metric", settings.get("metric")) != settings.get("metric"):
        settings.pop("goal", None)  # it is the goal of another metric
    settings = {name: value for name, value in settings.items() if name not in given}
    if "prune_after" in settings:
        reporter.warn(
            f"{sweep.where('early_terminate')} becomes --prune-after {settings['prune_after']}. "
            "W&B's min_iter and max_iter count the times that the metric was logged, while this "
            "is a step or an epoch, as the metric has it. If those differ, give --prune-after."
        )
    return settings


def _objective(sweep: Section) -> dict[str, object]:
    if sweep.get("metric") is None:
        return {}
    metric = sweep.section("metric", "name: val_loss")
    # The two that impute are only for `bayes`.
    metric.allow(
        ["name", "goal", "impute", "impute_while_running"],
        {"target": "No run ends the sweep by reaching a value. Remove it."},
    )
    if not (metric.word("name") and isinstance(metric.get("name"), str)):
        raise metric.fault("name", "must name a metric, such as val_loss.")
    name, goal = metric.get("name").strip(), metric.word("goal")
    if goal and goal not in _GOALS:
        raise metric.fault("goal", f"is {goal}. Write minimize or maximize.")
    # W&B would minimise even an accuracy, and so crown the worst run.
    by_name = "max" if is_lower_better(name) is False else "min"
    return {"metric": name, "goal": _GOALS.get(goal, by_name)}


def _pruning(sweep: Section) -> dict[str, object]:
    if sweep.get("early_terminate") is None:
        return {}
    rule = sweep.section("early_terminate", "type: hyperband")
    if rule.word("type") != "hyperband":
        raise rule.fault("type", f"is {rule.get('type')}, which is not supported. Use hyperband.")
    rule.allow(["type", "min_iter", "max_iter", "s", "eta", "strict"])
    if (eta := rule.integer("eta", 2, default=3)) > MAX_ETA:
        raise rule.fault("eta", f"is {eta}. Give {MAX_ETA} at most.")
    if "max_iter" not in rule.content or ("min_iter" in rule.content and "s" not in rule.content):
        return {"prune_after": rule.integer("min_iter", 1), "prune_eta": eta}
    # The rungs are counted down from `max_iter`, `s` times or until one would lie below 1.
    first = rule.integer("max_iter", eta)
    for _ in range(rule.integer("s", 1)):
        if first < eta:
            break
        first //= eta
    return {"prune_after": first, "prune_eta": eta}
