"""Whatever the order of their steps, uploads at once lose nothing of each other's."""

import gzip
import json
import random
import shutil

import pytest

from agent.core import layout
from agent.core.errors import MayflyError, RecordError
from agent.core.store.base import put_bytes
from agent.core.transfer.progress import Progress
from agent.core.transfer.pull import Pull
from agent.core.transfer.scan import scan
from launcher.base.reporter import Reporter
from launcher.files.folder_index import FolderIndex, UploadOptions, upload_by_folder
from launcher.files.holds import holding
from launcher.files.index_copies import COPIES
from launcher.files.stored_tree import stored_tree
from launcher.runs.fleet import Fleet
from launcher.runs.rm import plan_removal
from tests.support.interleaving import STORE_CALLS, Died, Interleaving
from tests.support.memory_store import MemoryStore
from tests.support.trees import make_tree
from tests.support.user import files_of

SEEDS = range(40)


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr("agent.core.transfer.sender.CONFIRM_PAUSE_S", 0)


def upload(store, folder, to, plain=False, pin=False):
    sources, progress = list(scan(str(folder), f"{to}/")), Progress()
    for source in sources if plain else ():
        source.entry.key = source.entry.path
    entries = upload_by_folder(store, sources, progress, UploadOptions(pin=pin), folder)
    progress.raise_if_failed()
    return entries


def pulled(store, entries, tmp_path):
    shutil.rmtree(target := tmp_path / "pulled", ignore_errors=True)
    target.mkdir()
    Pull(store, target, progress := Progress()).run(entries)
    assert progress.failed == {}
    return files_of(target)


def stored(store, tmp_path):
    return pulled(store, stored_tree(store, "sets", Reporter()), tmp_path)


def seen_by_the_release(store):
    index = json.loads(gzip.decompress(store.get(layout.index("sets"))))
    return {entry["path"] for entry in index["entries"]}


def rewrite_as_the_release(store, change=lambda entries: entries):
    index = json.loads(gzip.decompress(store.get(key := layout.index("sets"))))
    known = {"format": 1, "entries": change(index["entries"]), "pinned": index["pinned"]}
    put_bytes(store, key, gzip.compress(json.dumps(known).encode()))


@pytest.fixture
def trees(tmp_path):
    return {name: make_tree(tmp_path / name, {"f": name.encode()}) for name in "abcde"}


@pytest.mark.parametrize("may_die", [False, True])
def test_each_upload_that_ends_is_there_and_what_was_removed_stays_away(
    world, tmp_path, trees, may_die
):
    deaths = 0
    for seed in SEEDS:
        store = MemoryStore(world.clock)
        upload(store, trees["d"], "sets/d")
        upload(store, trees["e"], "sets/e")
        if seed % 3 == 0:
            rewrite_as_the_release(store)
            for key in store.contents(COPIES):
                store.delete(COPIES + key)
        steps = Interleaving(seed, world.clock).switch_at(store, STORE_CALLS)
        steps.death_chance = 0.02 * may_die

        *ends, removal = steps.run(
            *(lambda n=name, s=store: upload(s, trees[n], f"sets/{n}") for name in "abc"),
            lambda s=store: FolderIndex(s, "sets").remove(lambda entry: entry.path == "sets/e/f"),
        )

        assert not [end for end in (*ends, removal) if isinstance(end, Exception)], seed
        deaths += sum(isinstance(end, Died) for end in ends)
        done = {"d", *(n for n, end in zip("abc", ends, strict=True) if isinstance(end, list))}
        files = stored(store, tmp_path)
        assert files.items() >= {f"sets/{n}/f": n.encode() for n in done}.items(), seed
        assert isinstance(removal, Died) or "sets/e/f" not in files, seed
        assert may_die or seen_by_the_release(store) == set(files), seed
        upload(store, trees["e"], "sets/last")
        assert len(store.contents(COPIES)) == 1, seed
    assert bool(deaths) == may_die


def test_each_spawn_keeps_its_own_bytes_of_one_plain_file(world, tmp_path, trees):
    kept = 0
    for seed in SEEDS:
        store = MemoryStore(world.clock)
        names = "abc"[: 2 + seed % 2]
        first = random.Random(seed).choice("ad")
        pins = {"first": (first, upload(store, trees[first], "sets", plain=True, pin=True))}

        ends = (
            Interleaving(seed, world.clock)
            .switch_at(store, (*STORE_CALLS, "read"))
            .run(*(lambda n=n, s=store: upload(s, trees[n], "sets", True, True) for n in names))
        )
        upload(store, trees["e"], "sets", plain=True)

        pins |= {name: (name, end) for name, end in zip(names, ends, strict=True)}
        for name, entries in pins.values():
            if not isinstance(entries, MayflyError):  # it lost the key three times, and said so
                assert pulled(store, entries, tmp_path) == {"sets/f": name.encode()}, seed
                kept += 1
    assert kept > 3.3 * len(SEEDS)


def test_rm_takes_no_pack_that_an_upload_beside_it_sends_again(world, tmp_path, trees):
    for seed in SEEDS:
        store = MemoryStore(world.clock)
        fleet = Fleet(world.fleet.project, world.clock, store, world.providers)
        upload(store, trees["a"], "sets/old")

        def send(store=store, seed=seed):
            world.clock.sleep(seed % 10)
            with holding(store, world.clock, world.reporter, ["sets/new"]):
                upload(store, trees["a"], "sets/new")

        def remove(fleet=fleet):
            plan_removal(fleet, ["sets/old"], unused=False).carry_out()

        # The upload begins at any step of the removal, and may overtake it.
        steps = Interleaving(seed, world.clock).switch_at(store, STORE_CALLS)
        steps.stall_chance, steps.stall_s = 0.15, 1
        ends = steps.run(send, remove)
        assert (ends, stored(store, tmp_path)) == ([None, None], {"sets/new/f": b"a"}), seed


def test_what_the_release_adds_and_removes_in_between_counts(world, tmp_path, trees):
    store = world.store
    (pack,) = {entry.key for entry in upload(store, trees["a"], "sets/a")}
    upload(store, trees["b"], "sets/b")
    rewrite_as_the_release(store, lambda old: [old[1], old[1] | {"path": "sets/theirs"}])
    store.delete(pack)
    expected = {"sets/b/f": b"b", "sets/theirs": b"b"}
    assert stored(store, tmp_path) == expected
    upload(store, trees["c"], "sets/c")
    assert stored(store, tmp_path) == expected | {"sets/c/f": b"c"}


def test_a_damaged_copy_is_an_error_and_not_an_empty_index(world, trees):
    upload(world.store, trees["a"], "sets/a")
    put_bytes(world.store, f"{COPIES}/of-sets/0.json.gz", b"torn")
    with pytest.raises(RecordError, match="damaged"):
        upload(world.store, trees["b"], "sets/b")
