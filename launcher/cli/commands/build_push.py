import click

from launcher.api.building import requirements_to_bake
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

    It holds the agent and `requirements`, but no code or data, so an edit needs no new build.
    """
    project = current_project()
    requirements = requirements_to_bake(project)
    published = publish_image(project, flags, tag, pull, not no_push, requirements)
    if as_json:
        print_json(published)
    else:
        echo(published.image)
