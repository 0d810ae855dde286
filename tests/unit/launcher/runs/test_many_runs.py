"""What keeps commands quick on a large store, told by the requests that they make."""

from collections import Counter
from datetime import timedelta

import pytest

from agent.core.clock import SYSTEM_CLOCK
from agent.core.store.base import put_bytes
from launcher.runs import catalogue
from launcher.views import tables
from launcher.views.status import print_runs
from tests.support.runs import a_run


@pytest.fixture
def asked(world, monkeypatch):
    """Counts the store's reads by their key, from the last `clear` on."""
    counts = Counter()

    def counting(method):
        return lambda key: counts.update([key]) or method(key)

    for name in ("get", "children"):
        monkeypatch.setattr(world.store, name, counting(getattr(world.store, name)))
    return counts


def ended_runs(world):
    runs = world.spawn_all("A", "B", "C")
    for run in runs:
        world.agent(run).finish()
    world.clock.sleep(7200)
    return runs


def test_a_second_survey_reads_no_record_and_asks_the_provider_once(world, asked):
    ended_runs(world)
    first = world.fleet.survey().runs
    world.configure("")
    asked.clear(), world.cloud.calls.clear()
    assert world.fleet.survey().runs == first
    assert [key for key in asked if key.endswith(".json")] == []
    assert world.cloud.calls == [("pods", None)]


def test_naming_runs_lists_once_and_fills_the_cache(world, asked, monkeypatch):
    monkeypatch.setattr("launcher.runs.status_reader.WORTH_SETTLING", 3)
    *_, unnamed = ended_runs(world)
    for _ in range(2):
        world.configure("")
        asked.clear()
        assert [run.model for run in world.fleet.select(["A", "B"])] == ["A", "B"]
        assert asked["runs"] == 1
    assert [key for key in asked if unnamed.run_id in key] == []
    assert world.spawn("D").run_id in world.fleet.run_ids()


@pytest.mark.parametrize(("age_days", "is_found"), [(0, True), (7, True), (-1, True), (15, False)])
def test_only_recent_entries_stand_in_for_a_folder_that_is_not_listed(
    world, monkeypatch, age_days, is_found
):
    run_id, children = "20200101-000000-a-abcdef", world.store.children
    week = catalogue.week_folder(SYSTEM_CLOCK.now() - timedelta(days=age_days))
    for key in (f"{week}/{run_id}", f"runs/{run_id}/launch.json"):
        put_bytes(world.store, key, b"")
    monkeypatch.setattr(world.store, "children", lambda f: () if f == "runs" else children(f))
    assert world.fleet.run_ids() == [run_id] * is_found
    assert catalogue.keys_about(world.store, [run_id]) == {f"{week}/{run_id}"}


def test_a_long_table_looks_like_a_short_one(world, capsys, monkeypatch):
    runs = [a_run("猫[red]"), a_run("longer-name", status="failed", cost=1)]
    print_runs(runs, world.reporter)
    short = capsys.readouterr().out
    monkeypatch.setattr(tables, "MAX_WRAPPED_ROWS", 1)
    print_runs(runs, world.reporter)
    assert capsys.readouterr().out == short
