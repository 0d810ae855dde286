"""What spawn tells the user before, during and after a launch."""

from collections.abc import Iterator, Sequence

from agent.core.records.budget import allowance
from agent.core.records.model import Reason, Status
from launcher.api.runs import RunClient
from launcher.base.text import count, dollars, duration
from launcher.files.store_space import tell_space
from launcher.launch.costs import Estimate, counted_traffic_gb, estimate, funded, has_backstop
from launcher.launch.placement import highest_price
from launcher.launch.plan import PlannedRun
from launcher.launch.spawn import Spawn
from launcher.providers.base import Request
from launcher.runs.run_warnings import report_warnings, wrote_nothing
from launcher.runs.status import RunStatus
from launcher.terminal.output import print_json, say
from launcher.views.status import print_runs

MAX_LISTED = 12
RELIABLE_FROM = 0.95


def announce(launch: Spawn) -> None:
    """Says what is about to be rented, what it can cost, and how full the store is."""
    if launch.skipped:
        names = ", ".join(run.name for run in launch.skipped)
        say(f"Leaving out {names}: the last launch got them pods. --again starts them all anew.")
    store, runs = launch.fleet.store.name, count(len(launch.runs), "run")
    shared = f" on {count(len(launch.pods), 'pod')}" if len(launch.pods) < len(launch.runs) else ""
    say(f"{runs}{shared} with {launch.payload.describe()}, through {store}")
    estimates = [
        estimate(pod, launch.requests[pod.name], launch.past_runs, launch.is_detached)
        for pod in launch.rented
    ]
    models = {run.run_id: run.model for run in launch.runs}
    for pod, guess in list(zip(launch.pods, estimates, strict=False))[:MAX_LISTED]:
        earlier = ", ".join(sorted({models.get(run_id, run_id) for run_id in pod.awaited}))
        when = f"after {earlier}, " if earlier else ""
        say(f"{pod.name}: {when}{_describe(pod, launch.requests[pod.name], guess)}")
    if len(launch.pods) > MAX_LISTED:
        say(f"and {len(launch.pods) - MAX_LISTED} more")
    if keeper := launch.keeper:
        say(f"The keeper: {_describe(keeper, launch.requests[keeper.name], estimates[-1])}")
        say(
            "The keeper's pod gets your account keys, your whole store key and the runs' secrets. "
            "It is in RunPod's secure cloud, and ends itself when the group is over."
        )
    if hourly := sum(guess.price_per_hour for guess in estimates):
        of_runs = estimates[: len(launch.pods)]
        expected = [guess.expected for guess in of_runs if guess.expected is not None]
        likely = f" Expected {dollars(sum(expected))}." if len(expected) == len(of_runs) else ""
        beyond = sum(guess.beyond for guess in estimates)
        say(
            f"Together {dollars(hourly)}/h.{likely} "
            f"Worst case {dollars(sum(guess.worst for guess in estimates))}, and "
            f"{dollars(beyond)} more if the store is down at the end."
        )
        say(f"Not in that sum: {'; '.join(_not_counted(launch))}.")
        _warn_of_detached_budget(launch, estimates)
    tell_space(launch.space.result(), launch.payload.size_bytes, launch.fleet.reporter)


def _not_counted(launch: Spawn) -> Iterator[str]:
    yield "storage, a stopped pod's disk included"
    yield "a last save that outlasts the time set aside for it, which is never cut"
    planned = [(pod, request) for pod in launch.pods for request in launch.requests[pod.name]]
    if metered := [(pod, r) for pod, r in planned if r.offer and r.offer.traffic_per_gb]:
        per_gb = max(r.offer.traffic_per_gb or 0 for _, r in metered if r.offer)
        unlimited_gb = [counted_traffic_gb(r) for pod, r in metered if not pod.limits.max_cost]
        more = f" and a pod's traffic past {min(unlimited_gb):g} GB" if unlimited_gb else ""
        yield f"the image's download{more}, at up to {dollars(per_gb)} a GB"
    if launch.is_detached and any(r.price_per_hour and not has_backstop(r) for _, r in planned):
        yield "a pod that never starts, which after --detach bills until you delete it"


def _warn_of_detached_budget(launch: Spawn, estimates: Sequence[Estimate]) -> None:
    each = zip(launch.rented, estimates, strict=True)
    over = sum(max(0, guess.worst - pod.budget) for pod, guess in each if pod.budget)
    if launch.is_detached and over > 0:
        launch.fleet.reporter.warn(
            f"After --detach, pods that never start can pass the budget by {dollars(over)} before "
            "their provider stops them. Without --detach, they are deleted in time."
        )


