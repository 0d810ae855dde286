from typing import Any

import click

from launcher.api.market import MarketClient
from launcher.cli.filters import filter_options
from launcher.cli.options import ListsCommand, current_client, json_option, project_options
from launcher.providers.registry import ANY, CLOUDS
from launcher.terminal.output import say
from launcher.views.offers import print_offers, print_regions

ROWS_FOR_REGIONS = 512


@click.command(cls=ListsCommand)
@click.option("--provider", type=click.Choice([*CLOUDS, ANY], case_sensitive=False))
@filter_options
@click.option("--limit", type=click.IntRange(min=1), default=40, show_default=True, help="Rows.")
@click.option("--regions", is_flag=True, help="Count the offers in each country instead.")
@json_option
@project_options
def offers(limit: int, regions: bool, as_json: bool, **flags: Any) -> None:
    """List the GPUs for rent at every provider that has a key, the best first.

    Only the flags filter this list; launcher.toml does not.
    """
    found = current_client(MarketClient).offers(ROWS_FOR_REGIONS if regions else limit, **flags)
    if regions:
        print_regions(found, as_json)
    else:
        print_offers(found, limit, as_json)
    if not found:
        say("No offer passes the filters.")
