import click

from launcher.base.console import print_json
from launcher.cli.options import json_option, project_options
from launcher.doctor.examination import examine
from launcher.doctor.findings import Finding, guarded, masked, print_findings
from launcher.doctor.live import try_a_pod
from launcher.doctor.subject import Subject


@click.command()
@click.option("--live", is_flag=True, help="Also rent the cheapest pod for a hello job.")
@click.option(
    "--provider",
    type=click.Choice(["runpod", "vast", "any"], case_sensitive=False),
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
    that a pod starts, sees its GPU, uses the store and ends itself. It sends none of your code,
    data or secrets.
    """
    config, env_file, store = (ctx.meta.get(f"mayfly.{n}") for n in ("config", "env_file", "store"))
    subject = Subject(config, env_file, store, flags)
    findings = masked(examine(subject), subject.masker)
    print_findings(findings, err=as_json)
    if live:
        if any(f.name.startswith("store") and f.status == "failed" for f in findings):
            links = [Finding("live", "failed", "No pod was rented.", "Mend the store first.")]
        else:
            links = guarded("live", lambda: try_a_pod(subject, yes), "Mend that, and try again.")
        print_findings(links := masked(links, subject.masker), err=as_json)
        findings += links
    is_ok = all(finding.status != "failed" for finding in findings)
    if as_json:
        print_json({"ok": is_ok, "checks": findings})
    ctx.exit(0 if is_ok else 1)
