"""The transfer engine, on every kind of store."""

import os
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.core.errors import TransferError
from agent.core.store.base import put_bytes
from agent.core.transfer import hashing
from agent.core.transfer.hash_cache import HashCache
from agent.core.transfer.manifest import Entry
from agent.core.transfer.push import Push
from agent.core.transfer.scan import scan
from agent.core.transfer.sender import abort_abandoned
from tests.support.clock import FakeClock
from tests.support.stores import SMALLEST_PART_BYTES, STORE_KINDS, new_store, skip_on_moto
from tests.support.trees import facts_of, make_tree, noise, pull, push

LARGE = SMALLEST_PART_BYTES + 1000


@pytest.fixture(params=STORE_KINDS)
def store(request):
    return new_store(request.param, request)


# MinIO refuses "." and ".." even with blanks around them.
names = st.text("aZ #+%?&=~'\"\\\né漢😀.", min_size=1, max_size=6).filter(
    lambda n: n.strip() not in (".", "..")
)
files = st.tuples(st.binary(max_size=20), st.sampled_from([0o400, 0o600, 0o644, 0o755]))
links = st.sampled_from(["a", "../out", "/no/such/file", "é #"])
trees = st.recursive(files | links, lambda inner: st.dictionaries(names, inner, max_size=4))


def grow(path, node):
    if isinstance(node, str):
        return path.symlink_to(node)
    if isinstance(node, dict):
        path.mkdir(0o750)
        for name, child in node.items():
            grow(path / name, child)
    else:
        path.write_bytes(node[0])
        path.chmod(node[1])
    return os.utime(path, ns=(0, 1_234_567_890_123_456_789 + len(node)))


@settings(max_examples=25)
@given(tree=st.dictionaries(names, trees, min_size=1, max_size=5), packed=st.booleans())
def test_any_tree_makes_the_round_trip(store, tmp_path_factory, tree, packed):
    directory = tmp_path_factory.mktemp("trip")
    grow(directory / "source", tree)
    for item in reversed(list(store.walk("tree"))):
        store.delete(item.key)

    entries, sent = push(store, directory / "source", packed=packed)
    received = pull(store, entries, directory)

    assert (sent.failed, received.failed) == ({}, {})
    assert facts_of(directory / "tree") == facts_of(directory / "source")


def test_a_multipart_file_is_plain_and_is_skipped_by_content(store, tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "CHUNK_BYTES", SMALLEST_PART_BYTES)
    source = make_tree(tmp_path / "source", {"big": noise(LARGE)})
    entries, _ = push(store, source)
    assert len(entries[0].chunks) == 2
    assert store.get("tree/big") == noise(LARGE)
    assert store.unfinished() == []

    os.utime(source / "big", (1, 1))
    again, progress = push(store, source, entries)
    assert (progress.moved_bytes, again[0].mtime_ns) == (0, 10**9)
    _, progress = push(store, source, folder="tree")  # as if another tool had put it there
    assert (progress.moved_bytes, progress.skipped_bytes) == (0, LARGE)


@pytest.mark.parametrize("packed", [False, True])
def test_the_cache_spares_reading_and_still_notices_a_hidden_edit(
    store, tmp_path, monkeypatch, packed
):
    source = make_tree(tmp_path / "source", {"a": b"same", "b": b"old!"})
    time.sleep(0.05)  # the cache distrusts a file that has only just changed

    def upload(known):
        return push(store, source, known, packed, cache=HashCache(tmp_path / "cache"))

    entries, _ = upload([])
    with monkeypatch.context() as unreadable:
        unreadable.setattr("agent.core.transfer.push.hash_file", None)
        unreadable.setattr("agent.core.transfer.push.read_whole", None)
        assert len(upload(entries)[1].skipped) == 2

    before = (source / "b").stat()
    (source / "b").write_bytes(b"new!")
    os.utime(source / "b", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [entry.path for entry in upload(entries)[1].moved] == ["tree/b"]


@pytest.mark.parametrize("packed", [False, True])
def test_what_vanished_or_changed_in_the_store_is_sent_again(store, tmp_path, packed):
    source = make_tree(tmp_path / "source", {"a": b"mine"})
    (entry,), _ = push(store, source, packed=packed)
    for damage in (store.delete, lambda key: put_bytes(store, key, b"evil")):
        time.sleep(0.02)  # in a directory, an object's version is its mtime
        damage(entry.key)
        (entry,), _ = push(store, source, [entry], packed)
        assert store.get(entry.key) == b"mine"


def test_a_file_that_changes_under_the_upload_fails_alone(store, tmp_path):
    source = make_tree(tmp_path / "source", {"grows": b"1", "stays": b"2", "goes": b"3"})
    sources = list(scan(str(source)))
    (source / "grows").write_bytes(b"11")
    (source / "goes").unlink()
    upload = Push(store)
    assert [entry.path for entry in upload.run(sources)] == ["stays"]
    assert upload.progress.failed.keys() == {"grows", "goes"}


def test_only_old_unfinished_uploads_are_aborted(store, request):
    skip_on_moto(request, "moto gives every upload the same starting time")
    store.begin_parts("tree/big")
    clock = FakeClock()
    clock.sleep(23 * 3600)
    assert abort_abandoned(store, clock=clock) == 0
    clock.sleep(2 * 3600)
    assert abort_abandoned(store, clock=clock) == 1
    assert store.unfinished() == []


@pytest.mark.parametrize("path", ["../escaped", "/escaped", "a/../../escaped", "link/escaped"])
def test_a_manifest_cannot_write_outside_the_target(store, tmp_path, path):
    put_bytes(store, "object", b"x")
    (tmp_path / "target").mkdir()
    (tmp_path / "target/link").symlink_to(tmp_path)
    with pytest.raises(TransferError, match="Refusing"):
        pull(store, [Entry(path, size=1, key="object")], tmp_path / "target")
    assert not (tmp_path / "escaped").exists()
