"""One run in detail. Everything is plain text: a model's name is never markup."""

from collections.abc import Sequence

from launcher.base.text import dollars, local_time
from launcher.runs.status import RunStatus
from launcher.terminal.output import echo
from launcher.views import metrics as metrics_view
from launcher.views import provenance
from launcher.views.status import cost_of, elapsed_of, judgement_of, note_of


def print_run(run: RunStatus, log_tail: Sequence[str]) -> None:
    """Prints one run in detail."""
    price = f" at {dollars(run.price_per_hour)}/h" if run.price_per_hour else ""
    facts = {
        "Run": run.run_id,
        "Model": f"{run.name} (project {run.project})",
        "Group": run.group,
        "Status": ": ".join(filter(None, (run.status, note_of(run)))),
        "Why": run.detail,
        "Attempts": str(run.attempts) if run.attempts > 1 else "",
        "Earlier": ", ".join(run.earlier_runs),
        "Retried as": run.retried_as,
        "Retries": f"{run.retries_left} left" if run.retries_left and not run.retried_as else "",
        "Exit code": "" if run.exit_code is None else str(run.exit_code),
        "Pod": "none yet"
        if run.is_queued
        else f"{run.pod_id or 'none'} on {run.provider}: {run.pod_state}",
        "Shared as": run.shared_pod,
        "Nodes": str(run.nodes) if run.nodes > 1 else "",
        "GPU": f"{run.gpu}{price}" if run.gpu else "",
        "Created": local_time(run.created_at),
        "Time": elapsed_of(run),
        "Cost": cost_of(run),
        "Outputs": _outputs(run),
        "Score": judgement_of(run),
        "Diverged": _divergence(run),
        **metrics_view.facts(run.metrics),
    }
    for label, value in facts.items():
        if value:
            echo(f"{label:10} {value}")
    for label, lines in provenance.facts(run).items():
        for number, line in enumerate(lines):
            echo(f"{'' if number else label:10} {metrics_view.plain(line)}")
    for warning in run.warnings:
        echo(f"{'Warning':10} {warning}")
    if log_tail:
        echo("\nThe log ends:\n" + "\n".join(f"  {line}" for line in log_tail))


def _divergence(run: RunStatus) -> str:
    if not (lost := run.diverged):
        return ""
    where = f"{lost.axis or 'point'} {lost.at:.10g}"
    return metrics_view.plain(f"{lost.metric} has not been finite since {where}")


def _outputs(run: RunStatus) -> str:
    if run.outputs_removed:
        return "removed"
    return "complete" if run.outputs_complete else "incomplete" if run.is_over else ""
