"""Which of a project's files say what is to be installed."""

import re

_NAMES = re.compile(
    r"(.*/)?([^/]*(requirements|constraints)[^/]*(/[^/]+)?\.(txt|in|lock)"
    r"|pyproject\.toml|setup\.(py|cfg)|(uv|poetry|pdm|pixi|Cargo)\.lock|(pixi|Cargo)\.toml"
    r"|Pipfile(\.lock)?|environment\.ya?ml|package(-lock)?\.json)"
)


def lists_packages(path: str) -> bool:
    return bool(_NAMES.fullmatch(path))
