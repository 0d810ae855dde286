"""Options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from launcher.api.client import Client
    from launcher.base.reporter import Reporter
    from launcher.project.project import Project

C = TypeVar("C", bound="Client")
F = TypeVar("F", bound=Callable[..., Any])

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document on stdout."
)


class DurationType(click.ParamType[float]):
    name = "duration"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        from launcher.project.schema import Duration

        try:
            return Duration.parse(value)
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


DURATION = DurationType()


def project_options(command: F) -> F:
    """Adds --config, --env-file, --store and --mine, before or after the command's name."""

    def remember(ctx: click.Context, option: click.Parameter, value: object) -> None:
        if value not in (None, False):
            ctx.meta[f"mayfly.{option.name}"] = value

    command = click.option(
        "--mine",
        is_flag=True,
        help="Names and lists of runs cover only your own.",
        expose_value=False,
        callback=remember,
    )(command)
    file = click.Path(exists=True, dir_okay=False, path_type=Path)
    for flag, kind, text in (
        ("--store", str, "s3://BUCKET/PREFIX, or a directory."),
        ("--env-file", file, "Keys and settings. [default: .env.runpod]"),
        ("--config", file, "The project's file. [default: launcher.toml]"),
    ):
        option = click.option(flag, type=kind, help=text, expose_value=False, callback=remember)
        command = option(command)
    return command


def current_reporter() -> "Reporter":
    """The command's one reporter, so that no warning is printed twice."""
    from launcher.terminal.reporter import TerminalReporter

    meta = click.get_current_context().meta
    if "mayfly.reporter" not in meta:
        meta["mayfly.reporter"] = TerminalReporter()
    reporter: Reporter = meta["mayfly.reporter"]
    return reporter


def current_project() -> "Project":
    from launcher.api.client import Client

    return current_client(Client).project


def current_client(kind: type[C]) -> C:
    """A part of the API, such as FileClient, for the project that the options name."""
    mine = "mayfly.mine" in click.get_current_context().meta
    return kind(*given_places(), reporter=current_reporter(), mine=mine)


def given_places() -> tuple[Path | None, Path | None, str | None]:
    """The values of --config, --env-file and --store."""
    meta = click.get_current_context().meta
    return meta.get("mayfly.config"), meta.get("mayfly.env_file"), meta.get("mayfly.store")


def stacked(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator, listed in --help in this order."""
    return lambda command: functools.reduce(lambda f, option: option(f), options[::-1], command)


class ListsCommand(click.Command):
    """Lets a repeatable option take several values at once: `--models A B C`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        lists = {flag for param in self.params if param.multiple for flag in param.opts}
        spread: list[str] = []
        flag = None
        for position, word in enumerate(args):
            if word == "--":
                spread += args[position:]
                break
            if word.startswith("-"):
                name = word.partition("=")[0]
                flag = name if name in lists else None
            elif flag and spread[-1] != flag:
                spread.append(flag)
            spread.append(word)
        rest = super().parse_args(ctx, spread)
        after_dashes = len(args) - args.index("--") - 1 if "--" in args else 0
        if len(ctx.params.get("command") or ()) > after_dashes and not ctx.resilient_parsing:
            stray = ctx.params["command"][0]
            ctx.fail(
                f"{stray!r} belongs to no option. Models follow --models; a command follows --."
            )
        return rest
