"""What the hello pod's report and its ending say about an account."""

from collections.abc import Mapping, Sequence
from typing import Any

from agent.core.records.model import PodState
from agent.core.records.pod_cloud import Effect
from launcher.base.text import count
from launcher.doctor.findings import Finding
from launcher.launch.self_ending import MEND_KEY, SEND_KEY
from launcher.providers.description import Cloud


def judge_gpu(report: Mapping[str, Any] | None, rented: str, is_stand_in: bool) -> Finding:
    if report is None:
        return Finding(
            "live gpu", "warning", "Not seen: the job did not report.", "Mend what failed."
        )
    if report.get("gpus") and not report["error"]:
        named = f" ({report['name']})" if report["name"] else ""
        return Finding("live gpu", "ok", f"CUDA sees {count(report['gpus'], 'GPU')}{named}.")
    why = f"cuInit returned {report['error']}" if report["has_driver"] else "there is no driver"
    detail = f"No GPU was seen on the {rented} pod: {why}."
    if is_stand_in and not report["has_driver"]:
        return Finding("live gpu", "warning", detail, "Run this against the real provider.")
    return Finding("live gpu", "failed", detail, "Run this again, for another host.")


def judge_ending(cloud: Cloud, pod_state: str, rungs: Sequence[str], sends_key: bool) -> Finding:
    """`pod_state` must have been read before the launcher deleted anything."""
    name, fix = "live ending", MEND_KEY if sends_key else f"{SEND_KEY}, and run this again."
    if pod_state != PodState.GONE:
        what = "ONLY STOPPED" if pod_state == PodState.STOPPED else "DID NOT END ITSELF"
        tried = ", ".join(dict.fromkeys(rungs)) or "nothing that it recorded"
        detail = f"THE POD {what}, so a real run's pod would go on billing. It tried {tried}."
        return Finding(name, "failed", detail, fix)
    if not rungs:
        detail = "The pod is gone, but its agent recorded no attempt to end it."
        return Finding(name, "warning", detail, "Run this again.")
    detail = f"The pod ended itself by {rungs[-1]}"
    if earlier := [rung for rung in dict.fromkeys(rungs) if rung != rungs[-1]]:
        detail += f", after {', '.join(earlier)} had not worked"
    if (way := cloud.pod.way_of_rung(rungs[-1])) and way.name in cloud.retiring_ways:
        return Finding(name, "warning", f"{detail}. {cloud.title} is retiring that API.", fix)
    return Finding(name, "ok", f"{detail}.")


def list_rungs(cloud: Cloud, pod_state: PodState, rungs: Sequence[str]) -> Finding:
    """`judge_ending` says whether this is good enough."""
    worked = list(rungs[-1:]) if pod_state.is_down else []
    reached = {cloud.pod.way_of_rung(rung) for rung in rungs}
    ladder = [*cloud.pod.ways_to(Effect.TERMINATE), *cloud.pod.ways_to(Effect.STOP)[:1]]
    groups = {
        "Worked": worked,
        "Did not work": [rung for rung in dict.fromkeys(rungs) if rung not in worked],
        "Not tried": [way.name for way in ladder if way not in reached],
    }
    said = (f"{title}: {', '.join(names)}." for title, names in groups.items() if names)
    return Finding("live ladder", "ok", " ".join(said))


def is_settled(cloud: Cloud, pod_state: PodState, rungs: Sequence[str]) -> bool:
    """Whether there is no use in waiting longer for the pod to end itself."""
    last_resort = cloud.pod.ways_to(Effect.STOP)[:1]
    stops = [rung for rung in rungs if cloud.pod.way_of_rung(rung) in last_resort]
    if pod_state == PodState.STOPPED and rungs and rungs[-1] not in stops:
        return False  # it is on its way to being deleted
    # The agent tries its last resort a second time only when nothing else is left.
    return pod_state.is_down or len(stops) > len(set(stops))
