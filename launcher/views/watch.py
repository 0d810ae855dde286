"""The live table of `status --watch`."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Sequence

from rich.cells import cell_len
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.errors import StoreError
from agent.core.records.metrics_summary import Summary
from agent.core.records.model import Reason, Status
from launcher.base.reporter import Reporter
from launcher.base.text import dollars
from launcher.runs.run_warnings import LiveWarnings, report_warnings
from launcher.runs.status import RunStatus, total_cost
from launcher.views.metrics import eta, headline, plain, position, shortened, sparkline
from launcher.views.status import COLOURS

POLL_S = 3.0
PLAIN_EVERY_S = 30.0
PLAIN_WIDTH = 160
ROOMY_FROM = 120
MIN_NAME = 8
_HEADERS = ("RUN", "STATUS", "PROGRESS", "METRIC", "", "GPU", "COST")
_URGENCY = (
    Status.RUNNING,
    Status.FAILED,
    Status.LOST,
    Status.STARTING,
    Status.CANCELLED,
    Status.SUCCEEDED,
)
_TQDM = re.compile(r"(\d{1,3})%\|.*\[[\d:]+<(\d{1,4}(?::\d\d){1,2})")


def watch_runs(
    read: Callable[[], Sequence[RunStatus]], reporter: Reporter, clock: Clock = SYSTEM_CLOCK
) -> None:
    """Shows the runs, and their warnings, until all are over or the user presses Ctrl-C."""
    console, warnings = Console(), LiveWarnings(reporter)
    is_live = console.is_terminal and not console.is_dumb_terminal
    if not is_live:
        console.width = PLAIN_WIDTH
    runs: list[RunStatus] = []
    print_due = 0.0
    live = Live(console=console, auto_refresh=False, transient=True)
    with contextlib.suppress(KeyboardInterrupt), live if is_live else contextlib.nullcontext():
        while True:
            try:
                runs, problem = list(read()), ""
                warnings.show(runs)
            except StoreError as error:
                problem = f"Trying again. {error}"
            if not problem and all(run.is_over and not run.retry_is_due for run in runs):
                break
            if is_live:
                live.update(render(runs, console.width, console.height, problem), refresh=True)
            elif clock.monotonic() >= print_due:
                console.print(render(runs, console.width, problem=problem), "")
                print_due = clock.monotonic() + PLAIN_EVERY_S
            clock.sleep(POLL_S)
    console.print(render(runs, console.width))
    report_warnings(reporter, runs)


def render(
    runs: Sequence[RunStatus], width: int, height: int | None = None, problem: str = ""
) -> Group:
    """The table. To fit `height`, it leaves out the runs that need watching least."""
    shown, notes = runs, [_totals(runs)]
    if problem:
        notes.append(Text(plain(problem), "yellow", no_wrap=bool(height), overflow="ellipsis"))
    if height and len(runs) > (room := height - len(notes) - 2):
        urgent = sorted(range(len(runs)), key=lambda n: _urgency(runs[n]))
        shown = [runs[n] for n in sorted(urgent[: max(1, room - 1)])]
        notes.insert(0, Text(f"and {len(runs) - len(shown)} more", "dim"))

    is_roomy = width >= ROOMY_FROM
    gap = 2 if is_roomy else 1
    rows = [_cells(run, is_roomy) for run in shown]
    used = [n for n in range(len(_HEADERS) - 1) if any(row[n].plain for row in rows)]
    widths = (max(len(_HEADERS[n + 1]), *(row[n].cell_len for row in rows)) + gap for n in used)
    name_width = max(MIN_NAME, width - sum(widths))
    table = Table(box=None, pad_edge=False, padding=(0, gap, 0, 0), header_style="bold")
    for header in (_HEADERS[0], *(_HEADERS[n + 1] for n in used)):
        table.add_column(
            header, no_wrap=True, justify="right" if header in _HEADERS[-2:] else "left"
        )
    has_projects = len({run.project for run in runs}) > 1
    for run, row in zip(shown, rows, strict=True):
        name = f"{run.project}: " * has_projects + (run.name or run.model)
        table.add_row(_fitted(name, name_width), *(row[n] for n in used))
    return Group(table, *notes)


def _urgency(run: RunStatus) -> int:
    """A status that only a newer version knows comes last."""
    return _URGENCY.index(run.status) if run.status in _URGENCY else len(_URGENCY)


def _cells(run: RunStatus, is_roomy: bool) -> list[Text]:
    summary = run.metrics or Summary()
    alarm = "red" if summary.non_finite else ""
    gpu_percent = None if run.is_over else summary.gpu_percent
    return [
        _status(run),
        _progress(run, summary, 30 if is_roomy else 14),
        Text(headline(summary, 24 if is_roomy else 8), alarm),
        Text(sparkline(summary.history, 16 if is_roomy else 6), alarm or "cyan"),
        Text("" if gpu_percent is None else f"{gpu_percent:.0f}%"),
        Text(dollars(run.cost) if run.cost is not None and run.price_per_hour else ""),
    ]


def _status(run: RunStatus) -> Text:
    if run.silent_s:
        return Text("silent", "yellow")
    return Text(plain(run.phase or run.status), COLOURS.get(run.status, ""))


def _progress(run: RunStatus, summary: Summary, width: int) -> Text:
    if run.is_over:
        words = run.reason if run.reason and run.reason != Reason.CANCELLED else position(summary)
    elif summary.step is not None and summary.total:
        words = f"{int(100 * summary.step / summary.total)}% {eta(summary.eta_s)}"
    elif bar := _TQDM.search(run.progress):
        left_s = sum(int(part) * 60**n for n, part in enumerate(reversed(bar[2].split(":"))))
        words = f"{bar[1]}% {eta(left_s)}"
    else:
        words = position(summary) or run.progress
    text = Text(plain(words).strip())
    text.truncate(width, overflow="ellipsis")
    return text


def _fitted(name: str, width: int) -> Text:
    """Shortens a name to `width` terminal cells, of which some characters take two."""
    cuts = (shortened(plain(name), length) for length in range(width, 1, -1))
    return Text(next(cut for cut in cuts if cell_len(cut) <= width))


def _totals(runs: Sequence[RunStatus]) -> Text:
    parts = [f"{n} {status}" for status, n in Counter(run.status for run in runs).most_common()]
    if cost := total_cost(runs):
        parts.append(f"{dollars(cost)} in all")
    return Text(", ".join(parts) or "No runs", "bold")
