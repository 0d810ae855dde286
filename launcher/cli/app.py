"""The `launcher` command, which imports a subcommand only when that is run."""

import atexit
import gc
import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from launcher.cli.options import project_options

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Listed here so that --help, and every other command, need not import them.
COMMANDS = {
    "init": "Write launcher.toml and .env.runpod for this project, and set up a volume.",
    "doctor": "Check the config, keys, store and image; with --live, a real pod too.",
    "offers": "List the GPUs for rent at RunPod and Vast.ai.",
    "templates": "List the providers' templates.",
    "build-push": "Build the image on your base, push it and remember its digest.",
    "spawn": "Start a run for each model, config and point of a grid.",
    "up": "Rent a pod with code and data in place, to work in.",
    "ssh": "Open a shell on a live or held pod.",
    "upload": "Put binaries and data on the volume, sending only what changed.",
    "download": "Get a file or a folder from the volume.",
    "ls": "List the volume, with sizes.",
    "rm": "Free space on the volume.",
    "status": "Show runs, or one run in detail.",
    "logs": "Print the log of a run or a group.",
    "wait": "Block until runs end, and exit with their outcome.",
    "fetch": "Download the outputs of a run or a group.",
    "report": "Write an HTML or CSV comparison of a group's runs.",
    "cost": "Show what pods have cost, and which bill now.",
    "down": "Save a run's outputs and end its pod.",
    "start": "Start a stopped pod, so that it saves its results and ends.",
    "extend": "Give a live run more time or money.",
    "resume": "Continue a run, or a group's unfinished runs, on new pods.",
    "rerun": "Run an earlier run afresh, from its stored code and inputs.",
    "keep": "Replace lost pods and start stages, until a group is over.",
    "reap": "Remove pods that are finished, never started, silent or stopped.",
    "completion": "Print the completion script for bash, zsh or fish.",
}


class LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        module = importlib.import_module(f"launcher.cli.commands.{name}")
        command: click.Command = getattr(module, name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:  # click looks for a near name among loaded commands
            raise click.NoSuchCommand(error.command_name, possibilities=COMMANDS, ctx=ctx) from None

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = [name for name in COMMANDS if name.startswith(incomplete)]
        flags = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=COMMANDS[name]) for name in names), *flags]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        from agent.core.errors import MayflyError
        from launcher.base.errors import ConfigError
        from launcher.terminal.output import echo

        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (MayflyError, OSError) as error:
            echo(f"Error: {error}", err=True)
            ctx.exit(2 if isinstance(error, ConfigError) else 1)


@click.group(cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mayfly", prog_name="mayfly")
@project_options
def cli() -> None:
    """Training jobs on rented GPUs that finish, save their results and switch themselves off."""


def main() -> None:
    # Most objects here live to the end, so frequent garbage collection would only waste time.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    # Under PYTHONPATH=. a project's own agent.py or docker/ would be imported in place of ours.
    installed = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    users = {os.path.abspath(p) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    sys.path.sort(key=lambda path: os.path.abspath(path) in users - {installed})
    cli(prog_name="launcher")
