"""The store keeps a sound copy of each pinned wheel."""

import hashlib

import pytest

from agent.core import layout
from agent.core.store.base import put_bytes
from launcher.base.reporter import Reporter
from launcher.image import wheels
from tests.support.memory_store import MemoryStore

FILES = {f"{name}-1-py3-none-any.whl": f"all of {name}".encode() for name in ("a", "b", "uv")}
A, B, UV = FILES


class Index:
    """Stands for pip, and notes what it is asked for."""

    def __init__(self):
        self.asked, self.is_up = [], True

    def download(self, wanted, folder):
        self.asked += [wheel.name for wheel in wanted]
        for wheel in wanted if self.is_up else ():
            (folder / wheel.name).write_bytes(FILES[wheel.name])
        return self.is_up


@pytest.fixture(autouse=True)
def index(monkeypatch):
    pins = [wheels.Wheel(n, hashlib.sha256(x).hexdigest(), ["3.12"]) for n, x in FILES.items()]
    monkeypatch.delenv("PIP_NO_INDEX", raising=False)
    monkeypatch.setattr(wheels, "pinned_wheels", lambda: pins)
    monkeypatch.setattr(wheels, "_download", (index := Index()).download)
    return index


@pytest.fixture
def store():
    return MemoryStore()


def stock(store, with_uv=False):
    """Returns the wheels that the store then has."""
    wheels.put_wheels(store, with_uv, Reporter())
    return {n: data for n, data in store.contents(layout.agent_wheel("")).items() if n in FILES}


@pytest.mark.parametrize("damaged", [b"", FILES[A][:-1], FILES[B]], ids=["empty", "cut", "other"])
def test_a_damaged_wheel_is_replaced_and_no_other(store, index, damaged):
    before = stock(store)
    put_bytes(store, layout.agent_wheel(A), damaged)
    assert stock(store) == before == {A: FILES[A], B: FILES[B]}
    assert index.asked == [A, B, A]


def test_it_is_replaced_once_the_index_answers_again(store, index):
    stock(store)
    put_bytes(store, layout.agent_wheel(A), b"torn")
    index.is_up = False
    assert stock(store)[A] == b"torn"
    index.is_up = True
    assert stock(store)[A] == FILES[A]


def test_one_that_is_damaged_while_another_is_stored_is_found_next_time(store):
    def damage_once(verb, key):
        store.after = lambda verb, key: None
        put_bytes(store, layout.agent_wheel(A), b"torn")

    stock(store)
    store.after = damage_once
    stock(store, with_uv=True)
    assert stock(store, with_uv=True) == FILES


@pytest.mark.parametrize("is_from_older_launcher", [False, True])
def test_sound_wheels_then_cost_only_the_listing(store, index, is_from_older_launcher):
    for name in FILES if is_from_older_launcher else ():
        put_bytes(store, layout.agent_wheel(name), FILES[name])
    stock(store), stock(store, with_uv=True)
    store.get = store.put = lambda *_: pytest.fail("a request besides the listing")
    assert stock(store) == stock(store, with_uv=True) == FILES
    assert index.asked == ([] if is_from_older_launcher else [A, B, UV])
