"""What down and start print."""

from agent.core.errors import MayflyError
from launcher.api.endings import Endings
from launcher.terminal.output import print_json, say


def print_endings(endings: Endings, names_given: int, as_json: bool) -> None:
    """The error of the only name that was given is raised, so that it sets the exit code."""
    if as_json:
        print_json(endings.statuses())
    if names_given == 1 and endings.only_error:
        raise endings.only_error
    for name, error in endings.errors.items():
        if not isinstance(error, MayflyError):
            raise error
        say(f"Error: {name}: {error}")
