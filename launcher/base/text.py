"""Formats numbers, times and transfers for people to read."""

import time
from datetime import datetime

from agent.core.transfer.progress import Progress


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(size_bytes: float) -> str:
    from rich.filesize import decimal

    return decimal(round(size_bytes))


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = [(hours, "h"), (minutes, "m"), (0 if hours else seconds, "s")]
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def dollars(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"


def transfer_summary(verb: str, progress: Progress) -> str:
    """One sentence on a transfer that has just ended. `verb` is such as "Uploaded"."""
    elapsed_s = time.monotonic() - progress.started
    return (
        f"{verb} {count(len(progress.moved), 'file')} ({size(progress.moved_bytes)}), "
        f"skipped {len(progress.skipped):,} unchanged ({size(progress.skipped_bytes)}), "
        f"failed {len(progress.failed):,}, "
        f"in {elapsed_s:.1f} s at {size(progress.moved_bytes / elapsed_s)}/s."
    )
