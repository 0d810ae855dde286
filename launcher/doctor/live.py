"""Rents pods for small jobs, checks each stage of their lives, and leaves no pod behind."""

import json
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from agent.core.errors import MayflyError
from agent.core.records import pod_env
from agent.core.records.model import PodState, Reason, Status
from agent.core.records.pod_env import PodEnv
from agent.core.records.run import Outcome
from launcher.base.errors import NoCapacityError
from launcher.base.signals import on_signals
from launcher.base.text import dollars, duration
from launcher.doctor import deadline
from launcher.doctor.findings import Finding, all_pass, guarded, masked
from launcher.doctor.hello_plan import UPLOAD_S, plan_hello, plan_idler
from launcher.doctor.odd_names import check_names
from launcher.doctor.store_checks import check_missing_key
from launcher.doctor.subject import Subject
from launcher.doctor.verdicts import is_settled, judge_ending, judge_gpu, list_rungs
from launcher.launch.costs import estimate
from launcher.launch.create import Creation
from launcher.launch.self_ending import note_failure, note_success
from launcher.launch.spawn import Spawn
from launcher.providers.description import Cloud
from launcher.providers.registry import CLOUDS
from launcher.runs.down import remove_pod
from launcher.runs.fetch import Wanted, fetch_run
from launcher.runs.status import RunStatus
from launcher.runs.wait import wait_for_runs

# Long enough for the agent to get past two rungs that are accepted and have no effect.
SELF_TERMINATION_S = 120.0
POLL_S = 0.3
USUAL_S = 240  # a guess at one pod's life, for the price that is shown

_REMOVED = Outcome(Status.CANCELLED, Reason.CANCELLED, "Removed by `launcher doctor --live`.")
_AGAIN = "Mend that, and run `launcher doctor --live` again."


def examine_live(
    subject: Subject, earlier: Sequence[Finding], agrees: Callable[[str], bool]
) -> list[Finding]:
    """Shows the price, and rents if the user agrees and the `earlier` checks found a store."""
    if any(f.name.startswith("store") and f.status == "failed" for f in earlier):
        return [Finding("live", "failed", "No pod was rented.", "Mend the store first.")]
    found = guarded("live missing key", lambda: check_missing_key(subject), _AGAIN)
    found += guarded("live", lambda: _try_pods(subject, agrees), "Mend that, and try again.")
    return masked(found, subject.masker)


def _try_pods(subject: Subject, agrees: Callable[[str], bool]) -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        hello = plan_hello(subject, folder)
        idler = plan_idler(subject, folder, hello)
        _show_price(hello, idler)
        if not agrees("Rent it?"):
            yield Finding("live", "warning", "No pod was rented.", "Answer y, or give --yes.")
            return
        with tempfile.TemporaryDirectory() as outputs:
            found = _then_clean_up(hello, _check_hello(hello, Path(outputs)), "live clean-up")
        yield from found
        if not (idler and all_pass(found)):
            return
        first = hello.creations[0].launch
        if first.stop_at:
            yield from _then_clean_up(idler, _check_idler(idler), "live second pod")
        elif CLOUDS[first.provider].has_deadline:
            detail = "The pod was created without the stopAt that was asked for."
            yield Finding(deadline.STOPS, "warning", detail, deadline.NO_BACKSTOP)


def _then_clean_up(launch: Spawn, checks: Iterator[Finding], name: str) -> list[Finding]:
    """Makes the checks, and sees the pod gone however they end."""
    found: list[Finding] = []
    try:
        with on_signals(signal.default_int_handler):
            for finding in checks:
                found.append(finding)
    except KeyboardInterrupt:
        found.append(Finding("live", "failed", "Interrupted.", "Run it again."))
    except (MayflyError, OSError) as error:
        found.append(Finding("live", "failed", str(error), _AGAIN))
    finally:
        with on_signals(signal.SIG_IGN):
            is_gone = any(f.name == "live ending" and f.status != "failed" for f in found)
            fix = "Delete the pod in the provider's console NOW: it may still be billing."
            found += guarded(name, lambda: _clean_up(launch, is_gone, name), fix)
    return found


