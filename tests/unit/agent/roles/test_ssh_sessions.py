"""An SSH session gets the folders of the run that it names."""

import pytest
from msgspec.structs import replace

from agent.core.records.pod_env import PodEnv
from agent.core.records.run import Member, RunRecords
from agent.pod.services import PodServices
from agent.roles.shared import SharedRole
from agent.runtime.stop import Stop


@pytest.mark.parametrize(
    ("asked", "run_id", "folder"),
    [
        ("", "run", "run"),
        ("member", "member", "first-attempt"),
        ("guest", "guest", "guest"),
        ("unknown", "run", "run"),
    ],
)
def test_a_session_on_a_shared_pod(agent, scheduler, asked, run_id, folder):
    spec = replace(agent.records.spec(), members=[Member("member", "first-attempt")])
    for other in ("member", "guest"):
        RunRecords(agent.store, other).write(replace(spec, run_id=other, members=[]))
    role = SharedRole(PodServices(PodEnv(agent.env), Stop(scheduler)), agent.store, spec)
    env = role.session_environment(agent.store, spec, asked)
    assert env["MAYFLY_RUN_ID"] == run_id
    assert env["MAYFLY_OUTPUT_DIR"] == str(agent.disk / folder / "output")
