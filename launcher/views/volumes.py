"""Shows network volumes, and asks the questions of `launcher init`."""

from collections.abc import Sequence

import click

from launcher.providers.runpod.volumes import DEFAULT_GB, MAX_GB, MIN_GB, DataCenter, Volume
from launcher.terminal.output import print_json, say
from launcher.terminal.prompts import agrees, has_terminal
from launcher.views.tables import pick, print_table

_HEADERS = ("ID", "NAME", "SIZE", "DATA CENTRE", "S3 API")


def print_volumes(volumes: Sequence[Volume], as_json: bool) -> None:
    if as_json:
        print_json(volumes)
    elif volumes:
        print_table(_HEADERS, [_row(volume) for volume in volumes])
    else:
        say("This account has no network volume. `launcher init --create-volume` makes one.")


class TerminalQuestions:
    """Answers `init.volume_choice.Questions`. With `yes`, it agrees and asks nothing."""

    def __init__(self, yes: bool) -> None:
        self._yes = yes
        self.is_interactive = has_terminal() and not yes

    def agrees(self, question: str) -> bool:
        return self._yes or agrees(question)

    def size_gb(self) -> int:
        sizes = click.IntRange(MIN_GB, MAX_GB)
        return int(click.prompt("Size in GB", DEFAULT_GB, type=sizes, err=True))

    def pick_volume(self, volumes: Sequence[Volume]) -> Volume:
        return pick(volumes, _HEADERS, _row, several=False)[0]

    def pick_data_center(self, places: Sequence[DataCenter]) -> DataCenter:
        headers = ("DATA CENTRE", "REGION")
        return pick(places, headers, lambda place: (place.id, place.region), several=False)[0]


def _row(volume: Volume) -> tuple[str, ...]:
    has_s3 = "yes" if volume.has_s3 else "no"
    return volume.id, volume.name, f"{volume.size_gb} GB", volume.data_center, has_s3
