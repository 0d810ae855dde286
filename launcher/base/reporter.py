"""How library code tells the user what it is doing. It never prints."""

import contextlib
from collections.abc import Iterator

from agent.core.transfer.progress import Progress


class Reporter:
    """This one reports nothing. Override what you want to see; any thread may call a method."""

    def say(self, message: str) -> None:
        """A line of progress."""

    def warn(self, message: str) -> None:
        """Something that the user should know. The same warning can come once for each run."""

    @contextlib.contextmanager
    def transferring(self, label: str, progress: Progress) -> Iterator[None]:
        """Encloses an upload or a download. `progress` changes while it runs."""
        yield
