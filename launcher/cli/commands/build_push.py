import click

from launcher.cli.options import current_project, json_option, project_options
from launcher.image.publish import publish_image
from launcher.terminal.output import echo, print_json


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
    published = publish_image(current_project(), flags, tag, pull, push=not no_push)
    if as_json:
        print_json(published)
    else:
        echo(published.image)
