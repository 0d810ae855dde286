"""Keys for the files whose own names a volume's S3 API would not serve."""

from __future__ import annotations

import posixpath

from agent.core import layout
from agent.core.transfer.hashing import hash_bytes

# RunPod answers 404 for a file with one of these in its name, if it was written on the mount.
UNSERVED_ON_A_VOLUME = "$&+,"
MAX_STEM_BYTES = 200  # with the hash and a suffix, a name stays within a file system's 255
MAX_SUFFIX_BYTES = 16


def without(avoided: str, key: str) -> str:
    """Returns a key that lacks these characters: a,b/c.txt gives a_b-HASH/c.txt."""
    if not any(character in key for character in avoided):
        return key
    return "/".join(_name_without(avoided, name) for name in key.split("/"))


def outputs_folder(avoided: str, model: str, run_id: str) -> str:
    return f"{layout.MODELS}/{_name_without(avoided, layout.component(model))}/{run_id}"


def _name_without(avoided: str, name: str) -> str:
    clean = name.translate(dict.fromkeys(map(ord, avoided), "_"))
    if clean == name:
        return name
    stem, suffix = posixpath.splitext(clean)
    if len(suffix.encode()) > MAX_SUFFIX_BYTES:
        stem, suffix = clean, ""
    stem = stem.encode()[:MAX_STEM_BYTES].decode(errors="ignore")
    return f"{stem}-{hash_bytes(name.encode())[:12]}{suffix}"
