"""A sweep file's YAML, whose faults are told with their lines."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from launcher.base.errors import ConfigError, did_you_mean

MAX_NODES = 100_000  # a few aliases can stand for billions
# YAML 1.1 reads 1e-4 as a string, 16:9 as 969, 010 as 8, and 2024-01-31T10:00:00 as a time.
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+|[-+]\.\d+")
_TEXT = re.compile(r".*:.*|[-+]?0\d+|\d{4}-.*|=")

Keys = tuple[object, ...]


@dataclass(frozen=True)
class Section:
    """A mapping in the document."""

    content: Mapping[Any, Any]
    source: str
    lines: Mapping[Keys, int] = field(default_factory=dict)
    keys: Keys = ()  # those that lead to it

    def where(self, *keys: object) -> str:
        path = (*self.keys, *keys)
        line = self.lines.get(path) or self.lines.get(self.keys)
        place = f"{self.source}, line {line}" if line else self.source
        return f"{place}: {'.'.join(map(str, path))}" if path else place

    def fault(self, key: object, message: str) -> ConfigError:
        return ConfigError(f"{self.where(key)} {message}")

    def get(self, key: str) -> Any:
        return self.content.get(key)

    def word(self, key: str) -> str:
        value = self.get(key)
        return "" if value is None else str(value).strip().lower()

    def section(self, key: object, example: str) -> "Section":
        if not (isinstance(content := self.content.get(key), Mapping) and content):
            raise self.fault(key, f"needs keys below it, such as `{example}`.")
        return Section(content, self.source, self.lines, (*self.keys, key))

    def number(self, key: str, default: float | None = None) -> float:
        """An int or a float, as it is written."""
        if (value := self.content.get(key, default)) is None:
            raise self.fault(key, "is missing. Give it a number.")
        text = str(value).strip()
        if not re.fullmatch(r"[-+]?(\d{1,30}\.?\d*|\.\d+)([eE][-+]?\d\d?)?", text):
            raise self.fault(key, f"is {value!r:.40}. Write a number, such as 32, 0.5 or 1e-4.")
        return float(text) if re.search("[.eE]", text) else int(text)

    def integer(self, key: str, least: int, default: int | None = None) -> int:
        if (number := self.number(key, default)) % 1 or number < least:
            raise self.fault(key, f"is {number}. Give a whole number, {least} or more.")
        return int(number)

    def allow(self, known: Collection[str], refused: Mapping[str, str] | None = None) -> None:
        """`refused` has the keys that W&B knows and we cannot honour, each with its advice."""
        for key in self.content:
            if refused and key in refused:
                raise self.fault(key, f"is not supported. {refused[key]}")
            if key not in known:
                hint = did_you_mean(str(key), known) or f" The keys are: {', '.join(known)}."
                raise self.fault(key, f"does not belong here.{hint}")


def read_yaml(text: str, source: str) -> Section:
    import yaml

    lines: dict[Keys, int] = {}
    try:
        loader = yaml.SafeLoader(text)
        root = loader.get_single_node()
        if root is None or root.id != "mapping":
            raise ConfigError(f"{source} is no sweep file, which has `method` and `parameters`.")
        _prepare(root, lines, source)
        return Section(loader.construct_document(root), source, lines)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}, line {mark.line + 1}" if mark else source
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        fix = "Indent with spaces." if "\\t" in problem else "Check the indentation and the quotes."
        raise ConfigError(f"{where}: this is not valid YAML: {problem}. {fix}") from None


def _prepare(root: Any, lines: dict[Keys, int], source: str) -> None:
    """Notes the line of each key, and mends the types of the plain scalars."""
    waiting: list[tuple[Keys, Any]] = [((), root)]
    for keys, node in waiting:
        if len(waiting) > MAX_NODES or len(keys) > 100:
            raise ConfigError(f"{source} is too large or too deep for a sweep. Check its aliases.")
        if node.id == "sequence":
            waiting += [((*keys, index), item) for index, item in enumerate(node.value)]
        elif node.id == "mapping":
            for key, value in node.value:
                path, line = (*keys, str(key.value)), key.start_mark.line + 1
                if path in lines:
                    raise ConfigError(
                        f"{source}, line {line}: {key.value} is also on line {lines[path]}. "
                        "Remove one."
                    )
                if key.tag.endswith(":bool"):  # a parameter may be called `on`
                    key.tag = "tag:yaml.org,2002:str"
                lines[path] = line
                waiting.append((path, value))
        elif keys[0] == "command" and keys[1:]:  # a word such as 3.10 or `no` stays as it is
            node.tag = "tag:yaml.org,2002:str"
        elif node.style is None and _FLOAT.fullmatch(node.value):
            node.tag = "tag:yaml.org,2002:float"
        elif node.style is None and _TEXT.fullmatch(node.value):
            node.tag = "tag:yaml.org,2002:str"
