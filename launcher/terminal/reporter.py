"""The reporter of the commands, and the API's default: everything goes to stderr."""

import contextlib
import threading
from collections.abc import Iterator

from agent.core.transfer.progress import Progress
from launcher.base.reporter import Reporter
from launcher.terminal import output
from launcher.terminal.progress import show_progress


class TerminalReporter(Reporter):
    """Prints each warning once, however many runs it applies to."""

    def __init__(self) -> None:
        self._warned: set[str] = set()
        self._lock = threading.Lock()

    def say(self, message: str) -> None:
        output.say(message)

    def warn(self, message: str) -> None:
        with self._lock:
            if message not in self._warned:
                self._warned.add(message)
                self.say(f"Warning: {message}")

    @contextlib.contextmanager
    def transferring(self, label: str, progress: Progress) -> Iterator[None]:
        with show_progress(label, progress):
            yield
