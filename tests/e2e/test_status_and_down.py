"""`status` and `down` as commands. Their decisions are tested in tests/unit/launcher/runs."""

import psutil
import pytest

from tests.support import s3_proxy
from tests.support.processes import is_alive, until


@pytest.fixture
def unstarted(user, runpod):
    runpod.will_start = lambda request: False
    return user.spawn("true", "--detach")


def test_a_frozen_agents_pod_is_left_until_down_is_forced(user, runpod):
    user.spawn("echo up > $SCRATCH/up; sleep 600")
    user.wait_for("up")
    runpod.pod.agent().suspend()
    assert "still bills" in user.run("down", "A", "--timeout", "0.1s", code=1).stderr
    assert runpod.pod.is_billing

    (run,) = user.json("down", "A", "--force")
    assert (run["status"], run["reason"], runpod.billing()) == ("cancelled", "forced", [])
    assert "gone" in user.run("down", "A").stderr


def test_a_pod_that_runpod_has_stopped_is_lost_and_can_be_removed(user, runpod, unstarted):
    runpod.pod.end("EXITED", "stopAt")
    assert (user.status()["status"], user.status()["pod_state"]) == ("lost", "stopped")
    assert "Lost" in user.run("logs", "A", "-f").stderr
    user.run("down", "--all")
    assert (runpod.pod.status, user.status()["reason"]) == ("TERMINATED", "pod_gone")


def test_a_refused_key_is_never_read_as_gone(user, runpod, unstarted):
    runpod.faults.add("by account", 401)
    assert (user.status()["status"], user.status()["pod_state"]) == ("starting", "unknown")
    said = user.run("down", "A", "--force", code=1).stderr
    assert "may still be billing" in said
    assert "is gone" not in said


def test_a_forced_down_needs_no_store(user, runpod, proxy, unstarted):
    proxy.faults.add("", s3_proxy.error(404, "NoSuchBucket"))
    assert "--force" in user.run("down", unstarted["run_id"], code=1).stderr
    del user.env["RUNPOD_S3_SECRET"]
    assert unstarted["pod_id"] in user.run("down", "--all", "--force", code=1).stderr
    user.run("down", unstarted["pod_id"], "--force")
    assert runpod.billing() == []


def test_down_all_leaves_other_projects_and_fails_on_a_damaged_run(user, runpod, s3, volume):
    runpod.will_start = lambda request: False
    foreign = runpod.create({"name": "mayfly-ish", "image": "x", "gpu": {"id": "NVIDIA A40"}})
    user.write("launcher.toml", 'name = "theirs"')
    theirs = user.spawn("true", "--detach")
    user.write("launcher.toml", 'name = "ours"')
    assert "a run of theirs" in user.run("down", "A", code=2).stderr
    user.spawn("true", "--detach")
    s3.client.put_object(Bucket=volume, Key="runs/20200101-000000-x-0/launch.json", Body="{")

    said = user.run("down", "--all", code=1).stderr
    assert "Leaving 1 run" in said
    assert "may still have a pod" in said
    assert {pod.id for pod in runpod.billing()} == {foreign.id, theirs["pod_id"]}
    assert user.status()["status"] == "cancelled"


def test_a_killed_local_pod_is_lost_and_down_ends_what_it_left(user):
    user.spawn("echo $PPID $$ > $SCRATCH/pids; exec sleep 600")
    agent, job = map(int, user.wait_for("pids").split())
    for process in (psutil.Process(agent).parent(), psutil.Process(agent)):
        process.kill()
    until(lambda: user.status()["status"] == "lost")
    user.run("down", "A")
    assert not is_alive(job)
