"""Rents a pod for a hello job, checks each stage of its life, and leaves no pod behind."""

import json
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from agent.core.errors import MayflyError
from agent.core.records.model import PodState, Reason, Status
from agent.core.records.pod_env import PodEnv
from agent.core.records.run import Outcome
from launcher.base.errors import NoCapacityError
from launcher.base.signals import on_signals
from launcher.base.text import dollars, duration
from launcher.doctor.findings import Finding, guarded, masked
from launcher.doctor.hello_plan import UPLOAD_S, plan_hello
from launcher.doctor.subject import Subject
from launcher.doctor.verdicts import is_settled, judge_ending, judge_gpu
from launcher.launch.costs import estimate
from launcher.launch.create import Creation
from launcher.launch.spawn import Spawn
from launcher.providers.description import Cloud
from launcher.providers.registry import CLOUDS
from launcher.runs.down import remove_pod
from launcher.runs.fetch import fetch_run
from launcher.runs.status import RunStatus
from launcher.runs.wait import wait_for_runs

# Long enough for the agent to get past two rungs that are accepted and have no effect.
SELF_TERMINATION_S = 120.0
POLL_S = 0.3

_REMOVED = Outcome(Status.CANCELLED, Reason.CANCELLED, "Removed by `launcher doctor --live`.")
_AGAIN = "Mend that, and run `launcher doctor --live` again."


def examine_live(
    subject: Subject, earlier: Sequence[Finding], agrees: Callable[[str], bool]
) -> list[Finding]:
    """Shows the price, and rents if the user agrees and the `earlier` checks found a store."""
    if any(f.name.startswith("store") and f.status == "failed" for f in earlier):
        return [Finding("live", "failed", "No pod was rented.", "Mend the store first.")]
    found = guarded("live", lambda: _try_a_pod(subject, agrees), "Mend that, and try again.")
    return masked(found, subject.masker)


def _try_a_pod(subject: Subject, agrees: Callable[[str], bool]) -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as folder:
        launch = plan_hello(subject, Path(folder))
        _show_price(launch)
        if not agrees("Rent it?"):
            yield Finding("live", "warning", "No pod was rented.", "Answer y, or give --yes.")
            return
        found: list[Finding] = []
        try:
            with on_signals(signal.default_int_handler):
                for finding in _check_stages(launch, Path(folder, "outputs")):
                    found.append(finding)
        except KeyboardInterrupt:
            found.append(Finding("live", "failed", "Interrupted.", "Run it again."))
        except (MayflyError, OSError) as error:
            found.append(Finding("live", "failed", str(error), _AGAIN))
        finally:
            with on_signals(signal.SIG_IGN):
                is_gone = any(f.name == "live ending" and f.status != "failed" for f in found)
                fix = "Delete the pod in the provider's console NOW: it may still be billing."
                found += guarded("live clean-up", lambda: _clean_up(launch, is_gone), fix)
        yield from found


def _show_price(launch: Spawn) -> None:
    (pod,) = launch.pods
    if not (requests := launch.requests[pod.name]):
        raise NoCapacityError("No GPU is on offer now. See `launcher offers`.")
    guess, first = estimate(pod, requests, launch.past_runs), requests[0]
    launch.fleet.reporter.say(
        f"The cheapest pod is {first.gpu} on {first.place}, at {dollars(first.price_per_hour)}/h, "
        f"with the image {pod.settings.image.reference}. Worst case "
        f"{dollars(guess.worst + guess.beyond)}, at the dearest fallback. "
        "Keep this running until it is done. It tries this one provider; --provider names another."
    )


def _check_stages(launch: Spawn, outputs: Path) -> Iterator[Finding]:
    launch.go(await_start=True)
    if launch.interrupted.is_set():
        raise KeyboardInterrupt
    (creation,), fleet = launch.creations, launch.fleet
    record, pod = creation.launch, creation.run
    if not launch.started:
        is_gpus_fault = record.ended and record.ended.reason == Reason.BAD_HOST
        is_gpus_fault = is_gpus_fault and creation.records.state() is not None
        problem = launch.problems.get(pod.name, "The pod did not start.")
        yield Finding("live gpu" if is_gpus_fault else "live start", "failed", problem, _AGAIN)
        return
    took = duration((fleet.clock.now() - record.created_at).total_seconds())
    place = creation.request.place
    yield Finding("live start", "ok", f"The pod {record.pod_id} on {place} reported in {took}.")

    patience_s = (pod.limits.max_runtime or 0) + UPLOAD_S
    patience_s -= (fleet.clock.now() - record.created_at).total_seconds()
    (run,) = wait_for_runs(fleet, launch.statuses(), None, patience_s)
    report, store = _fetch_report(launch, run, outputs)
    env = creation.request.body[creation.request.env_field]
    yield judge_gpu(report, record.gpu or "", PodEnv(env).is_stand_in)
    yield store
    if run.status != Status.LOST:
        cloud = CLOUDS[record.provider]
        yield judge_ending(
            cloud, *_await_ending(cloud, creation), pod.settings.pod.send_account_key
        )


def _fetch_report(launch: Spawn, run: RunStatus, outputs: Path) -> tuple[Any, Finding]:
    if run.status != Status.SUCCEEDED:
        name = "live job" if run.outputs_complete else "live store"
        detail = f"The hello job ended as {run.status}: {run.detail}"
        return None, Finding(name, "failed", detail, f"See `launcher logs {run.run_id}`.")
    try:
        fetch_run(launch.fleet, run, outputs, False, False)
        report = json.loads((outputs / "hello.json").read_bytes())
    except (MayflyError, OSError) as error:
        return None, Finding("live store", "failed", str(error), _AGAIN)
    detail = "The pod got its code from the store, and its output came back verified."
    return report, Finding("live store", "ok", detail)


def _await_ending(cloud: Cloud, creation: Creation) -> tuple[str, list[str]]:
    """Returns the pod's last state, and the rungs that its agent had tried by then."""
    clock = creation.fleet.clock
    deadline = clock.monotonic() + SELF_TERMINATION_S
    while True:
        pod = creation.fleet.pods.find(creation.launch)
        ending = creation.records.ending()
        state, rungs = pod.state if pod else PodState.GONE, ending.rungs if ending else []
        if is_settled(cloud, state, rungs) or clock.monotonic() > deadline:
            return state, rungs
        clock.sleep(POLL_S)


def _clean_up(launch: Spawn, is_gone: bool) -> Iterator[Finding]:
    for creation in launch.creations:
        record = creation.launch
        provider, what = launch.fleet.provider_of(record), "The pod is gone."
        try:
            pod = None if is_gone else launch.fleet.pods.find(record)
            is_there, pod_id = pod is not None, pod.id if pod else None
        except MayflyError:
            is_there, pod_id = True, record.pod_id
        if is_there:
            launch.fleet.reporter.say(f"Deleting the pod {pod_id or record.pod_name}...")
            # The pod goes before its record is written, since the store may be what is broken.
            remove_pod(provider, record.pod_name, pod_id, launch.fleet.clock)
            creation.end(record.ended or _REMOVED)
            what = "The pod was deleted from here."
        if creation.pod:
            cost = dollars(record.cost_until(launch.fleet.clock.now()) or 0)
            detail = f"{what} It cost about {cost}, as the run {creation.run.run_id}."
            yield Finding("live clean-up", "ok", detail)
