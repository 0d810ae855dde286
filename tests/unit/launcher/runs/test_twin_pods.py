"""One create has made two pods, and the run went to the one that its record does not name."""

from datetime import timedelta

import pytest

from launcher.base.errors import ConfigError
from launcher.files.run_folders import require_ended_writers
from launcher.runs.extend import extend_run
from tests.support.simulated_agent import FAILED


@pytest.fixture
def twin(world):
    world.cloud.start_no_pods()
    on_record = world.pod(world.spawn(detach=True, max_runtime="1h", keep_on_failure="1h"))
    twin = world.cloud.add_pod(on_record.request)
    twin.start()
    world.cloud.terminate(on_record.id)
    return twin


def test_the_run_names_that_pod_after_its_end_too(world, twin):
    run_id = twin.agent.records.run_id
    assert world.fleet.status(run_id).pod_id == twin.id
    twin.agent.finish()
    assert world.fleet.status(run_id).pod_id == twin.id


def test_extend_moves_that_pods_deadline(world, twin):
    stop_at = twin.stop_at
    extend_run(world.fleet, twin.agent.records.run_id, 3600, None, None)
    assert twin.stop_at == stop_at + timedelta(hours=1)


def test_its_hold_is_seen_and_can_be_extended(world, twin):
    run_id, stop_at = twin.agent.records.run_id, twin.stop_at
    twin.agent.finish(FAILED)
    assert world.fleet.status(run_id).pod_state == "running"
    extend_run(world.fleet, run_id, 3600, None, None)
    assert twin.stop_at == stop_at + timedelta(hours=1)


def test_its_files_are_no_input_while_it_trains(world, twin, monkeypatch):
    monkeypatch.setattr("launcher.providers.pod_finder.PodFinder", lambda _: world.fleet.pods)
    with pytest.raises(ConfigError, match="has not ended"):
        require_ended_writers(world.fleet.project, f"checkpoints/{twin.agent.records.run_id}", [])
