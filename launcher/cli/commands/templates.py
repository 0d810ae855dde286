import click

from launcher.api.market import MarketClient
from launcher.cli.options import current_client, json_option, project_options
from launcher.providers.registry import CLOUDS
from launcher.views.offers import print_templates


@click.command()
@click.argument("word", default="")
@click.option("--provider", type=click.Choice([*CLOUDS], case_sensitive=False))
@json_option
@project_options
def templates(word: str, provider: str | None, as_json: bool) -> None:
    """List the templates for `spawn --template`; with WORD, those whose name or image has it."""
    print_templates(current_client(MarketClient).templates(word, provider), as_json)