def _describe(pod: PlannedRun, requests: Sequence[Request], guess: Estimate) -> str:
    if not requests:
        return "no offer passes the filters now"
    first, *others = requests
    price = f", {first.gpu} at {dollars(first.price_per_hour)}/h" if first.gpu else ""
    if first.offer and first.offer.traffic_per_gb:
        price += f" plus {dollars(first.offer.traffic_per_gb)} a GB of traffic"
    if first.offer and (first.offer.reliability or 1) < RELIABLE_FROM:
        price += f", ONLY {first.offer.reliability:.0%} RELIABLE (see --min-reliability)"
    if others:
        dearest = max(request.price_per_hour for request in requests)
        price += f" ({count(len(others), 'fallback')}, up to {dollars(dearest)}/h)"
    limits = (funded(pod, highest_price(pod, requests)) or pod).limits
    allowed_s, reason = allowance(limits.for_agent(), first.price_per_hour)
    why = f" ({dollars(pod.limits.max_cost or 0)})" if reason == Reason.MAX_COST else ""
    why = why or ("" if pod.limits.max_runtime else " (the default; see --max-runtime)")
    runs = f"{count(len(pod.members), 'run')} on " if pod.members else ""
    likely = f". Expect {dollars(guess.expected)}: {guess.basis}" if guess.expected else ""
    why += f" on up to {pod.limits.retries + 1} pods" if pod.limits.retries else ""
    return f"{runs}{first.place}{price}, for {duration(allowed_s)} at most{why}{likely}"


def report_start(launch: Spawn, is_staying: bool) -> None:
    """Says whether it is safe to walk away."""
    alive = [c for c in launch.creations if c.pod and not c.launch.ended]
    unheard = [c for c in alive if c.run.run_id not in launch.started]
    if len(launch.runs) + len(launch.skipped) > 1:
        say(f"The group is {launch.group}: `launcher status`, `wait` and `report` take that name.")
    if unheard:
        risk = "It would never report or end itself."
        if billing := [c.launch.stop_at for c in unheard if not c.provider.site]:
            risk = "Nothing would end it, and it could bill until you delete it."
            if all(billing):
                left = max(filter(None, billing)) - launch.fleet.clock.now()
                backstop = duration(left.total_seconds())
                risk = f"It could bill until the provider's backstop stops it in {backstop}."
        launch.fleet.reporter.warn(
            f"No heartbeat was seen from {', '.join(c.run.name for c in unheard)}. The risk is "
            f"a pod that never starts. {risk} Check `launcher status` in a few minutes, and end "
            "a run that is still starting with `launcher down RUN`."
        )
    elif launch.needs_keeper and not launch.has_keeper:
        if is_staying:
            say("This command keeps the group: retries and later stages need it to go on running.")
        elif alive:
            say(f"Each pod now looks after itself. For the rest: `launcher keep {launch.group}`.")
    elif any(c.provider.site for c in alive):
        say("The runs go on by themselves on this machine. Keep it awake; the terminal can close.")
    elif alive:
        say("Every pod now looks after itself. It is safe to close the laptop.")


def report_end(client: RunClient, runs: Sequence[RunStatus]) -> None:
    """Says why runs failed, and how to get what they saved."""
    for run in runs:
        if not run.ended_as_intended:
            say(f"{run.name} {run.status}: {run.detail} See `launcher logs {run.run_id}`.")
    if pruned := sum(run.reason == Reason.PRUNED for run in runs):
        say(f"Pruning stopped {pruned} of {count(len(runs), 'run')} early.")
    saved = [run for run in runs if run.outputs_complete]
    results = [(run, client.result(run)) for run in saved if run.nodes == 1]
    empty = [(run, result) for run, result in results if result and not result.output_files]
    if len(saved) > len(empty):
        name = saved[0].group if len(runs) > 1 else saved[0].run_id
        say(f"Get the outputs with `launcher fetch {name}`.")
    if only := [run for run, result in empty if result.checkpoint_files]:
        say(
            f"{', '.join(run.name for run in only)} saved only {{checkpoints}}. Get that with "
            f"`launcher fetch --checkpoints {only[0].group if len(only) > 1 else only[0].run_id}`."
        )
    if names := [
        run.name
        for run, result in empty
        if run.status == Status.SUCCEEDED and not result.checkpoint_files
    ]:
        client.reporter.warn(wrote_nothing(names))


def print_outcome(launches: Sequence[Spawn], runs: Sequence[RunStatus], as_json: bool) -> None:
    """Prints the runs, and why any of them got no pod."""
    if as_json:
        print_json(runs)
        report_warnings(launches[0].fleet.reporter, runs)
    else:
        print_runs(runs, launches[0].fleet.reporter)
    for launch in launches:
        _print_problems(launch)


def _print_problems(launch: Spawn) -> None:
    for pod in launch.rented or launch.runs:
        if problem := launch.problems.get(pod.name):
            say(f"Error: {pod.name}: {problem}")
    if 0 < sum(pod.name in launch.problems for pod in launch.pods) < len(launch.pods):
        say("The others run on. The same command again starts only those that got no pod.")
