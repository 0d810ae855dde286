"""What the `Store` protocol promises, of a directory, of S3 and of the tests' store in memory."""

import io
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent.core.errors import (
    CorruptObjectError,
    FileChangedError,
    MissingObjectError,
    UploadGoneError,
)
from agent.core.store.base import BLOCK_BYTES, put_bytes
from tests.support.stores import SMALLEST_PART_BYTES, STORE_KINDS, new_store, skip_on_moto
from tests.support.trees import noise


@pytest.fixture(params=STORE_KINDS)
def store(request):
    return new_store(request.param, request)


def files_in(listing):
    return {item.key: item.size for item in listing if not item.key.endswith("/")}


def put_part(store, upload_id, number, offset, data):
    return store.put_part("a/big", upload_id, number, offset, io.BytesIO(data), len(data))


@pytest.mark.parametrize(
    ("key", "data"), [("empty", b""), ("a/b/c", b"deep"), ("a #1+%20&é漢.txt", b"odd")]
)
def test_what_was_put_is_there_with_its_size_version_and_time(store, key, data):
    version = put_bytes(store, key, data)

    found = store.stat(key)
    assert store.get(key) == data
    assert (found.key, found.size, found.version) == (key, len(data), version)
    assert found.mtime == pytest.approx(time.time(), abs=60)
    assert [item[:3] for item in store.walk("") if item.key == key] == [found[:3]]


def test_a_put_replaces_the_object_and_changes_its_version(store):
    first, second = put_bytes(store, "a", b"one"), put_bytes(store, "a", b"second")
    assert store.get("a") == b"second"
    assert first != second == store.stat("a").version


def test_a_put_whose_body_fails_raises_that_error_and_leaves_the_old_object(store):
    class Changing(io.BytesIO):
        def read(self, size=-1):
            if self.tell():
                raise FileChangedError("It changed.")
            return super().read(1)

    put_bytes(store, "a", b"old")
    with pytest.raises(FileChangedError):
        store.put("a", Changing(b"new"), 3)
    assert (store.get("a"), store.unfinished()) == (b"old", [])


@pytest.mark.parametrize("key", ["other", "folder", "folder/fi", "folder/file/below"])
def test_a_key_that_holds_no_object_is_absent_to_every_reader(store, key):
    put_bytes(store, "folder/file", b"x")
    assert (store.get(key), store.stat(key)) == (None, None)
    with pytest.raises(MissingObjectError):
        list(store.read(key, 0, 1))
    with pytest.raises(MissingObjectError):
        store.copy(key, "target")


def test_read_gives_exactly_the_bytes_that_are_asked_for(store):
    data = noise(BLOCK_BYTES + 100)
    put_bytes(store, "a", data)
    for start, length in [(0, len(data)), (7, BLOCK_BYTES + 1), (len(data) - 1, 1), (5, 0)]:
        assert b"".join(store.read("a", start, length)) == data[start : start + length]


@pytest.mark.parametrize("start", [0, 3, 9])
def test_a_read_past_the_end_is_an_error(store, start):
    put_bytes(store, "a", b"abc")
    with pytest.raises(CorruptObjectError):
        list(store.read("a", start, 4))


def test_a_copy_replaces_its_target_and_outlives_its_source(store):
    put_bytes(store, "source", b"new")
    put_bytes(store, "a/target", b"older")
    store.copy("source", "a/target")
    assert store.get("source") == b"new"
    store.delete("source")
    assert store.get("a/target") == b"new"


def test_delete_is_repeatable_and_takes_only_its_own_object(store):
    for key in ("a/1", "a/10"):
        put_bytes(store, key, b"x")
    for key in ("a/1", "a/1", "never/there", "a/"):
        store.delete(key)
    assert files_in(store.walk("")) == {"a/10": 1}


def test_an_empty_folder_can_be_made_twice_listed_and_deleted(store):
    for _ in range(2):
        store.make_folder("a/empty")
    assert [item.key for item in store.walk("a")] == ["a/empty/"]
    assert [item.key for item in store.children("a")] == ["a/empty/"]
    assert list(store.walk("a/empty")) == []
    store.delete("a/empty/")
    assert list(store.walk("a")) == []


def test_walk_lists_all_below_a_folder_and_children_one_level(store):
    sizes = {"a/1": 1, "a/b/2": 2, "a/b/c/3": 3, "ab/4": 4, "top": 5}
    for key, size in sizes.items():
        put_bytes(store, key, bytes(size))

    assert files_in(store.walk("")) == sizes
    assert files_in(store.walk("a")) == {"a/1": 1, "a/b/2": 2, "a/b/c/3": 3}
    assert sorted(item[:2] for item in store.children("a")) == [("a/1", 1), ("a/b/", 0)]
    # A directory also shows the folder in which it stages uploads.
    assert {item.key for item in store.children("")} - {".mayfly/"} == {"a/", "ab/", "top"}
    for no_folder in ("absent", "top"):
        assert [*store.walk(no_folder), *store.children(no_folder)] == []


def test_parts_may_come_in_any_order_and_again_and_show_only_when_finished(store):
    first, last = noise(SMALLEST_PART_BYTES), b"last"
    upload_id = store.begin_parts("a/big")
    put_part(store, upload_id, 2, len(first), b"lost")
    receipts = [put_part(store, upload_id, 2, len(first), last)]
    receipts.insert(0, put_part(store, upload_id, 1, 0, first))
    assert (store.stat("a/big"), files_in(store.walk(""))) == (None, {})

    version = store.finish_parts("a/big", upload_id, receipts)

    assert store.get("a/big") == first + last
    assert (store.stat("a/big").version, store.unfinished()) == (version, [])


def test_an_upload_is_unfinished_until_it_is_aborted(store):
    put_part(store, store.begin_parts("a/big"), 1, 0, b"part")
    (upload,) = store.unfinished()

    for _ in range(2):
        store.abort_parts(upload.key, upload.upload_id)

    assert (store.unfinished(), store.get("a/big")) == ([], None)


def test_an_aborted_upload_can_be_neither_continued_nor_finished(store, request):
    skip_on_moto(request, "moto does not answer as S3 does for an upload that it has forgotten")
    upload_id = store.begin_parts("a/big")
    receipt = put_part(store, upload_id, 1, 0, b"part")
    store.abort_parts("a/big", upload_id)
    with pytest.raises(UploadGoneError):
        put_part(store, upload_id, 2, 4, b"more")
    with pytest.raises(UploadGoneError):
        store.finish_parts("a/big", upload_id, [receipt])
    assert store.get("a/big") is None


def test_threads_share_a_store_and_see_each_object_whole(store):
    states = [bytes([number]) * 50_000 for number in range(16)]

    def write_and_read(number):
        put_bytes(store, "shared", states[number])
        put_bytes(store, f"own/{number}", b"x")
        assert f"own/{number}" in files_in(store.walk("own"))
        return store.get("shared")

    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(write_and_read, range(len(states)))) <= set(states)
    assert len(files_in(store.walk("own"))) == len(states)
