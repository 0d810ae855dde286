"""Measures how full the store is, since no run can save to a full one."""

import contextlib
import shutil
import threading
from pathlib import Path
from typing import NamedTuple

from agent.core.errors import MayflyError
from launcher.base.reporter import Reporter
from launcher.base.text import size
from launcher.project.project import Project
from launcher.project.schema import SAVES_OF_A_LAUNCH_BYTES

PATIENCE_S = 3.0
TIGHT_FROM_SHARE = 0.8
FULL_STOPS_SAVES = "Once it is full, no run can save."
MAKE_ROOM = "Free space with `launcher rm` (see `launcher ls --by group`), or make it larger."


class Space(NamedTuple):
    what: str
    used_bytes: int
    total_bytes: int
    is_whole_count: bool = True  # if not, more may be in use

    def is_tight(self, coming_bytes: int = 0) -> bool:
        """Whether the store would be mostly full, and also lack room for a launch's saves."""
        used_bytes = self.used_bytes + coming_bytes
        free_bytes = self.total_bytes - used_bytes
        is_mostly_full = used_bytes >= TIGHT_FROM_SHARE * self.total_bytes
        return is_mostly_full and free_bytes < SAVES_OF_A_LAUNCH_BYTES

    def __str__(self) -> str:
        least = "" if self.is_whole_count else "at least "
        share = f"{least}{self.used_bytes / self.total_bytes:.0%} full"
        return f"{self.what} is {share}: {size(self.used_bytes)} of {size(self.total_bytes)}"


class SpaceProbe:
    """Measures the store in the background, from the moment that it is made.

    RunPod tells only a volume's size, so its files must be added up, which can take long. Any
    other S3 service has no size, and gives no result.
    """

    def __init__(self, project: Project, may_ask_runpod: bool = True) -> None:
        """`may_ask_runpod` is False for a launch that rents nothing, and so calls no provider."""
        self._project, self._may_ask_runpod = project, may_ask_runpod
        self._space: Space | None = None
        self._is_wanted = True
        self._thread = threading.Thread(target=self._measure, daemon=True)
        self._thread.start()

    def result(self, patience_s: float = PATIENCE_S) -> Space | None:
        """Waits at most that long, then stops measuring and returns what is known."""
        self._thread.join(patience_s)
        self._is_wanted = False
        return self._space

    def _measure(self) -> None:
        with contextlib.suppress(MayflyError, OSError):  # the store's next user reports it
            location = self._project.location
            if location.volume and self._may_ask_runpod:
                self._add_up(location.volume)
            elif not location.address.is_s3:
                folder = Path(location.address.url)
                disk = shutil.disk_usage(next(f for f in (folder, *folder.parents) if f.exists()))
                self._space = Space("The store's disk", disk.used, disk.used + disk.free)

    def _add_up(self, volume: str) -> None:
        from launcher.providers.runpod.api import RunPodApi

        total_bytes = RunPodApi(self._project).volume(volume)["size"] * 10**9
        space = Space(f"The volume {volume}", 0, total_bytes, is_whole_count=False)
        for item in self._project.store.walk(""):
            self._space = space = space._replace(used_bytes=space.used_bytes + item.size)
            if not self._is_wanted:
                return
        self._space = space._replace(is_whole_count=True)


def tell_space(space: Space | None, upload_bytes: int, reporter: Reporter) -> None:
    """Says how full the store is, as a warning if the upload would leave little room."""
    if space and space.is_tight(upload_bytes):
        coming = "" if space.is_tight() else f", before an upload of up to {size(upload_bytes)}"
        reporter.warn(f"{space}{coming}. {FULL_STOPS_SAVES} {MAKE_ROOM}")
    elif space:
        reporter.say(f"{space}.")
