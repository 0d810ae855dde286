"""What reap prints."""

from launcher.api.endings import Reaping
from launcher.base.text import dollars
from launcher.runs.reap import Reaped
from launcher.terminal.output import print_json, say
from launcher.views.tables import print_table

_DONE = {"remove": "removed", "stop": "stopped, disk kept", "keep": "kept"}


def print_reaping(reaping: Reaping, dry_run: bool, as_json: bool) -> None:
    pods, problems = reaping
    if as_json:
        print_json(pods)
    elif pods:
        headers = ("RUN", "POD", "WHY", "PRICE", "COST", "ACTION")
        print_table(headers, [_row(pod, dry_run) for pod in pods])
    if not (pods or problems):
        say("No pod needs reaping.")
    if any(pod.action != "remove" for pod in pods):
        say(
            "A pod that is kept may hold the only copy of results. `launcher start RUN` has a "
            "stopped one save them, and --force discards them."
        )
    for problem in problems:
        say(f"Error: {problem}")


def _row(pod: Reaped, dry_run: bool) -> tuple[str, ...]:
    action = f"would {pod.action}" if dry_run else _DONE[pod.action]
    price, cost = f"{dollars(pod.price_per_hour)}/h", dollars(pod.cost or 0)
    return pod.run_id, pod.pod_id, pod.why, price, cost, "failed" if pod.error else action
