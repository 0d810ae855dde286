"""Shows a transfer while it runs: a bar on a terminal, plain lines elsewhere."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

from agent.core.transfer.progress import Progress
from launcher.base.text import duration, size
from launcher.terminal.output import say

BAR_EVERY_S = 0.2
LINE_EVERY_S = 5.0


@contextlib.contextmanager
def show_progress(label: str, progress: Progress) -> Iterator[None]:
    """Shows the transfer on stderr, from a thread, until the block ends."""
    finished = threading.Event()
    show = _show_bar if sys.stderr.isatty() else _show_lines
    thread = threading.Thread(target=show, args=(label, progress, finished.wait), daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _show_bar(label: str, progress: Progress, finished_within: Callable[[float], bool]) -> None:
    if finished_within(BAR_EVERY_S):
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.DownloadColumn(),
        bars.TransferSpeedColumn(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        while not finished_within(BAR_EVERY_S):
            to_move = progress.total_bytes - progress.skipped_bytes
            bar.update(task, total=to_move or None, completed=progress.moved_bytes)


def _show_lines(label: str, progress: Progress, finished_within: Callable[[float], bool]) -> None:
    while not finished_within(LINE_EVERY_S):
        moved, to_move = progress.moved_bytes, progress.total_bytes - progress.skipped_bytes
        rate = moved / (time.monotonic() - progress.started)
        left = f", {duration((to_move - moved) / rate)} left" if rate > 0 else ""
        say(f"{label}: {size(moved)} of {size(to_move)} at {size(rate)}/s{left}")
