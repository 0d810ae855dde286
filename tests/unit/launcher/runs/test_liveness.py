import pytest

from launcher.runs.liveness import Stage
from tests.support.runs import a_run, after

LIVE = {"status": "running", "pod_state": "running", "finished_at": None}
HELD = {"status": "failed", "pod_state": "running", "held_until": after(1001)}


@pytest.mark.parametrize(
    ("fields", "stage", "pod_bills"),
    [
        (LIVE | {"status": "starting", "pod_state": "starting"}, Stage.STARTING, True),
        (LIVE | {"heartbeat_at": after(880)}, Stage.WORKING, True),
        (LIVE | {"heartbeat_at": after(879)}, Stage.SILENT, True),
        (LIVE | {"heartbeat_at": after(879), "pod_state": "unknown"}, Stage.SILENT, False),
        (HELD, Stage.HELD, True),
        (HELD | {"held_until": after(1000)}, Stage.OVER, True),
        (HELD | {"pod_state": "stopped"}, Stage.OVER, True),
        ({"status": "succeeded", "heartbeat_at": after(0)}, Stage.OVER, False),
        ({"status": "lost", "pod_state": "stopped"}, Stage.LOST, True),
    ],
)
def test_each_stage_at_one_moment(fields, stage, pod_bills):
    life = a_run("A", **fields).liveness(after(1000))
    assert (life.stage, life.pod_bills) == (stage, pod_bills)
    assert life.silent_s == (121 if stage is Stage.SILENT else 0)


def test_the_public_properties_go_by_the_machines_time():
    silent = a_run("A", **LIVE, heartbeat_at=after(0))
    assert silent.silent_s == pytest.approx(silent.elapsed_s, abs=60)
    assert a_run("A", **HELD | {"held_until": after(10**10)}).is_held
    assert not a_run("A", **HELD).is_held
