import click

from launcher.base.console import print_json, say
from launcher.cli.options import current_project, json_option, project_options
from launcher.providers.market import find_templates
from launcher.providers.pod_finder import PodFinder
from launcher.providers.registry import CLOUDS
from launcher.views.offers import TEMPLATE_HEADERS, template_row
from launcher.views.status import print_table


@click.command()
@click.argument("word", default="")
@click.option("--provider", type=click.Choice(CLOUDS, case_sensitive=False))
@json_option
@project_options
def templates(word: str, provider: str | None, as_json: bool) -> None:
    """List the templates for `spawn --template`; with WORD, those whose name or image has it."""
    found = find_templates(PodFinder(current_project()), provider)
    found = [t for t in found if word.lower() in f"{t.name} {t.image}".lower()]
    if as_json:
        print_json(found)
    elif found:
        print_table(TEMPLATE_HEADERS, [template_row(template) for template in found])
    else:
        say("No template fits.")
