"""What `launcher build-push` does: build the image, prove it, push it and remember it."""

import re
from collections.abc import Mapping

import msgspec

from launcher.base.errors import ConfigError
from launcher.image import builder
from launcher.image.baking import Requirements, bake
from launcher.image.cuda import cuda_in_environment
from launcher.image.daemon import connect, daemon_errors
from launcher.image.record import remember
from launcher.project.project import Project


class PublishedImage(msgspec.Struct):
    """The document of `build-push --json`."""

    image: str  # REPOSITORY@DIGEST, or the image's id if it was not pushed
    tag: str  # REPOSITORY:TAG


def publish_image(
    project: Project,
    flags: Mapping[str, object],
    tag: str | None,
    pull: bool,
    push: bool,
    requirements: Requirements | None = None,
) -> PublishedImage:
    """`flags` override [image]. With `pull`, the base is fetched even if the daemon has it."""
    settings, reporter = project.settings(flags).image, project.reporter
    if push and not settings.repository:
        raise ConfigError(
            f"There is nowhere to push to. Set [image] repository in {project.config_file}, give "
            "--repository, or build for this machine alone with --no-push."
        )
    repository, written_tag = builder.split_repository(settings.repository or "mayfly")
    tag = tag or written_tag
    if tag and not re.fullmatch(r"\w[\w.-]{0,127}", tag, re.ASCII):
        raise ConfigError(f"{tag!r} is not a tag. Use letters, digits, '.', '_' and '-'.")

    client = connect()
    with daemon_errors():
        image_id = builder.build(client, settings.base.strip(), pull, reporter)
        if requirements:
            image_id = bake(client, image_id, requirements, reporter)
        builder.prove(client, image_id, reporter)
        # Each build gets its own tag: registries discard untagged images that runs still name.
        tag = tag or f"mayfly-{image_id.removeprefix('sha256:')[:12]}"
        client.api.tag(image_id, repository, tag)
        reference = builder.push(client, repository, tag, reporter) if push else None
        cuda = cuda_in_environment(client.api.inspect_image(image_id)["Config"].get("Env"))
    remember(project, image_id, reference, cuda, settings.base.strip())
    done = "Pushed" if push else "Built"
    reporter.say(
        f"{done} {repository}:{tag}. `launcher spawn` will use it for docker and cloud pods."
    )
    return PublishedImage(reference or image_id, f"{repository}:{tag}")
