"""Inputs that never pass through this machine: looked up and pinned here, fetched by the pod."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote, urlsplit

from agent.core import layout
from agent.core.errors import MissingObjectError
from agent.core.records import pod_env
from agent.core.records.run import Archive, Download
from agent.core.transfer.manifest import Entry
from launcher.base.errors import ConfigError
from launcher.files.folder_index import FolderIndex, folder_of
from launcher.files.local_inputs import archive_target, inner_path
from launcher.files.run_folders import require_ended_writers
from launcher.files.signed_urls import has_credentials, without_credentials
from launcher.files.stored_tree import clean_prefix, moved, stored_tree
from launcher.project.project import Project
from launcher.project.schema import DataInput

_SCHEME = re.compile(r"(?i)\s*(store:(//)?|[a-z][a-z0-9+]*://)")


def is_remote(item: DataInput) -> bool:
    return bool(_SCHEME.match(item.source))


class RemoteInputs:
    """The web, hub and store inputs of one [inputs] table. Making one looks each of them up."""

    def __init__(
        self, project: Project, wanted: Iterable[DataInput], secrets: Sequence[str]
    ) -> None:
        self.downloads: list[Download] = []
        self.archives: list[Archive] = []
        self.variables: dict[str, str] = {}
        self._project, self._secrets = project, secrets
        self._stored: list[Entry] = []  # by their keys
        self._placed: list[Entry] = []  # by their paths in the pod
        for item in wanted:
            scheme, _, rest = item.source.strip().partition(":")
            scheme, rest = scheme.lower(), rest.removeprefix("//")
            if scheme in ("http", "https"):
                self._add_url(item)
            elif item.sha256:
                raise ConfigError(f"{item.source}: sha256 is for https:// inputs. Remove it.")
            elif scheme == "hf":
                self._add_hub(item, rest)
            elif scheme == "store":
                self._add_stored(item, clean_prefix(rest))
            elif scheme == "s3" and f"s3://{rest}/".startswith(f"{project.address.url}/"):
                self._add_stored(item, clean_prefix(f"s3://{rest}"[len(project.address.url) :]))
            else:
                raise ConfigError(
                    f"A pod cannot fetch this {scheme}:// input. Use a local path, https://, "
                    f"hf://, or store:PREFIX for what is in {project.address.url}."
                )

    @property
    def places(self) -> list[str]:
        """Paths in the project that these inputs fill."""
        files = [entry.path for entry in self._placed if entry.kind != "dir"]
        return [*files, *(d.path for d in self.downloads), *(f"{a.to}/" for a in self.archives)]

    @property
    def size_bytes(self) -> int:
        return sum(e.size for e in self._placed) + sum(d.size or 0 for d in self.downloads)

    def pin_stored(self) -> list[Entry]:
        """Protects the inputs in the store from later uploads, and returns them for the pod."""
        for folder in {folder_of(entry) for entry in self._stored} - {layout.MODELS}:
            members = [entry for entry in self._stored if folder_of(entry) == folder]
            FolderIndex(self._project.store, folder).pin(members)
        return self._placed

    def _place(self, item: DataInput, default: str, is_file: bool) -> str:
        name = posixpath.basename(default)
        if item.unpack:
            if not is_file:
                raise ConfigError(f"{default} is a folder. Only one archive can be unpacked.")
            path = f".mayfly/archives/{len(self.archives)}/{name or 'archive'}"
            self.archives.append(Archive(path, archive_target(item, default or "archive")))
            return path
        if not (item.to or default):
            raise ConfigError(
                'An input has no name of its own. Write { from = "...", to = "data" }.'
            )
        into_folder = is_file and item.to and item.to.endswith(("/", "."))
        return inner_path(f"{item.to}/{name}" if into_folder else item.to or default)

    def _add_stored(self, item: DataInput, prefix: str) -> None:
        store = self._project.store
        entries = stored_tree(store, prefix, self._project.reporter, with_outputs=True)
        require_ended_writers(self._project, prefix, entries)
        files = [entry for entry in entries if entry.kind == "file"]
        if not files:
            raise ConfigError(f"No file is under {prefix!r} in {store.name}. See `launcher ls`.")
        self._stored += entries
        self._placed += moved(entries, prefix, self._place(item, prefix, files[0].path == prefix))

    def _add_url(self, item: DataInput) -> None:
        from agent.core.store.web import Link, Web

        url, sha256 = item.source.strip(), (item.sha256 or "").strip().lower()
        try:
            parts = urlsplit(url)
        except ValueError as error:
            raise ConfigError(f"An input's URL cannot be read: {error}.") from None
        shown = without_credentials(url)
        if sha256 and not re.fullmatch("[0-9a-f]{64}", sha256):
            raise ConfigError(f"The sha256 of {shown} is not 64 hexadecimal digits.")
        if (
            parts.scheme == "http"
            and not sha256
            and parts.hostname not in ("localhost", "127.0.0.1")
        ):
            raise ConfigError(
                f"{shown} could be changed on the way. Use https, or give its sha256."
            )
        variable = ""
        if has_credentials(item):
            variable = f"{pod_env.SIGNED_URL}{len(self.variables) + 1}"
            self.variables[variable] = url
            shown += f"#{len(self.variables)}"  # two URLs can differ only in what is hidden
        try:
            found = Web({shown: Link(url)}).probe(shown)
        except MissingObjectError as error:
            raise ConfigError(str(error)) from None
        name = posixpath.basename(unquote(parts.path))
        self.downloads.append(
            Download(
                url=shown,
                path=self._place(item, name, is_file=True),
                size=found.size,
                version=found.version,
                sha256=sha256,
                url_variable=variable,
            )
        )

    def _add_hub(self, item: DataInput, address: str) -> None:
        from launcher.files.hub_inputs import list_hub_files

        name, files = list_hub_files(self._project, address, self._secrets)
        place = self._place(item, name, is_file=files[0].path == "")
        for file in files:
            file.path = inner_path(f"{place}/{file.path}")
        self.downloads += files
