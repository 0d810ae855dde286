"""Which files of a project `exclude` and git leave out of the pod's copy."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from agent.core.results.places import parents
from launcher.base.errors import ConfigError
from launcher.project.git import ask_git


class Ignores:
    """The `exclude` list decides first. Then a tracked file is sent, whatever git would ignore."""

    def __init__(self, root: Path, exclude: Sequence[str]) -> None:
        self._root = root
        self._exclude = patterns(exclude, "exclude")
        self._by_folder: dict[Path, GitIgnoreSpec] = {}
        self._top = next((f for f in (root, *root.parents) if (f / ".git").exists()), root)
        if self._top != root and self._is_root_ignored():
            self._top = root  # the repository around it is somebody else's
        self._tracked: set[str] = set()  # tracked files, and the folders above them
        self._nested: set[str] = set()  # nested repositories, which git does not look into
        self._for_tracked_only: set[str] = set()  # ignored folders that hold tracked files
        self._add_tracked("")
        self._ignored = self._ask_what_is_ignored("") if (self._top / ".git").exists() else None
        self._ignored_in_nested: set[str] = set()

    def match(self, path: str, is_folder: bool) -> bool:
        """Whether a path is left out. Ask about a folder before asking about its contents."""
        if is_folder and os.path.exists(self._root / path / ".git"):
            self._nested.add(path)
        excluded = self._exclude.check_file(f"{path}/" if is_folder else path).include
        if excluded is not None:
            return excluded
        is_ignored = path.rpartition("/")[0] in self._for_tracked_only
        is_ignored = is_ignored or self._is_ignored(path, is_folder)
        if path in self._nested and (path in self._tracked or not is_ignored):
            self._add_tracked(f"{path}/")
            self._ignored_in_nested |= self._ask_what_is_ignored(f"{path}/") or set()
        if is_ignored and is_folder and path in self._tracked:
            self._for_tracked_only.add(path)
        return is_ignored and path not in self._tracked

    def _is_ignored(self, path: str, is_folder: bool) -> bool:
        if self._ignored is None or not self._nested.isdisjoint(parents(path)):
            is_named = path in self._ignored_in_nested
            return is_named or self._matches_patterns(self._root / path, is_folder)
        if path in self._ignored:
            return True
        # git does not look into a folder that it ignores, and `exclude` may have brought it back.
        is_below_ignored = not self._ignored.isdisjoint(parents(path))
        return is_below_ignored and self._matches_patterns(self._root / path, is_folder)

    def _add_tracked(self, folder: str) -> None:
        for path in _paths(ask_git(self._root / folder, "ls-files", "-z") or b""):
            self._tracked.update((folder + path, *parents(folder + path)))

    def _is_root_ignored(self) -> bool:
        named = ask_git(self._root.parent, "check-ignore", "--no-index", f"./{self._root.name}")
        return self._matches_patterns(self._root, True) if named is None else bool(named)

    def _ask_what_is_ignored(self, folder: str) -> set[str] | None:
        _require_text((root := self._root / folder) / ".gitignore")
        options = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
        if (listed := ask_git(root, "ls-files", *options)) is None:
            return None
        paths = _paths(listed)
        # git also lists a folder whose files are all ignored. A job may need that folder, so
        # only those that a pattern names are left out.
        folders = b"\0".join(os.fsencode(f"./{path[:-1]}") for path in paths if path[-1] == "/")
        named = _paths(ask_git(root, "check-ignore", "-z", "--stdin", typed=folders) or b"")
        ignored = [path for path in paths if path[-1] != "/"] + [path[2:] for path in named]
        return {folder + path for path in ignored}

    def _matches_patterns(self, file: Path, is_folder: bool) -> bool:
        """Applies the ignore files without git, for where git is missing or gives no answer."""
        for folder in file.parents:
            relative = file.relative_to(folder).as_posix() + ("/" if is_folder else "")
            if (ignored := self._rules(folder).check_file(relative).include) is not None:
                return ignored
            if folder == self._top:
                break
        return False

    def _rules(self, folder: Path) -> GitIgnoreSpec:
        if folder not in self._by_folder:
            config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
            files = [config / "git/ignore"] if folder == self._top else []
            files += [folder / ".git/info/exclude", folder / ".gitignore"]
            text = "\n".join(map(_require_text, files))
            self._by_folder[folder] = patterns(text.splitlines(), f"{folder}/.gitignore")
        return self._by_folder[folder]


def patterns(lines: Sequence[str], source: str) -> GitIgnoreSpec:
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of [[:digit:]]
            return GitIgnoreSpec.from_lines(lines)
    except ValueError as error:
        raise ConfigError(f"{source}: {error}. Correct or remove that pattern.") from None


def _require_text(file: Path) -> str:
    text = file.read_text("utf-8-sig", errors="replace") if file.is_file() else ""
    if "\0" in text:
        raise ConfigError(f"{file} is not UTF-8 text. Save it again as UTF-8.")
    return text


def _paths(listed: bytes) -> list[str]:
    return [os.fsdecode(path) for path in listed.split(b"\0") if path]
