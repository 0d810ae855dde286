import pytest

from agent.core.errors import MayflyError
from launcher.runs.rm import plan_removal


def test_a_runs_records_stay_until_it_is_over_and_its_pod_is_gone(world):
    world.cloud.pods_can_end_themselves = False
    run = world.spawn()
    folder = f"runs/{run.run_id}"
    for next_step in (world.agent(run).finish, world.pod(run).stop, world.pod(run).delete):
        with pytest.raises(MayflyError, match="still uses this"):
            plan_removal(world.fleet, [folder], unused=False)
        next_step()
    plan_removal(world.fleet, [folder], unused=False).carry_out()
    assert world.store.contents(folder) == {}
