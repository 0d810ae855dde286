import psutil
import pytest

from launcher.base.errors import ProviderError
from launcher.project.project import Project
from launcher.runs import down as ending
from launcher.runs.fleet import Fleet
from tests.support import s3_proxy
from tests.support.processes import is_alive, until

LINGER = "echo weights > {output}/model; echo up > $SCRATCH/up; sleep 600"


@pytest.fixture
def live(user, runpod):
    run = user.spawn(LINGER)
    user.wait_for("up")
    return run


def test_down_saves_the_outputs_first(user, runpod, live):
    (run,) = user.json("down", live["run_id"])
    assert (run["status"], run["pod_state"], runpod.billing()) == ("cancelled", "gone", [])
    assert user.outputs() == {"model": b"weights\n"}
    assert "gone" in user.run("down", "A").stderr


def test_a_silent_pod_is_left_until_down_is_forced(user, runpod, live):
    runpod.pod.agent().suspend()
    assert "still bills" in user.run("down", "A", "--timeout", "1s", code=1).stderr
    assert runpod.pod.is_billing

    (run,) = user.json("down", "A", "--force")
    assert (run["status"], run["reason"], runpod.billing()) == ("cancelled", "forced", [])


def test_a_pod_deleted_behind_our_back_is_lost(user, runpod, live):
    runpod.pod.end("TERMINATED", "the console")
    assert [(run["status"], run["reason"]) for run in user.json("status")] == [("lost", "pod_gone")]
    assert "Lost" in user.run("logs", "A", "-f").stderr
    user.run("down", "A")
    assert user.status()["status"] == "lost"


def test_a_stopped_pod_is_shown_and_can_be_removed(user, runpod, live):
    runpod.pod.end("EXITED", "stopAt")
    assert (user.status()["status"], user.status()["pod_state"]) == ("lost", "stopped")
    user.run("down", "--all")
    assert runpod.pod.status == "TERMINATED"


def test_an_api_error_is_never_read_as_gone(user, runpod, live):
    runpod.faults.add("by account", 401)
    assert (user.status()["status"], user.status()["pod_state"]) == ("running", "unknown")
    said = user.run("down", "A", "--force", code=1).stderr
    assert "may still be billing" in said
    assert "is gone" not in said


def test_an_accepted_deletion_is_not_yet_a_gone_pod(user, runpod, as_user, monkeypatch):
    runpod.will_start = lambda request: False
    run = user.spawn("true", "--detach")
    runpod.faults.add("DELETE", "ignore")
    as_user()
    monkeypatch.setattr(ending, "CONFIRM_TIMEOUT_S", 0.1)
    with pytest.raises(ProviderError, match="still shows the pod"):
        ending.bring_down(Fleet(Project()), run["run_id"], force=True, timeout_s=1)
    assert user.status()["status"] == "starting"


def test_a_forced_down_needs_no_store(user, runpod, proxy, live):
    proxy.faults.add("", s3_proxy.error(404, "NoSuchBucket"))
    assert "--force" in user.run("down", live["run_id"], code=1).stderr
    del user.env["RUNPOD_S3_SECRET"]
    assert live["pod_id"] in user.run("down", "--all", "--force", code=1).stderr
    user.run("down", live["pod_id"], "--force")
    assert runpod.billing() == []


def test_down_all_leaves_other_projects_and_other_peoples_pods(user, runpod):
    runpod.will_start = lambda request: False
    foreign = runpod.create({"name": "mayfly-ish", "image": "x", "gpu": {"id": "NVIDIA A40"}})
    user.write("launcher.toml", 'name = "theirs"')
    theirs = user.spawn("true", "--detach")
    user.write("launcher.toml", 'name = "ours"')
    assert "a run of theirs" in user.run("down", "A", code=2).stderr
    user.spawn("true", "--detach")

    assert "Leaving 1 run" in user.run("down", "--all").stderr
    assert {pod.id for pod in runpod.billing()} == {foreign.id, theirs["pod_id"]}
    assert user.status()["status"] == "cancelled"


def test_a_run_is_found_by_model_or_part_of_its_id_and_a_damaged_one_hides_no_other(user):
    first, second = (user.spawn("true", "--wait")["run_id"] for _ in range(2))
    assert user.status("A")["run_id"] == second
    assert user.status(first[-6:])["run_id"] == first
    assert "several runs" in user.run("status", first[:4], code=2).stderr
    assert "No run '../x'" in user.run("logs", "../x", code=2).stderr

    user.write(f".mayfly/store/runs/{first}/launch.json", '{"format": 2}')
    user.env["XDG_CACHE_HOME"] = str(user.scratch)  # a machine that has not seen the run end
    listed = user.run("status")
    assert second in listed.stdout
    assert "format 2" in listed.stderr
    assert "may still have a pod" in user.run("down", "--all", code=1).stderr


def test_a_killed_local_pod_is_lost_and_down_ends_what_it_left(user):
    user.spawn("echo $PPID $$ > $SCRATCH/pids; exec sleep 600")
    agent, job = map(int, user.wait_for("pids").split())
    for process in (psutil.Process(agent).parent(), psutil.Process(agent)):
        process.kill()
    until(lambda: user.status()["status"] == "lost")
    user.run("down", "A")
    assert not is_alive(job)
