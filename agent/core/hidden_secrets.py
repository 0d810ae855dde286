"""Takes a secret's value out of a run's settings, and puts it back in the pod.

In its place stands {secret:NAME}. The pod gets the value in its variable, as for any secret.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast
from urllib.parse import quote

from agent.core.masking import MIN_SECRET_BYTES
from agent.core.placeholders import PLACEHOLDERS, RESUME_ARGS

if TYPE_CHECKING:
    from agent.core.records.run import Spec

T = TypeVar("T")

TEXT_FIELDS = ("command", "setup", "resume_args", "env")  # of the settings, and of a spec
# How a value can be spelt, by the ending of its marker.
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "": str,
    ":url": lambda value: quote(value, safe="", errors="surrogateescape"),
    ":quoted": lambda value: value.replace("'", "'\"'\"'"),
    ":escaped": lambda value: re.sub(r'["$`\\]', r"\\\g<0>", value),
}
_MARKER = re.compile(rf"\{{secret:(\w+)({'|'.join(_SPELLINGS)})\}}")


def hide(item: T, secrets: Mapping[str, str]) -> T:
    """Returns a text, list or table with a marker in place of each of these values."""
    markers: dict[str, str] = {}
    for name, value in secrets.items():
        if len(value.strip()) >= MIN_SECRET_BYTES:
            for ending, spell in _SPELLINGS.items():
                markers.setdefault(spell(value.strip()), f"{{secret:{name}{ending}}}")
    if not markers:
        return item
    values = "|".join(map(re.escape, sorted(markers, key=len, reverse=True)))
    # A secret that is an ordinary word must leave markers and placeholders whole.
    own = "|".join([*PLACEHOLDERS, RESUME_ARGS, "last_save"])
    pattern = re.compile(rf"{_MARKER.pattern}|\{{(?:{own})\}}|{values}")
    return _changed(item, lambda text: pattern.sub(lambda m: markers.get(m[0], m[0]), text))


def reveal(item: T, secrets: Mapping[str, str]) -> T:
    """Undoes `hide`. A marker that names none of these secrets is the user's own text."""

    def value(found: re.Match[str]) -> str:
        return _SPELLINGS[found[2]](secrets[found[1]].strip()) if found[1] in secrets else found[0]

    return _changed(item, lambda text: _MARKER.sub(value, text))


def hidden_names(*items: object) -> list[str]:
    """${secret:NAME} is left out, since that is how OmegaConf calls a resolver."""
    return [name for name, _ in re.findall(rf"(?<!\$){_MARKER.pattern}", repr(items))]


def has_hidden_secrets(*items: object) -> bool:
    return bool(hidden_names(*items))


def revealed(spec: Spec, variables: Mapping[str, str]) -> Spec:
    """Returns the spec as the user wrote it. It must never be stored."""
    from msgspec.structs import replace  # a stock image uses this module before pip has run

    secrets = {name: variables.get(name, "") for name in spec.secrets}
    fields = (*TEXT_FIELDS, "params")
    return replace(spec, **{name: reveal(getattr(spec, name), secrets) for name in fields})


def _changed(item: T, change: Callable[[str], str]) -> T:
    result: Any = item
    if isinstance(item, str):
        result = change(item)
    elif isinstance(item, list):
        result = [_changed(each, change) for each in item]
    elif isinstance(item, dict):
        result = {name: _changed(each, change) for name, each in item.items()}
    return cast(T, result)
