import re

import click

from launcher.base.console import print_json, say
from launcher.base.errors import ConfigError
from launcher.cli.options import current_project, json_option, project_options
from launcher.image import builder
from launcher.image.cuda import cuda_in_environment
from launcher.image.daemon import connect, daemon_errors
from launcher.image.record import remember


@click.command("build-push")
@click.option("--base", help="A Debian or Ubuntu image to add the agent to.")
@click.option("--repository", help="Where to push, such as ghcr.io/me/forecast.")
@click.option("--tag", help="[default: mayfly- and the start of the image's id]")
@click.option("--pull", is_flag=True, help="Fetch the base again even if it is here.")
@click.option("--no-push", is_flag=True, help="Only build, for --provider docker.")
@json_option
@project_options
def build_push(tag: str | None, pull: bool, no_push: bool, as_json: bool, **flags: object) -> None:
    """Build the image on your base, push it and remember its digest.

    Code and data are not in the image, so editing them needs no new build.
    """
    project = current_project()
    settings = project.settings(flags).image
    if not (settings.repository or no_push):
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
        image_id = builder.build(client, settings.base.strip(), pull)
        builder.prove(client, image_id)
        # A tag of its own for each build: registries discard untagged images that runs still name.
        tag = tag or f"mayfly-{image_id.removeprefix('sha256:')[:12]}"
        client.api.tag(image_id, repository, tag)
        reference = None if no_push else builder.push(client, repository, tag)
        cuda = cuda_in_environment(client.api.inspect_image(image_id)["Config"].get("Env"))
    remember(project, image_id, reference, cuda)

    say(f"{'Built' if no_push else 'Pushed'} {repository}:{tag}. `launcher spawn` will use it.")
    if as_json:
        print_json({"image": reference or image_id, "tag": f"{repository}:{tag}"})
    else:
        click.echo(reference or image_id)
