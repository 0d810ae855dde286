"""The reporter of the commands, and the API's default: everything goes to stderr."""

import contextlib
import threading
from collections.abc import Iterator

from agent.core.transfer.progress import Progress
from launcher.base import console
from launcher.base.progress import shown
from launcher.base.reporter import Reporter


class TerminalReporter(Reporter):
    """Prints each warning once, however many runs it applies to."""

    def __init__(self) -> None:
        self._warned: set[str] = set()
        self._lock = threading.Lock()
        console.latest_warn = self.warn

    def say(self, message: str) -> None:
        console.say(message)

    def warn(self, message: str) -> None:
        with self._lock:
            if message not in self._warned:
                self._warned.add(message)
                self.say(f"Warning: {message}")

    @contextlib.contextmanager
    def transferring(self, label: str, progress: Progress) -> Iterator[None]:
        with shown(label, progress):
            yield
