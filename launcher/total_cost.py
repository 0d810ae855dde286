"""What several runs cost together, when some of them share a pod."""

from collections.abc import Sequence

from launcher.run_status import RunStatus


def total_cost(runs: Sequence[RunStatus]) -> float:
    pods: dict[str, float] = {}
    for run in runs:
        so_far = pods.get(run.pod_name, 0)
        is_known = run.pod_cost is not None
        pods[run.pod_name] = (
            max(so_far, run.pod_cost or 0) if is_known else so_far + (run.cost or 0)
        )
    return sum(pods.values())
