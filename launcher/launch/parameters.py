"""What a sweep's parameters may be called and hold, and how many runs they may make."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from typing import Any

from agent.core.placeholders import NAME, PLACEHOLDERS, variable_of
from launcher.base.errors import ConfigError

MAX_RUNS = 1000
MAX_VALUE_BYTES = 4096
# Many scripts have a parameter of this name. A point's value for it is its run's model.
MODEL = "model"

Point = Mapping[str, object]  # a value for each parameter, of which the job gets the `str`


def is_name(text: str) -> bool:
    return bool(re.fullmatch(rf"(?!\d){NAME}", text, re.ASCII))


def is_compound(name: str) -> bool:
    """Whether it has a dot or a hyphen, which an agent of format 1 does not know in a name."""
    return "." in name or "-" in name


def check_names(names: Iterable[str], where: str = "") -> None:
    """`where` starts the message, as "points.csv, line 1: " does."""
    by_variable: dict[str, str] = {}
    for name in names:
        if not (isinstance(name, str) and is_name(name)):
            like = re.sub(r"\W+", "_", str(name), flags=re.ASCII).strip("_")
            hint = f", as in {like}" if is_name(like) else ", and start with a letter"
            raise ConfigError(
                f"{where}{name!r} cannot be a placeholder. Use letters, digits and '_', with "
                f"single dots or hyphens between them{hint}."
            )
        if name in PLACEHOLDERS:
            raise ConfigError(
                f"{where}{{{name}}} is Mayfly's own placeholder. Call the parameter otherwise."
            )
        if (other := by_variable.get(variable := variable_of(name))) == name:
            raise ConfigError(f"{where}{name} is given twice. Give each parameter once.")
        if other:
            raise ConfigError(f"{where}{other} and {name} would both be ${variable}. Rename one.")
        by_variable[variable] = name


def text_of(name: str, value: object) -> str:
    text = str(value)
    if re.search("[\0\ud800-\udfff]", text) or len(text.encode()) > MAX_VALUE_BYTES:
        raise ConfigError(f"A value of {name} is not UTF-8 text of up to 4 kB.")
    return text


def check_values(name: str, values: Iterable[object], where: str = "") -> None:
    texts = Counter(text_of(name, value) for value in values)
    if not texts:
        raise ConfigError(f"{where}There is no value for {name}. Give it at least one.")
    text, times = texts.most_common(1)[0]
    if times > 1:
        raise ConfigError(f"{where}{name} is {text!r} {times} times. Give each value once.")


def check_run_count(runs: int, fix: str = "") -> None:
    if runs > MAX_RUNS:
        raise ConfigError(
            f"That makes {runs:,} runs, and one launch takes {MAX_RUNS:,} at most. {fix}".strip()
        )


def several(given: Any) -> list[Any]:
    """A list from one item or several. A string counts as one item."""
    if isinstance(given, Set):  # its own order differs from one process to the next
        return sorted(given, key=str)
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def split_values(text: str, given_as: str) -> list[str]:
    """Splits VALUE,VALUE. A comma within a value is written `\\,`."""
    values = [value.replace("\\,", ",") for value in re.split(r"(?<!\\),", text)]
    if "" in values:
        raise ConfigError(f"{given_as} has an empty value. Remove the stray comma or space.")
    return values
