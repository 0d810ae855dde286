import click

from launcher.api.costs import GROUPINGS, CostClient
from launcher.cli.options import current_client, json_option, project_options
from launcher.terminal.output import echo, print_json
from launcher.views.cost import print_bill


@click.command()
@click.option(
    "--since",
    default="30d",
    show_default=True,
    metavar="WHEN",
    help="An age such as 7d, a date such as 2026-03-01, or all.",
)
@click.option("--by", type=click.Choice(GROUPINGS), default="project", show_default=True)
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print the rows as CSV on stdout.")
@project_options
def cost(since: str, by: str, as_json: bool, as_csv: bool) -> None:
    """Show what the store's pods have cost, and which pods bill now.

    Beside the estimate stands what the provider has charged, where it says.
    """
    if as_json and as_csv:
        raise click.UsageError("Give either --json or --csv.")
    bill = current_client(CostClient).cost(since, by)
    if as_json:
        print_json(bill)
    elif as_csv:
        from launcher.report.bill_sheet import bill_as_csv

        echo(bill_as_csv(bill), nl=False)
    else:
        print_bill(bill)
