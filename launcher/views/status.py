"""Runs as tables for people. Everything is plain text: a model's name is never markup."""

from collections.abc import Sequence

from rich.text import Text

from agent.core.records.model import Reason, Status
from launcher.base.reporter import Reporter
from launcher.base.text import count, dollars, duration
from launcher.runs.run_warnings import report_warnings
from launcher.runs.scores import can_win, judged_by_in, ranked, winners
from launcher.runs.status import RunStatus, total_cost
from launcher.terminal.output import say
from launcher.views import metrics as metrics_view
from launcher.views.tables import print_table

MAX_PROGRESS = 80
COLOURS: dict[str, str] = {
    Status.SUCCEEDED: "green",
    Status.FAILED: "red",
    Status.LOST: "red",
    Status.CANCELLED: "yellow",
}


def print_runs(runs: Sequence[RunStatus], reporter: Reporter) -> None:
    """Prints a row for each run, and gives their warnings to the reporter. One group is ranked."""
    is_one_group = len(runs) > 1 and len({(run.project, run.group) for run in runs}) == 1
    judging = judged_by_in(runs) if is_one_group else None
    has_projects = len({run.project for run in runs}) > 1
    rows: list[Sequence[str | Text]] = [
        (
            run.run_id,
            *[metrics_view.plain(run.project)] * has_projects,
            run.name,
            Text(run.status, COLOURS.get(run.status, "")),
            *[_score(run)] * bool(judging),
            ", ".join(filter(None, (note_of(run), metrics_view.headline(run.metrics)))),
            "-" if run.is_queued else run.pod_state,
            elapsed_of(run),
            cost_of(run),
        )
        for run in (ranked(runs) if judging else runs)
    ]
    project, score = ["PROJECT"] * has_projects, ["SCORE"] * bool(judging)
    print_table(("RUN", *project, "MODEL", "STATUS", *score, "NOTE", "POD", "TIME", "COST"), rows)
    if judging:
        _print_winner(runs)
    if len(runs) > 1 and (total := total_cost(runs)):
        say(f"Their pods cost {dollars(total)} in all.")
    report_warnings(reporter, runs)


def _print_winner(runs: Sequence[RunStatus]) -> None:
    if best := winners(runs):
        so_far = "" if all(run.is_over for run in runs) else " so far"
        say(
            f"Best{so_far}: {metrics_view.plain(best[0].name)}, with {judgement_of(best[0])}. "
            f"`launcher fetch {best[0].group} --best` gets it."
        )


def note_of(run: RunStatus) -> str:
    notes = [run.phase or ("" if run.reason == Reason.CANCELLED else run.reason)]
    if run.reason == Reason.EXIT_CODE:
        notes = [f"exit code {run.exit_code}"]
    notes.append(run.progress[:MAX_PROGRESS])
    if run.diverged:
        notes.append("diverged")
    if run.earlier_runs:
        notes.append(f"after {count(len(run.earlier_runs), 'earlier run')}")
    if run.retry_is_due or run.retried_as:
        notes.append("retried" if run.retried_as else "to be retried")
    if run.silent_s:
        notes.append(f"silent for {duration(run.silent_s)}")
    if run.held_until and run.is_held:
        notes.append(f"held until {run.held_until.astimezone():%H:%M}")
    if run.warnings:
        notes.append(count(len(run.warnings), "warning"))
    return ", ".join(filter(None, notes))


def _score(run: RunStatus) -> str:
    """In brackets if the run cannot win."""
    if run.score is None:
        return "-"
    return f"{run.score:.5g}" if can_win(run) else f"({run.score:.5g})"


def judgement_of(run: RunStatus) -> str:
    if run.score is None:
        return ""
    end = "highest" if run.goal == "max" else "lowest"
    return f"{run.score:.5g} as its {end} {metrics_view.plain(run.score_metric or '')}"


def elapsed_of(run: RunStatus) -> str:
    held = f" + {duration(run.held_s)} held" if run.held_s >= 1 else ""
    return duration(run.elapsed_s) + held


def cost_of(run: RunStatus) -> str:
    in_all = f" ({dollars(run.total_cost)} in all)" if run.earlier_runs and run.total_cost else ""
    if run.cost is None or not run.price_per_hour:
        return f"-{in_all}"
    is_guess = run.status == Status.LOST  # it never said when it ended
    return f"{'~' * is_guess}{dollars(run.cost)}{in_all}"


def print_keepers(keepers: Sequence[RunStatus]) -> None:
    for keeper in keepers:
        why = f" {keeper.detail}" if keeper.status == Status.FAILED else ""
        state = ": ".join(filter(None, (keeper.status, keeper.reason)))
        say(f"The keeper of {keeper.group} is {keeper.run_id} ({state}, {cost_of(keeper)}).{why}")
