"""What the commands that launch share: their options, and the way from plan to exit code."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from launcher.api import Mayfly, MayflyError, Offer, RunStatus, Spawn
from launcher.api.launches import GuestSpawn
from launcher.cli.filters import filter_options
from launcher.cli.options import json_option, project_options, stacked
from launcher.project.job_flags import JOB_FLAGS
from launcher.project.project import SETTINGS
from launcher.project.schema import DEFAULT_HOLD
from launcher.providers.registry import ANY, provider_names
from launcher.terminal.output import echo, say
from launcher.views import guests as guests_view
from launcher.views import offers as offers_view
from launcher.views import spawn as spawn_view
from launcher.views.dry_run import print_dry_run

_switch = partial(click.option, is_flag=True, default=None)

pod_options = stacked(
    click.option("--provider", metavar="NAME", help=f"One of {', '.join(provider_names())}."),
    filter_options,
    click.option("--cpus", type=int, help="Rent this many CPUs at RunPod, and no GPU."),
    click.option("--pick", is_flag=True, help="Choose among the offers yourself."),
    click.option("--wait-for-capacity", metavar="DURATION", help="Keep trying for this long."),
    click.option("--volume", metavar="ID", help="A network volume that must be mounted."),
    click.option("--volume-size", type=int, metavar="GB", help="A disk that survives a stop."),
    click.option("--image", help="Any image with Python and pip. [default: the last build-push]"),
    click.option("--template", metavar="ID", help="A provider's template, by id, hash or name."),
    click.option("--pick-template", is_flag=True, help="Choose a template from a list."),
    click.option("--max-runtime", metavar="DURATION", help="For each run. [default: 24h]"),
    click.option("--max-cost", metavar="DOLLARS", help="For each run, at its pod's real price."),
    click.option(
        "--start-timeout",
        metavar="DURATION",
        help="For the first heartbeat. [default: 20m, and up to 1h of loading at Vast]",
    ),
    click.option(
        "--match-gpu/--no-match-gpu",
        default=None,
        help="Skip GPUs and drivers that the image or its torch seems unable to use.",
    ),
    click.option("--env", multiple=True, metavar="NAME=VALUE...", help="Added to [env]."),
    click.option("--data", multiple=True, metavar="INPUT...", help="Added to [inputs] data."),
    click.option("--setup", metavar="COMMAND", help="In place of the config's; '' for none."),
    _switch("--send-account-key", help="Give the agent your key, as a second way to end its pod."),
    click.option(
        "--dry-run", is_flag=True, help="Show the requests and the price; change nothing."
    ),
    json_option,
    project_options,
)

launch_options = stacked(
    click.option("--pods", type=int, help="Share this many pods among the runs."),
    click.option("--budget", metavar="DOLLARS", help="For all the runs together."),
    click.option("--retries", type=int, help="New pods that a keeper may rent for each run."),
    click.option(
        "--keeper/--no-keeper",
        default=None,
        help="Run `launcher keep` on a small CPU pod, which gets your keys.",
    ),
    click.option(
        "--metric", metavar="NAME", help="Judge the runs by this. [default: a validation one]"
    ),
    click.option("--goal", metavar="min|max", help="For that metric, if its name does not tell."),
    click.option("--prune-after", metavar="N", help="Stop the worst runs at step N, 3N, 9N..."),
    _switch("--fail-fast", help="A shared pod starts no more runs after one has failed."),
    click.option(
        "--isolate/--no-isolate",
        default=None,
        help="Each run of a shared pod works in its own copy of the project.",
    ),
    click.option(
        "--gpus", type=int, help="Run the command under torchrun, on this many GPUs a node."
    ),
    click.option("--nodes", type=int, help="And on this many nodes of a RunPod cluster."),
    click.option("--stall", metavar="DURATION", help="Stop a job that does nothing for this long."),
    _switch("--stop-on-nan", help="Stop a job whose metrics hold a NaN."),
    click.option(
        "--expected-duration", metavar="DURATION", help="Of a run, for the expected cost."
    ),
    click.option(
        "--keep-on-failure",
        is_flag=False,
        flag_value=DEFAULT_HOLD,
        metavar="[DURATION]",
        help=f"Hold a failed pod for debugging, for {DEFAULT_HOLD} unless given.",
    ),
    click.option(
        "--ssh/--no-ssh", default=None, help="Ask for a port for `launcher ssh`. [default: yes]"
    ),
    click.option("--wait", is_flag=True, help="Stay until the runs end; exit 1 if any failed."),
    click.option("--follow", "-f", is_flag=True, help="Like --wait, showing the logs."),
    click.option("--detach", is_flag=True, help="Do not even wait for the pods to start."),
    click.option(
        "--manifest",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Write the pods here as JSON.",
    ),
    pod_options,
)


def chosen_settings(client: Mayfly, flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that are settings. With --pick-template, this asks the user for one."""
    if flags.get("detach") and (flags["wait"] or flags["follow"]):
        raise click.UsageError("--detach cannot be combined with --wait or --follow.")
    if flags["image"] and (flags["template"] or flags["pick_template"]):
        raise click.UsageError("A template names its own image. Give either it or --image.")
    settings = {name: value for name, value in flags.items() if name in (*SETTINGS, *JOB_FLAGS)}
    provider = client.project.settings(settings).pod.provider
    if flags["pick"] and not provider:
        settings["provider"] = ANY
    if flags["pick_template"]:
        template = offers_view.pick_template(client.templates(provider=provider))
        settings |= {"template": template.id, "provider": template.provider}
    return settings


