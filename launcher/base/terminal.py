"""The reporter of the commands, and the API's default: everything goes to stderr."""

import contextlib
from collections.abc import Iterator

from agent.core.transfer.progress import Progress
from launcher.base import console
from launcher.base.progress import shown
from launcher.base.reporter import Reporter


class TerminalReporter(Reporter):
    def say(self, message: str) -> None:
        console.say(message)

    def warn(self, message: str) -> None:
        console.warn(message)

    @contextlib.contextmanager
    def transferring(self, label: str, progress: Progress) -> Iterator[None]:
        with shown(label, progress):
            yield
