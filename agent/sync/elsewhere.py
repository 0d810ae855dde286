"""Warns of a model that the job writes outside every place, where it would be lost."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import string
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from agent.core.clock import Clock
from agent.core.results import names
from agent.core.results.saves import series_of
from agent.core.transfer.scan import is_within
from agent.sync.notices import Warn

MAX_FILES_PER_HINT = 2000
MAX_HINTS = 200  # of each kind
MAX_NAMED = 5
CLOCK_TICK_NS = 10**7
MAX_TEXT_BYTES = 256 * 1024

_PATH = re.compile(r"(?<![\w./~-])(?:~|\.\.)?(?:/[\w.+@=-]+)+")
_CACHE = re.compile(r"/(\.cache|\.triton|\.nv|site-packages|torchinductor[^/]*|pip-[^/]*)(/|$)")
_SYSTEM = ("/proc", "/sys", "/usr", "/lib", "/etc", "/var/lib")
_COMMON_FOLDERS = ("/", "/tmp", "/var", "/var/tmp", "/home", "/root", "/mnt", "/opt")


class UnsavedModelSearch:
    """Searches below hints, and so can miss a model.

    A hint is a file that the job holds open, or a path that its command or its output names.
    `covered` are the folders that need no search.
    """

    def __init__(
        self,
        project: Path,
        env: Mapping[str, str],
        covered: Collection[str],
        warn: Warn,
        clock: Clock,
    ) -> None:
        self._project, self._env, self._warn, self._clock = project, env, warn, clock
        self._home = os.path.realpath(env.get("HOME") or os.path.expanduser("~"))
        self._covered = tuple(f"{folder.rstrip('/')}/" for folder in (*covered, *_SYSTEM))
        self._began_ns = int(clock.time() * 1e9) - CLOCK_TICK_NS
        self._hints: dict[str, None] = {}
        # A job may print or open any number of paths, so only the latest of those are kept.
        self._recent_hints: dict[str, None] = {}
        self._first_seen: dict[str, float] = {}

    def add(self, paths: Iterable[str]) -> None:
        for path in paths:
            if len(self._hints) < 2 * MAX_HINTS and not self._is_covered(path):
                self._hints[path] = None

    def add_open(self, open_files: Iterable[str]) -> None:
        self._add_recent(filter(_is_model, open_files))

    def add_named_in(self, text: str) -> None:
        self._add_recent(self._named_in(text))

    def add_command(self, line: str) -> None:
        """Takes hints from the command, the scripts and configs in it, and their variables."""
        texts = [line]
        for word in re.split(r"""[\s'"=;]+""", line):
            if word.endswith((".py", ".sh", ".yaml", ".yml", ".json", ".toml")):
                with contextlib.suppress(OSError), open(self._project / word, "rb") as file:
                    texts.append(file.read(MAX_TEXT_BYTES).decode(errors="replace"))
        text = string.Template("\n".join(texts)).safe_substitute(self._env)
        used = set(re.findall(r"""["']([A-Z]\w+)["']""", text)) & self._env.keys() - {"PATH"}
        text = "\n".join([*(self._env[name] for name in sorted(used)), text])
        self.add(self._named_in(text)[:MAX_HINTS])

    def search(self, lasting_s: float = 0) -> None:
        """Sets or withdraws the warning.

        A file counts only once it has been there for `lasting_s`, since a trainer may write a save
        elsewhere first and then move it.
        """
        moment = self._clock.monotonic()
        hints = {*self._hints, *self._recent_hints, *itertools.islice(self._first_seen, MAX_HINTS)}
        found = {path for hint in hints for path in self._models_at(hint)}
        self._first_seen = {path: self._first_seen.get(path, moment) for path in found}
        models = sorted(path for path in found if moment - self._first_seen[path] >= lasting_s)
        folders = sorted({self._place_for(path) for path in models})[:MAX_HINTS]
        folders = [f for f in folders if not any(f != o and is_within(f, o) for o in folders)]
        settings = ", ".join(f'"{self._as_setting(folder)}"' for folder in folders[:MAX_NAMED])
        more = f" and {len(models) - MAX_NAMED:,} more" if len(models) > MAX_NAMED else ""
        sentence = (
            f"The job writes {', '.join(models[:MAX_NAMED])}{more} outside its project, where "
            f"nothing is saved. Set [outputs] paths = [{settings}], or write it to {{output}}."
        )
        self._warn("written_elsewhere", sentence if models else "")

    def _add_recent(self, paths: Iterable[str]) -> None:
        new = dict.fromkeys(path for path in paths if not self._is_covered(path))
        older = [path for path in self._recent_hints if path not in new]
        self._recent_hints = dict.fromkeys([*older, *new][-MAX_HINTS:])

    def _named_in(self, text: str) -> list[str]:
        """Returns the paths in a text, without those like /tmp that every program writes to."""
        found = dict.fromkeys(path.rstrip(".") for path in _PATH.findall(text))
        at_home = (re.sub("^~", lambda _: self._home, path) for path in found)
        paths = (os.path.realpath(self._project / path) for path in at_home)
        return [p for p in paths if not (self._is_too_wide(p) or self._is_covered(p))]

    def _is_too_wide(self, folder: str) -> bool:
        return folder in (*_COMMON_FOLDERS, self._home) or is_within(str(self._project), folder)

    def _place_for(self, path: str) -> str:
        """Returns what to suggest for [outputs] paths, so that this file is saved."""
        folder = os.path.dirname(path)
        # The folder above a numbered save also covers the next save.
        wider = os.path.dirname(folder) if series_of(folder) else folder
        return next((each for each in (wider, folder) if not self._is_too_wide(each)), path)

    def _as_setting(self, folder: str) -> str:
        """Makes a path portable: the project's folder varies by run, and home by image."""
        if is_within(folder, str(self._project.parent)):
            return os.path.relpath(folder, self._project)
        is_at_home = is_within(folder, self._home)
        return f"~/{os.path.relpath(folder, self._home)}" if is_at_home else folder

    def _models_at(self, hint: str) -> Iterator[str]:
        for path in itertools.islice(self._files_at(hint), MAX_FILES_PER_HINT):
            with contextlib.suppress(OSError):
                if _is_model(path) and os.lstat(path).st_mtime_ns >= self._began_ns:
                    yield path

    def _files_at(self, hint: str) -> Iterator[str]:
        yield hint
        for folder, children, files in os.walk(hint):
            children[:] = [name for name in children if not self._is_covered(f"{folder}/{name}")]
            paths = (f"{folder}/{name}" for name in (*files, *children))
            yield from (path for path in paths if not self._is_covered(path))

    def _is_covered(self, path: str) -> bool:
        return f"{path}/".startswith(self._covered) or bool(_CACHE.search(path))


def _is_model(path: str) -> bool:
    near = "/".join(path.split("/")[-3:])
    is_file = names.has_data_format(path) and not os.path.isdir(path)
    return is_file and names.is_weights(near) and not names.is_temporary(near)
