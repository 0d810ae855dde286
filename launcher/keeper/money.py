"""What a round has spent, and what is left for a retry.

Each attempt holds `funds` out of the round's pool until its pod is down, and is then charged what
it cost. Two keepers may give the same surplus to two retries. But each retry is started on a later
look, which shows at least one of them both, and is then cut by what the pool lacks.
"""

from agent.core.records.model import PodState
from launcher.keeper.view import Attempt, GroupView


def charged(view: GroupView, attempt: Attempt) -> float:
    """Its pod's cost. The runs of a shared pod bear equal parts of it, and of those it replaced."""
    pods = (pod for pod in view.pods if attempt.id in (pod.launch.members or [pod.id]))
    return sum(_cost(view, pod) / (len(pod.launch.members) or 1) for pod in pods)


def left_of_share(view: GroupView, attempt: Attempt) -> float:
    return max(0, attempt.terms.share - attempt.terms.spent - charged(view, attempt))


def surplus(view: GroupView, round_id: str) -> float:
    """What is in the pool beyond all that is spent or held. It can be less than nothing."""
    ours = [a for a in view.attempts.values() if a.launch.keeping and a.terms.round == round_id]
    latest = {each.id for each in view.latest}

    def taken(attempt: Attempt) -> float:
        pod, spent = view.pod_of(attempt), charged(view, attempt)
        if not (view.has_surely_ended(attempt) and PodState(pod.run.pod_state).is_down):
            return max(attempt.terms.funds, spent)
        is_due = attempt.run.retry_is_due and attempt.id in latest
        return spent + (left_of_share(view, attempt) if is_due else 0)

    pool = max(each.terms.pool for each in ours)
    return pool - sum(taken(each) for each in ours if not each.launch.members)


def _cost(view: GroupView, pod: Attempt) -> float:
    """A launcher that died while it rented the pod has not written down its price."""
    if pod.run.cost is None and pod.run.had_pod:
        return pod.terms.max_price * pod.run.elapsed_s_at(view.moment) / 3600
    return pod.run.cost or 0
