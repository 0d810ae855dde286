from pathlib import Path

import click

from agent.core import layout
from agent.core.errors import MayflyError
from launcher.api.report_data import ReportClient
from launcher.base.git_ignored import ignore_folder_around
from launcher.cli.options import current_client, project_options
from launcher.files.snapshot import RESULTS_DIRECTORY
from launcher.report.page import as_html, title_of
from launcher.report.spreadsheet import as_csv
from launcher.terminal.output import echo

BESIDE_THE_PAGE = ".csv"


@click.command()
@click.argument("names", nargs=-1, metavar="[GROUP or RUN]...")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"[default: {RESULTS_DIRECTORY}/GROUP.html]",
)
@click.option(
    "--csv",
    is_flag=False,
    flag_value=BESIDE_THE_PAGE,
    metavar="[FILE]",
    help="Write the comparison for spreadsheets too. [default: beside the page]",
)
@project_options
def report(names: tuple[str, ...], output: Path | None, csv: str | None) -> None:
    """Compare runs in one HTML file that opens offline. With no names, the latest group."""
    if csv is not None and not csv.lower().endswith(".csv"):
        raise click.UsageError(f"--csv takes a file named *.csv. Put runs like {csv!r} before it.")
    client = current_client(ReportClient)
    entries = client.report_data(*names)
    if not entries:
        raise MayflyError(f"No runs in {client.store_name}. Start one with `launcher spawn`.")
    title = title_of(entries)
    output = output or Path(RESULTS_DIRECTORY, f"{layout.component(title)}.html")
    _write(output, as_html(title, entries))
    if csv:
        _write(
            Path(f"{output.with_suffix('')}.csv" if csv == BESIDE_THE_PAGE else csv),
            as_csv(entries),
        )


def _write(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    ignore_folder_around(file, RESULTS_DIRECTORY)
    echo(file)
