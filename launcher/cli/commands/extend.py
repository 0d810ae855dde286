import click

from launcher.api.runs import MAX_COST, RunClient
from launcher.cli.options import DURATION, current_client, json_option, project_options
from launcher.terminal.output import print_json


@click.command()
@click.argument("run")
@click.option("--by", type=DURATION, help="More time, under the limit that would end it first.")
@click.option("--max-runtime", type=DURATION, help="A new total, from the pod's creation.")
@click.option(
    "--max-cost", type=click.FloatRange(0, MAX_COST, min_open=True), help="A new total in $."
)
@json_option
@project_options
def extend(
    run: str, by: float | None, max_runtime: float | None, max_cost: float | None, as_json: bool
) -> None:
    """Raise a limit of RUN while it runs, or with --by hold a failed pod for longer."""
    if not (by or max_runtime or max_cost) or (by and (max_runtime or max_cost)):
        raise click.UsageError("Give --by, or else --max-runtime, --max-cost or both.")
    client = current_client(RunClient)
    extended = client.extend(run, by_s=by, max_runtime_s=max_runtime, max_cost=max_cost)
    if as_json:
        print_json([extended])
