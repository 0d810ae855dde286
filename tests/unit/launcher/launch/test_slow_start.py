"""A host that loads the image bills no GPU, and gets longer than one that does."""

import pytest

from tests.support.memory_provider import MemoryPod


def load_for(world, seconds, then=MemoryPod.start):
    def load(pod):
        pod.is_loading, pod.message = True, "abc123: Downloading"
        world.clock.after(seconds, lambda: then(pod))

    world.cloud.on_create, world.cloud.loading_s = load, 3600


def minutes_until_deleted(world):
    began = world.clock.monotonic()
    run = world.spawn()
    assert (run.reason, world.cloud.billing()) == ("start_timeout", [])
    return round((world.clock.monotonic() - began) / 60 / len(world.cloud.made)), run.detail


@pytest.fixture(autouse=True)
def few_looks(monkeypatch):
    monkeypatch.setattr("launcher.launch.await_start.ASK_PROVIDER_EVERY_S", 9)
    monkeypatch.setattr("launcher.launch.await_start.MAX_POLL_S", 10)
    monkeypatch.setattr("launcher.launch.create.NOTICE_INTERRUPT_S", 10)


def test_a_long_load_is_waited_for_and_reap_is_told_so(world):
    load_for(world, 50 * 60)
    listing = world.cloud.pods
    world.cloud.pods = lambda: world.clock.sleep(20) or listing()  # which is loading time too
    run = world.spawn()
    assert (run.status, len(world.cloud.made)) == ("running", 1)
    assert world.fleet.launch(run.run_id).start_timeout_s == 80 * 60


def test_a_load_that_never_ends_is_given_up_with_the_hosts_last_word(world):
    load_for(world, 10**6)
    minutes, detail = minutes_until_deleted(world)
    assert (minutes, "abc123: Downloading" in detail) == (80, True)


def test_only_the_time_of_loading_is_added(world):
    load_for(world, 5 * 60, then=lambda pod: setattr(pod, "is_loading", False))
    assert minutes_until_deleted(world)[0] == 25


def test_a_pod_that_bills_from_the_start_gets_twenty_minutes(world):
    world.cloud.start_no_pods()
    assert minutes_until_deleted(world)[0] == 20


def test_the_user_is_told_of_a_deadline_that_the_provider_did_not_take(world):
    world.cloud.takes_deadlines = False
    assert world.fleet.launch(world.spawn().run_id).stop_at is None
    assert "confirmed no deadline" in world.reporter.text
