"""The `parameters` of a Weights & Biases sweep file, as spaces."""

import math
from collections.abc import Iterator

from launcher.base.errors import did_you_mean
from launcher.base.reporter import Reporter
from launcher.launch.parameters import MODEL, check_names, check_values
from launcher.launch.search import spaces
from launcher.launch.search.spaces import Choices, Continuous, Quantile, Space
from launcher.launch.search.yaml_document import Section

MAX_EXPONENT = 40
MAX_GRID_STEPS = 100_000

_BOUNDS, _BELL = ("min", "max"), ("mu", "sigma")
_ROUNDABLE = {
    **dict.fromkeys(("uniform", "log_uniform", "log_uniform_values"), _BOUNDS),
    **dict.fromkeys(("normal", "log_normal"), _BELL),
}
# The keys that each distribution takes.
_DISTRIBUTIONS = {
    "constant": ("value",),
    "categorical": ("values",),
    "categorical_w_probabilities": ("values", "probabilities"),
    **dict.fromkeys(("int_uniform", "inv_log_uniform", "inv_log_uniform_values"), _BOUNDS),
    **_ROUNDABLE,
    **{f"q_{name}": (*keys, "q") for name, keys in _ROUNDABLE.items()},
}
_OF_A_GRID = ("constant", "categorical", "int_uniform", "q_uniform")


def parameters_of(section: Section) -> Iterator[tuple[tuple[str, ...], Section]]:
    """Yields each parameter with the names that lead to it through nested `parameters`."""
    parameters = section.section("parameters", "lr: {values: [0.1, 0.01]}")
    for name in parameters.content:
        parameter = parameters.section(name, "values: [1, 2]` or `value: 1")
        if "parameters" in parameter.content:
            parameter.allow(["parameters"])
            yield from (((str(name), *path), each) for path, each in parameters_of(parameter))
        else:
            yield (str(name),), parameter


def spaces_of(sweep: Section, is_grid: bool, reporter: Reporter) -> dict[str, Space]:
    named = [(".".join(path), parameter) for path, parameter in parameters_of(sweep)]
    check_names((name for name, _ in named if name != MODEL), f"{sweep.where('parameters')}: ")
    return {name: _space(name, parameter, is_grid, reporter) for name, parameter in named}


def _space(name: str, parameter: Section, is_grid: bool, reporter: Reporter) -> Space:
    kind = parameter.word("distribution") or _implied_distribution(parameter)
    if kind not in _DISTRIBUTIONS:
        hint = did_you_mean(kind, _DISTRIBUTIONS) or f" Use one of: {', '.join(_DISTRIBUTIONS)}."
        raise parameter.fault("distribution", f"is {kind}, which is not supported.{hint}")
    parameter.allow(["distribution", *_DISTRIBUTIONS[kind]])
    if is_grid and kind not in _OF_A_GRID:
        raise parameter.fault(
            "distribution",
            f"is {kind}, which a grid cannot list. Give `values`, or set `method: random`.",
        )
    if kind == "constant":
        if "value" not in parameter.content:
            raise parameter.fault("value", "is missing. Give the constant.")
        return Choices([parameter.get("value")])
    if kind.startswith("categorical"):
        return _choices(name, parameter, kind != "categorical")
    if kind == "int_uniform":
        low, high = (parameter.integer(key, -spaces.MAX_INTEGER) for key in _BOUNDS)
        return spaces.between(low, high, False, parameter.where())
    quantile = _quantile(kind.removeprefix("q_"), parameter, reporter)
    if not kind.startswith("q_"):
        return Continuous(quantile)
    if (step := parameter.number("q", 1)) <= 0:
        raise parameter.fault("q", f"is {step}. Give a step above zero.")
    space = _steps(parameter, step) if is_grid else spaces.rounded(quantile, step)
    if space.size == 1:
        reporter.warn(f"{parameter.where()} is always {space.value(0)}. Give it a smaller `q`.")
    return space


def _implied_distribution(parameter: Section) -> str:
    keys = parameter.content
    if "value" in keys:
        return "constant"
    if "values" in keys:
        return "categorical_w_probabilities" if "probabilities" in keys else "categorical"
    if "min" in keys or "max" in keys:
        are_integers = all(isinstance(parameter.number(key), int) for key in _BOUNDS)
        return "int_uniform" if are_integers else "uniform"
    parameter.allow(["value", "values", *_BOUNDS, "distribution", "parameters"])
    raise parameter.fault("distribution", "is empty. Name one, or give `values`.")


def _choices(name: str, parameter: Section, has_weights: bool) -> Choices:
    if not isinstance(values := parameter.get("values"), list | tuple):
        raise parameter.fault("values", "must be a list, such as [1, 2].")
    check_values(name, values, f"{parameter.where('values')}: ")
    if not has_weights:
        return Choices(values)
    weights = parameter.get("probabilities")
    is_valid = (
        isinstance(weights, list | tuple)
        and len(weights) == len(values)
        and all(isinstance(weight, int | float) and 0 <= weight <= 1 for weight in weights)
        and math.isclose(sum(weights), 1, abs_tol=0.02)
    )
    if not is_valid:
        raise parameter.fault("probabilities", "must have a number for each value, and sum to 1.")
    possible = [index for index, weight in enumerate(weights) if weight]
    return Choices([values[n] for n in possible], [weights[n] for n in possible])


def _quantile(kind: str, parameter: Section, reporter: Reporter) -> Quantile:
    if kind.endswith("normal"):
        if (deviation := parameter.number("sigma", 1)) <= 0:
            raise parameter.fault("sigma", f"is {deviation}. Give a number above zero.")
        quantile = spaces.normal(parameter.number("mu", 0), deviation)
        return quantile if kind == "normal" else _from_exponents(quantile, parameter)
    low, high = map(parameter.number, _BOUNDS)
    spaces.check_bounds(low, high, kind.endswith("_values"), parameter.where())
    if kind == "uniform":
        return spaces.uniform(low, high)
    if kind.endswith("_values"):  # the inverse of a log-uniform number is log-uniform too
        return spaces.log_uniform(low, high)
    exponents = spaces.uniform(low, high) if kind == "log_uniform" else spaces.uniform(-high, -low)
    quantile = _from_exponents(exponents, parameter)
    if 0 < low < high <= 1:
        reporter.warn(
            f"{parameter.where()} lies between {quantile(0):.4g} and {quantile(1):.4g}, since "
            f"{kind} takes exponents. If {low} and {high} are the values, use {kind}_values."
        )
    return quantile


def _from_exponents(exponents: Quantile, parameter: Section) -> Quantile:
    if max(abs(exponents(0)), abs(exponents(1))) > MAX_EXPONENT:
        raise parameter.fault(
            "distribution",
            "takes exponents of e, and these are too large. For the values themselves, use "
            "log_uniform_values.",
        )
    return spaces.exponential_of(exponents)


def _steps(parameter: Section, step: float) -> Choices:
    """In a grid, W&B counts up from `min` and stops short of `max`."""
    low, high, exact_step = map(spaces.as_written, (*map(parameter.number, _BOUNDS), step))
    if (count := math.ceil((high - low) / exact_step)) > MAX_GRID_STEPS:
        raise parameter.fault("q", f"makes {count:,} values. Give a larger step.")
    kind = int if low.denominator == exact_step.denominator == 1 else float
    return Choices([kind(low + n * exact_step) for n in range(count)])
