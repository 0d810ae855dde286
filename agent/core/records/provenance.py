"""The records of what made a run."""

from __future__ import annotations

import msgspec

from agent.core.codec import Record


class GitState(msgspec.Struct, frozen=True):
    commit: str
    dirty: bool  # whether the project differed from that commit


class Environment(Record, kw_only=True):
    """What the job found on its pod. It is a record apart, so that no list of runs reads it."""

    gpus: list[str] = []
    driver: str | None = None
    cuda: str | None = None  # the newest that the driver runs
    python: str | None = None  # the path of the job's interpreter
    python_version: str | None = None
    packages: dict[str, str] = {}  # the version of each
    package_sources: dict[str, str] = {}  # for those that came from no index
