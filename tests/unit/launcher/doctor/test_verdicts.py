"""What `doctor --live` makes of a pod's ending."""

import pytest

from agent.core.records.model import PodState
from launcher.doctor.verdicts import is_settled, judge_ending
from launcher.providers.registry import CLOUDS
from tests.support import toy_cloud

DELETE, STOP = "delete_with_pod_key", "stop_with_pod_key"


def test_an_ending_by_the_retiring_api_is_a_warning():
    rungs = [DELETE, "graphql_terminate_with_pod_key"]
    finding = judge_ending(CLOUDS["runpod"], PodState.GONE, rungs, sends_key=False)
    assert finding.status == "warning"
    assert "by graphql_terminate_with_pod_key, after delete_with_pod_key had" in finding.detail


@pytest.mark.parametrize(
    ("state", "said"),
    [(PodState.STOPPED, "ONLY STOPPED"), (PodState.RUNNING, "DID NOT END ITSELF")],
)
def test_a_pod_that_is_not_gone_fails(state, said):
    finding = judge_ending(CLOUDS["runpod"], state, [DELETE, STOP], sends_key=False)
    assert (finding.status, said in finding.detail) == ("failed", True)
    assert "send_account_key = true" in finding.fix


@pytest.mark.parametrize(
    ("state", "rungs", "settled"),
    [
        (PodState.GONE, [], True),
        (PodState.STOPPED, [DELETE, STOP], True),
        (PodState.STOPPED, [DELETE], False),
        (PodState.RUNNING, [DELETE, STOP, "stop_with_account_key", DELETE], False),
        (PodState.RUNNING, [DELETE, STOP, DELETE, STOP], True),
    ],
)
def test_the_wait_ends_when_the_pod_is_down_or_has_tried_everything(state, rungs, settled):
    assert is_settled(CLOUDS["runpod"], state, rungs) == settled


def test_the_last_resort_is_known_from_the_description_and_not_by_its_name():
    rungs = ["scrap_with_pod_key", "shelve_with_pod_key"]
    assert is_settled(toy_cloud.CLOUD, PodState.RUNNING, rungs * 2)
