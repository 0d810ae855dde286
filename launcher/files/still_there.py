"""Finds out, before a pod is rented, whether it could still pull what an earlier run had."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from agent.core import layout
from agent.core.errors import MayflyError
from agent.core.records.run import Download
from agent.core.store.base import Store
from agent.core.transfer.manifest import Entry
from launcher.files.pinned_files import has_bytes_of

AT_ONCE = 32


def lost_files(store: Store, entries: Sequence[Entry]) -> list[str]:
    """A phrase for each file that is gone or has changed. It takes one request an object."""
    parts = [(e.path, part) for e in entries for part in e.pieces or (e,) if part.key]
    keys = list({part.key for _, part in parts})
    with ThreadPoolExecutor(AT_ONCE) as pool:
        stored = dict(zip(keys, pool.map(store.stat, keys), strict=True))

        def is_as_listed(part: Entry) -> bool:
            if not (found := stored[part.key]):
                return False
            if part.is_packed:
                return found.size >= part.offset + part.size
            if not part.is_plain:  # it is named by its content
                return found.size == part.size
            return found.still_is(part.size, part.version)

        def has_its_bytes(part: Entry) -> bool:
            """An upload sets a file aside before it replaces it, or may have sent the same."""
            aside = store.stat(layout.content(part.hash))
            return bool(aside and aside.size == part.size) or has_bytes_of(store, part.key, part)

        doubtful = [(path, part) for path, part in parts if not is_as_listed(part)]
        kept = pool.map(
            lambda part: bool(part.hash) and not part.is_packed and has_its_bytes(part),
            [part for _, part in doubtful],
        )
        lost = {
            path: "has changed" if stored[part.key] else "is gone"
            for (path, part), is_kept in zip(doubtful, kept, strict=True)
            if not is_kept
        }
    return [f"{path} {what}" for path, what in lost.items()]


def lost_downloads(downloads: Sequence[Download], variables: Mapping[str, str]) -> list[str]:
    """The same for files on the web. Only the pod can check a hash, so here a size must do."""
    if not downloads:
        return []
    from agent.core.store.web import Link, Web

    def link(item: Download) -> Link:
        token = variables.get(item.token_variable, "").strip()
        return Link(variables.get(item.url_variable, item.url), token)

    web = Web({item.url: link(item) for item in downloads})

    def fault(item: Download) -> str:
        try:
            found = web.probe(item.url)
        except MayflyError as error:
            return f"{item.path} cannot be had ({str(error).rstrip('.')})"
        if item.sha256 or item.git_sha1:
            is_same = None in (item.size, found.size) or item.size == found.size
        else:
            is_same = (found.size, found.version) == (item.size, item.version)
        return "" if is_same else f"{item.url} has changed"

    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(filter(None, pool.map(fault, downloads)))