def run_launch(client: Mayfly, launch: Spawn, flags: dict[str, Any]) -> None:
    run_launches(client, [launch], flags)


def run_launches(client: Mayfly, launches: Sequence[Spawn], flags: dict[str, Any]) -> None:
    """Shows planned launches and carries them out. Returns only if the exit code is to be 0."""
    as_json, stays = flags["as_json"], bool(flags.get("follow") or flags.get("wait"))
    for launch in launches:
        if flags["pick"]:
            _pick_offers(client, launch)
        if flags.get("detach"):
            launch.check_detachable()
    if flags["dry_run"] and not isinstance(launches[0], GuestSpawn):
        print_dry_run(launches, as_json)
    for launch in launches:
        if isinstance(launch, GuestSpawn):
            guests_view.announce(launch, flags["dry_run"], as_json)
        else:
            spawn_view.announce(launch)
        if not stays:
            launch.warn_unless_kept()
    if flags["dry_run"]:
        say("Dry run: nothing was uploaded or created.")
        click.get_current_context().exit(int(not all(all(x.requests.values()) for x in launches)))

    started, failed = _start_each(launches, not flags.get("detach"), stays)
    is_waiting = stays and not any(launch.interrupted.is_set() for launch in started)
    for launch, runs in started.items():
        going = [r for r in runs if r.run_id in launch.started or r.is_queued or r.retry_is_due]
        if stays and going and not launch.interrupted.is_set():
            ended = _wait(client, launch, going, flags) if is_waiting else None
            if ended is None:
                is_waiting = False
                say(f"No longer waiting. The runs go on; `launcher down {launch.group}` ends them.")
                launch.warn_unless_kept()
            runs[:] = [(ended or {}).get(run.name, run) for run in runs]
            failed |= not all(run.ended_as_intended for run in runs)

    spawn_view.print_outcome(list(started), [r for runs in started.values() for r in runs], as_json)
    if failed:
        click.get_current_context().exit(1)


def _start_each(
    launches: Sequence[Spawn], await_start: bool, stays: bool
) -> tuple[dict[Spawn, list[RunStatus]], bool]:
    """Returns the runs of each launch that went, and whether anything failed."""
    started, failed = dict[Spawn, list[RunStatus]](), False
    for launch in launches:
        try:
            launch.go(await_start=await_start)
        except MayflyError as error:
            if not started:
                raise
            say(f"Error: {launch.group}: {error}")  # pods bill by now, and must be shown
            failed = True
            continue
        spawn_view.report_start(launch, is_staying=stays)
        runs = started[launch] = launch.statuses() + (launch.still_queued if stays else [])
        if stays or launch.has_keeper:
            launch.leave_to_keeper(runs)
        failed |= bool(launch.problems)
        if launch.interrupted.is_set():
            return started, True
    return started, failed


def _wait(
    client: Mayfly, launch: Spawn, going: list[RunStatus], flags: dict[str, Any]
) -> dict[str, RunStatus] | None:
    """Returns the runs as they ended, by name, or None if the user has stopped waiting."""
    write = partial(echo, nl=False, err=flags["as_json"]) if flags.get("follow") else None
    wait = client.keep_and_wait if launch.needs_keeper or launch.keeper else client.wait_for_pods
    try:
        ended = {run.name: run for run in wait(going, write)}
        spawn_view.report_end(client, list(ended.values()))
    except KeyboardInterrupt:
        return None
    return ended


def _pick_offers(client: Mayfly, launch: Spawn) -> None:
    def choose(offers: list[Offer]) -> list[Offer]:
        picked = offers_view.pick_offers(offers)
        pods = sum(not (pod.awaited or pod.settings.pod.cpus) for pod in launch.pods)
        if all(offer.machine for offer in picked) and len(picked) < pods:
            raise click.UsageError(f"A Vast offer is one pod. Pick {pods}, or give --pods.")
        return picked

    client.choose_offers(launch, choose)