def _show_price(hello: Spawn, idler: Spawn | None) -> None:
    (pod,) = hello.pods
    if not (requests := hello.requests[pod.name]):
        raise NoCapacityError("No GPU is on offer now. See `launcher offers`.")
    guesses = [
        estimate(each, launch.requests[each.name], launch.past_runs)
        for launch in filter(None, (hello, idler))
        for each in launch.pods
    ]
    first, worst = requests[0], sum(guess.worst + guess.beyond for guess in guesses)
    usual = sum(guess.price_per_hour for guess in guesses) * USUAL_S / 3600
    second = " After it, a second pod may try the provider's stopAt." if idler else ""
    hello.fleet.reporter.say(
        f"The cheapest pod is {first.gpu} on {first.place}, at {dollars(first.price_per_hour)}/h, "
        f"with the image {pod.settings.image.reference}.{second} Expect about "
        f"{dollars(usual)}. Worst case {dollars(worst)}, at the dearest fallback. "
        "Keep this running until it is done. It tries this one provider; --provider names another."
    )


def _start(launch: Spawn) -> Creation:
    launch.go(await_start=True)
    if launch.interrupted.is_set():
        raise KeyboardInterrupt
    (creation,) = launch.creations
    return creation


def _check_idler(launch: Spawn) -> Iterator[Finding]:
    pod = _start(launch).run
    if launch.started:
        launch.fleet.reporter.say("Moving the pod's stopAt, and waiting for it to stop the pod...")
        yield from deadline.check_deadline(launch.fleet, pod.run_id)
    else:
        detail = f"Not tried: the second pod did not start. {launch.problems.get(pod.name, '')}"
        yield Finding(deadline.MOVES, "warning", detail.strip(), "Run this again.")


def _check_hello(launch: Spawn, outputs: Path) -> Iterator[Finding]:
    creation, fleet = _start(launch), launch.fleet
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
    env = PodEnv(creation.request.variables)
    yield judge_gpu(report, record.gpu or "", env.is_stand_in)
    yield store
    if report and env.get(pod_env.MOUNT):
        avoided = bytes.fromhex(fleet.project.address.avoided_hex).decode()
        yield check_names(fleet.store, report, avoided, fleet.clock)
    if run.status != Status.LOST:
        yield from _check_ending(creation)


def _check_ending(creation: Creation) -> Iterator[Finding]:
    cloud, fleet = CLOUDS[creation.launch.provider], creation.fleet
    sends_key = creation.run.settings.pod.send_account_key
    state, rungs = _await_ending(cloud, creation)
    yield judge_ending(cloud, state, rungs, sends_key)
    yield list_rungs(cloud, state, rungs)
    is_gone = state == PodState.GONE
    if not is_gone or (rungs and rungs[-1].endswith("_with_account_key")):
        note_failure(fleet.project, cloud, fleet.clock.now(), is_gone if sends_key else None)
    elif rungs:
        note_success(fleet.project, cloud)


def _fetch_report(launch: Spawn, run: RunStatus, outputs: Path) -> tuple[Any, Finding]:
    if run.status != Status.SUCCEEDED:
        name = "live job" if run.outputs_complete else "live store"
        detail = f"The hello job ended as {run.status}: {run.detail}"
        return None, Finding(name, "failed", detail, f"See `launcher logs {run.run_id}`.")
    try:
        fetch_run(launch.fleet, run, outputs, Wanted())
        report = json.loads((outputs / "hello.json").read_bytes())
    except (MayflyError, OSError) as error:
        return None, Finding("live store", "failed", str(error), _AGAIN)
    detail = "The pod got its code from the store, and its output came back verified."
    return report, Finding("live store", "ok", detail)


def _await_ending(cloud: Cloud, creation: Creation) -> tuple[PodState, list[str]]:
    """Returns the pod's last state, and the rungs that its agent had tried by then."""
    clock = creation.fleet.clock
    give_up_at = clock.monotonic() + SELF_TERMINATION_S
    while True:
        pod = creation.fleet.pods.find(creation.launch)
        ending = creation.records.ending()
        state, rungs = pod.state if pod else PodState.GONE, ending.rungs if ending else []
        if is_settled(cloud, state, rungs) or clock.monotonic() > give_up_at:
            return state, rungs
        clock.sleep(POLL_S)


def _clean_up(launch: Spawn, is_gone: bool, name: str) -> Iterator[Finding]:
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
            yield Finding(name, "ok", detail)
