import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from launcher.terminal.output import echo

SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(SHELLS), case_sensitive=False))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands and flags. Load it when the shell starts:

    \b
    ~/.bashrc                   eval "$(launcher completion bash)"
    ~/.zshrc, after compinit    eval "$(launcher completion zsh)"
    ~/.config/fish/config.fish  launcher completion fish | source
    """
    echo(SHELLS[shell](ctx.find_root().command, {}, "launcher", "_LAUNCHER_COMPLETE").source())
