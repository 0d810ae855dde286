"""What made a run, beyond the few facts that every list of runs has."""

import msgspec

from agent.core.placeholders import Command


class Content(msgspec.Struct, kw_only=True):
    """A file or a folder. Equal hashes mean equal bytes under equal names."""

    path: str  # in the project
    hash: str | None  # with the name of its kind, as in sha256:...; None if none was taken
    files: int = 1
    size: int | None = None
    url: str | None = None  # of a file that the pod downloads


class Provenance(msgspec.Struct, kw_only=True):
    """The fields from `gpus` on are the agent's, and empty until the command has started."""

    code: Content | None = None
    inputs: list[Content] = []
    requirements: str | None = None
    setup: Command | None = None
    gpus: list[str] = []
    driver: str | None = None
    cuda: str | None = None
    python: str | None = None
    python_version: str | None = None
    packages: dict[str, str] = {}
    package_sources: dict[str, str] = {}
