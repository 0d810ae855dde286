"""Remembers the image that build-push made, so that spawn runs exactly that one."""

import re
from functools import cache
from pathlib import Path

import agent
from agent.core import codec
from agent.core.codec import Record
from agent.core.records.run import SPEC_FORMAT
from agent.core.transfer.hashing import hash_blocks
from launcher.base.assets import asset
from launcher.base.errors import ConfigError
from launcher.project.project import STATE_DIRECTORY, Project
from launcher.project.schema import Image

FILE = "image.json"
AUTOMATIC_TAG = ":@vastai-automatic-tag"  # Vast puts a tag that suits the host in its place


class BuiltImage(Record, kw_only=True):
    image_id: str
    reference: str | None  # REPOSITORY@DIGEST, once pushed
    cuda: str | None = None  # what a host's driver must run
    base: str | None = None  # the image that it was built on
    agent: str  # the hash of the agent inside
    agent_format: int = 1  # the newest spec that it reads
    configured: tuple[str, str | None]  # the file's base and repository at the time


def remember(
    project: Project,
    image_id: str,
    reference: str | None,
    cuda: str | None,
    base: str | None = None,
) -> BuiltImage:
    built = BuiltImage(
        image_id=image_id,
        reference=reference,
        cuda=cuda,
        base=base,
        agent=agent_hash(),
        agent_format=SPEC_FORMAT,
        configured=_configured(project),
    )
    (project.state_directory() / FILE).write_bytes(codec.encode(built, FILE))
    return built


def last_build(project: Project) -> BuiltImage | None:
    file = project.root / STATE_DIRECTORY / FILE
    return codec.decode(file.read_bytes(), BuiltImage, str(file)) if file.exists() else None


def image_for(project: Project, settings: Image, pushed: bool) -> str:
    built = last_build(project)
    is_stock = settings.base != Image().base and not (built or settings.repository)
    if reference := (settings.reference or (settings.base if is_stock else "")).strip():
        if not re.fullmatch(r"\w[\w.:/@-]*", reference, re.ASCII):
            raise ConfigError(f"{reference!r} is not an image. Write it like ghcr.io/me/job:tag.")
        return reference
    if not built:
        raise ConfigError(
            "No image has been built here. Run `launcher build-push`, or give --image: any image "
            "with Python will do."
        )
    if built.configured != _configured(project):
        raise ConfigError("[image] has changed since the last build. Run `launcher build-push`.")
    if pushed and not built.reference:
        raise ConfigError("The last image was never pushed. Run `launcher build-push`.")
    if built.agent != agent_hash():
        project.reporter.warn(
            "The image holds another version of the agent. Run `launcher build-push` to renew it."
        )
    return built.reference or built.image_id


def require_real_tag(image: str) -> None:
    if image.endswith(AUTOMATIC_TAG):
        raise ConfigError(
            f"Only Vast knows what {AUTOMATIC_TAG[1:]} stands for. Name a real tag of "
            f"{image.removesuffix(AUTOMATIC_TAG)}, or give --provider vast."
        )


def agent_files(*folders: str) -> dict[str, bytes]:
    """Returns the sources in "agent", "entrypoint" or both, by their paths in the build context."""
    roots = {"agent": Path(agent.__file__).parent, "entrypoint": asset("entrypoint")}
    return {
        f"{folder}/{file.relative_to(roots[folder])}": read_source(file)
        for folder in folders
        for file in roots[folder].rglob("*")
        if file.suffix in (".py", ".sh")
    }


def read_source(file: Path) -> bytes:
    return file.read_bytes().replace(b"\r\n", b"\n")  # no shell can run a Windows checkout's CRLF


@cache
def agent_hash() -> str:
    return hash_blocks(data for _, data in sorted(agent_files("agent", "entrypoint").items()))


def _configured(project: Project) -> tuple[str, str | None]:
    return project.config.image.base, project.config.image.repository
