"""The rest of `reap` is in test_providers.py, whose suite this belongs to."""

from agent.core.records.model import Status
from agent.core.records.run import Result
from launcher.runs.reap import reap_pods
from tests.contract.test_providers import on_every_provider, site  # noqa: F401


@on_every_provider
def test_a_healthy_run_is_left_and_its_pod_goes_once_it_has_finished(site):  # noqa: F811
    run, fleet = site.start_a_run(), site.fleet
    assert reap_pods(fleet, 1800, force=True, dry_run=False) == ([], [])
    assert site.provider.get(run.pod_id).state == "running"

    # As an agent leaves it that has saved everything, and then cannot end its pod.
    result = Result(status=Status.SUCCEEDED, outputs_complete=True, finished_at=fleet.clock.now())
    fleet.records(run.run_id).write(result)
    (reaped,), problems = reap_pods(fleet, 1800, force=False, dry_run=False)

    assert (reaped.why, reaped.action, problems) == ("finished", "remove", [])
    assert site.provider.get(run.pod_id) is None
