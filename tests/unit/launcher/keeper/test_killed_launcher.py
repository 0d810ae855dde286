"""A pipeline's later stages are queued before its first has a record."""

import pytest

from launcher.launch.create import Creation


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def pipeline(world):
    world.configure("models = { A = {}, B.after = 'A', C.after = 'B' }")


def test_stages_are_cancelled_if_the_launcher_died_before_it_recorded_the_first(world):
    def die(verb, key):
        if "-a-" in key:
            raise Killed

    world.store.before = die
    with pytest.raises(Killed):
        world.spawn_all("A", "B", "C")
    world.store.before = lambda verb, key: None
    assert [run.is_queued for run in world.keep().values()] == [True, True]

    world.clock.sleep(16 * 60)
    runs = world.keep()

    assert [(run.status, run.reason) for run in runs.values()] == [
        ("cancelled", "stage_failed")
    ] * 2
    assert "Spawn it again" in runs["B"].detail
    assert not world.cloud.made
    assert [run.name for run in world.spawn_all("A", "B", "C", again=False)] == ["A", "B", "C"]


def test_stages_wait_for_a_launcher_that_is_slow_but_still_records_runs(world, monkeypatch):
    world.configure("models = { A = {}, B = {}, C.after = ['A', 'B'] }")
    create = Creation.create

    def wait_for_its_turn(creation, may_put_back):
        if creation.run.name != "C":
            world.clock.sleep(10 * 60)
            assert world.keep()["C"].is_queued
        create(creation, may_put_back)
        if creation.run.name == "A":
            world.cloud.made[-1].agent.finish()

    monkeypatch.setattr(Creation, "create", wait_for_its_turn)
    _, b, _ = world.spawn_all("A", "B", "C")
    world.agent(b).finish()
    assert world.keep()["C"].status == "running"
