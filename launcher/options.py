"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from launcher.project import Project

F = TypeVar("F", bound=Callable[..., Any])

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document on stdout."
)


class DurationType(click.ParamType[float]):
    name = "duration"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        from launcher.config import Duration

        try:
            return Duration.parse(value)
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


DURATION = DurationType()


def project_options(command: F) -> F:
    """Accepted before the command's name and after it."""

    def remember(ctx: click.Context, option: click.Parameter, value: object) -> None:
        if value is not None:
            ctx.meta[f"mayfly.{option.name}"] = value

    file = click.Path(exists=True, dir_okay=False, path_type=Path)
    for flag, kind, text in (
        ("--store", str, "s3://BUCKET/PREFIX, or a directory."),
        ("--env-file", file, "Keys and settings. [default: .env.runpod]"),
        ("--config", file, "The project's file. [default: launcher.toml]"),
    ):
        option = click.option(flag, type=kind, help=text, expose_value=False, callback=remember)
        command = option(command)
    return command


def current_project() -> "Project":
    from launcher.project import Project

    meta = click.get_current_context().meta
    return Project(*(meta.get(f"mayfly.{name}") for name in ("config", "env_file", "store")))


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
