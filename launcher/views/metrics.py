"""A run's metrics in words, safe to print on a terminal."""

from collections.abc import Sequence

from agent.core.condensing import printable
from agent.core.records.metrics_summary import Summary
from launcher.base.text import count, duration, size

MAX_HEADLINE_NAME = 24
_BARS = "▁▂▃▄▅▆▇█"
_NOT_FINITE = {"nan": "NaN", "inf": "Inf", "-inf": "-Inf"}


def headline(summary: Summary | None, name_width: int = MAX_HEADLINE_NAME) -> str:
    """The run's main metric and its latest value, such as "loss 0.12"."""
    if summary is None or summary.headline not in summary.latest or summary.headline is None:
        return ""
    value = summary.latest[summary.headline]
    flag = " NaN!" if summary.non_finite and not isinstance(value, str) else ""
    return f"{shortened(plain(summary.headline), name_width)} {number(value)}{flag}"


def facts(summary: Summary | None) -> dict[str, str]:
    """Labelled lines for `status RUN`. Further lines are indented past a label ten wide."""
    if summary is None:
        return {}
    lines = [f"{plain(name)} = {number(value)}" for name, value in summary.latest.items()]
    if summary.left_out:
        lines.append(f"and {summary.left_out} more")
    if summary.unreadable_lines:
        lines.append(f"skipped {count(summary.unreadable_lines, 'line')} with no JSON object")
    gpu = [] if summary.gpu_percent is None else [f"{summary.gpu_percent:.0f}%"]
    if summary.gpu_memory_bytes:
        gpu.append(size(summary.gpu_memory_bytes))
    found = {
        "Progress": ", ".join(filter(None, (position(summary), eta(summary.eta_s)))),
        "Metrics": f"\n{'':11}".join(lines),
        "NaN or Inf": ", ".join(map(plain, summary.non_finite)),
        "GPU use": ", ".join(gpu),
    }
    return {label: value for label, value in found.items() if value}


def position(summary: Summary) -> str:
    if summary.step is None:
        return ""
    of_total = f"/{number(summary.total)}" if summary.total else ""
    return f"{plain(summary.unit)} {number(summary.step)}{of_total}"


def eta(seconds: float | None) -> str:
    return f"ETA {duration(seconds)}" if seconds else ""


def number(value: float | str) -> str:
    if isinstance(value, str):
        return _NOT_FINITE.get(value) or plain(value)
    return f"{value:.0f}" if 1000 <= abs(value) < 1e10 else f"{value:.4g}"


def sparkline(history: Sequence[float | None], width: int) -> str:
    """A curve in block characters, with `!` where a value was not finite."""
    if len(history) < 2 or width < 2:
        return ""
    if len(history) > width:
        history = [history[round(n * (len(history) - 1) / (width - 1))] for n in range(width)]
    halves = [None if value is None else value / 2 for value in history]  # a span can overflow
    finite = [half for half in halves if half is not None] or [0]
    low, span = min(finite), max(finite) - min(finite) or 1
    return "".join("!" if x is None else _BARS[round((x - low) / span * 7)] for x in halves)


def plain(text: str) -> str:
    """The text as one line, without terminal escapes."""
    shown = printable(text.encode(errors="replace"))
    return "".join(character if character.isprintable() else " " for character in shown)


def shortened(text: str, width: int) -> str:
    """Cuts out the middle, since the names in a sweep differ at their ends."""
    head = (width - 1) // 3
    return text if len(text) <= width else f"{text[:head]}…{text[head + 1 - width :]}"
