"""Content hashes that can be computed in parallel, chunk by chunk, while the bytes travel."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence

from blake3 import blake3

from agent.core.errors import TransferError

# These three are part of the store format: a chunk is also a multipart part.
DIGEST_BYTES = 16
CHUNK_BYTES = 16 * 1024 * 1024
MAX_CHUNKS = 10_000
MAX_CHUNK_BYTES = 256 * 1024 * 1024  # RunPod takes parts under 500 MB


def chunk_spans(size: int) -> list[tuple[int, int]]:
    """The offset and length of each chunk of a file. An empty file has one."""
    step = CHUNK_BYTES
    while step * MAX_CHUNKS < size:
        step *= 2
    if step > MAX_CHUNK_BYTES:
        raise TransferError("A file can hold 2.6 TB at most. Split it.")
    return [(offset, min(step, size - offset)) for offset in range(0, size or 1, step)]


def hash_bytes(data: bytes | memoryview) -> str:
    return blake3(data).hexdigest(DIGEST_BYTES)


def hash_blocks(blocks: Iterable[bytes]) -> str:
    hasher = blake3()
    for block in blocks:
        hasher.update(block)
    return hasher.hexdigest(DIGEST_BYTES)


def combine(chunks: Sequence[str]) -> str:
    """A file's hash, from those of its chunks."""
    if len(chunks) == 1:
        return chunks[0]
    joined = bytes.fromhex("".join(chunks))
    return blake3(joined, derive_key_context="mayfly chunks").hexdigest(DIGEST_BYTES)


def new_md5() -> hashlib._Hash:
    return hashlib.md5(usedforsecurity=False)


def etag_of_parts(etags: Sequence[str]) -> str:
    """What S3 calls an object that it has made of parts with these MD5s."""
    whole = new_md5()
    whole.update(bytes.fromhex("".join(etag.strip('"') for etag in etags)))
    return f"{whole.hexdigest()}-{len(etags)}"
