from collections import Counter

import click

from launcher.base.console import say
from launcher.base.text import count, size
from launcher.cli.options import current_project, project_options
from launcher.files.stored_tree import clean_prefix
from launcher.runs.fleet import Fleet
from launcher.runs.rm import plan_removal

SHOWN = 10


@click.command()
@click.argument("prefixes", nargs=-1, metavar="[PATH]...")
@click.option("--unused", is_flag=True, help="Packs, old inputs and uploads that nothing needs.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@project_options
def rm(prefixes: tuple[str, ...], unused: bool, yes: bool) -> None:
    """Delete files or folders from the volume for good, after asking."""
    if not (prefixes or unused):
        raise click.UsageError("Name what to delete, or give --unused.")
    fleet = Fleet(current_project())
    removal = plan_removal(fleet, [clean_prefix(prefix) for prefix in prefixes], unused)
    for entry in removal.files[:SHOWN]:
        say(f"  {entry.path}")
    if len(removal.files) > SHOWN:
        say(f"  and {len(removal.files) - SHOWN:,} more")
    for run_id, number in Counter(removal.spared.values()).items():
        say(f"Keeping {count(number, 'file')} that {run_id}, a later attempt, still needs.")
    what = [count(len(removal.files), "file")] * bool(prefixes) + ["what is unused"] * unused
    freed = size(sum(removal.objects.values()))
    if not yes:
        question = f"Delete {' and '.join(what)} from {fleet.store.name}, freeing {freed}?"
        click.confirm(question, abort=True, err=True)
    removal.carry_out()
    click.echo(f"Deleted {' and '.join(what)}, freeing {freed}.")
