from typing import Any

import click

from launcher.base.console import print_json, say
from launcher.cli.filters import filter_options
from launcher.cli.options import ListsCommand, current_project, json_option, project_options
from launcher.providers.market import find_offers
from launcher.providers.pod_finder import PodFinder
from launcher.providers.registry import CLOUDS
from launcher.views.offers import OFFER_HEADERS, offer_row, print_fitted, regions_of
from launcher.views.status import print_table

ROWS_FOR_REGIONS = 512


@click.command(cls=ListsCommand)
@click.option("--provider", type=click.Choice([*CLOUDS, "any"], case_sensitive=False))
@filter_options
@click.option("--limit", type=click.IntRange(min=1), default=40, show_default=True, help="Rows.")
@click.option("--regions", is_flag=True, help="Count the offers in each country instead.")
@json_option
@project_options
def offers(limit: int, regions: bool, as_json: bool, **flags: Any) -> None:
    """List the GPUs for rent at every provider that has a key, the best first.

    Only the flags filter this list; launcher.toml does not.
    """
    project = current_project()
    pod = project.settings(flags, earlier={"pod": {}}, with_variables=False).pod
    found = find_offers(PodFinder(project), pod, ROWS_FOR_REGIONS if regions else limit)
    if as_json:
        print_json(regions_of(found) if regions else found[:limit])
    elif regions and found:
        rows = [
            (r.region, r.continent or "-", str(r.offers), f"{r.from_price_per_hour:.3f}")
            for r in regions_of(found)
        ]
        print_table(("REGION", "CONTINENT", "OFFERS", "FROM $/H"), rows)
    elif found:
        print_fitted(OFFER_HEADERS, [offer_row(offer) for offer in found[:limit]])
    if not found:
        say("No offer passes the filters.")
    elif len(found) > limit and not regions:
        say("There are more offers; --limit shows them.")
