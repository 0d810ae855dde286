import click

from launcher.cli.options import current_reporter, given_places, json_option, project_options
from launcher.doctor.bug_report import bug_report
from launcher.doctor.examination import examine
from launcher.doctor.findings import all_pass
from launcher.doctor.live import examine_live
from launcher.doctor.subject import Subject
from launcher.providers.registry import ANY, CLOUDS
from launcher.terminal.output import print_json
from launcher.terminal.prompts import agrees
from launcher.views.doctor import print_findings


@click.command()
@click.option("--live", is_flag=True, help="Also rent the cheapest pod for a hello job.")
@click.option(
    "--provider",
    type=click.Choice([*CLOUDS, ANY], case_sensitive=False),
    help="Check as if spawn were given this. [default: the project's]",
)
@click.option("--image", help="Likewise. [--live's default: the last build-push, or a small one]")
@click.option("--send-account-key", is_flag=True, default=None, help="Likewise.")
@click.option("--yes", "-y", is_flag=True, help="Agree to the price of --live.")
@json_option
@project_options
@click.pass_context
def doctor(ctx: click.Context, /, live: bool, yes: bool, as_json: bool, **flags: object) -> None:
    """Check the config, keys, balance, store, image, Docker and ssh. Exit 1 if any check fails.

    --live shows the price and asks, then tries on your own account what no check from here can:
    that a pod starts, sees its GPU, uses the store and ends itself, and at RunPod that stopAt
    moves and fires. It sends none of your code, data or secrets.

    The report of --json holds no secret and no home path, so it can go into a bug report.
    """
    subject = Subject(*given_places(), flags, current_reporter())
    findings = examine(subject)
    print_findings(findings, err=as_json)
    if live:
        found_live = examine_live(subject, findings, lambda question: yes or agrees(question))
        print_findings(found_live, err=as_json)
        findings += found_live
    if as_json:
        print_json(bug_report(findings))
    ctx.exit(0 if all_pass(findings) else 1)
