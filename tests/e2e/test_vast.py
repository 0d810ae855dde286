"""What is particular to Vast.ai. tests/contract/test_providers.py has what all providers do."""

import pytest

from agent.core.records.entrypoint_error import cause_key
from tests.support import s3_proxy
from tests.support.processes import until
from tests.support.s3_server import SECRET_KEY
from tests.support.vast_stand_in import ACCOUNT_KEY

CREATE = "PUT /api/v0/asks"


@pytest.fixture
def idle(vast):
    vast.will_start = lambda request: False
    return vast


def test_each_run_takes_its_own_offer_at_the_pace_that_vast_allows(user, idle, monkeypatch):
    idle.least_gap_s["create"] = 0.5
    monkeypatch.setattr("launcher.providers.vast.api.LEAST_GAP_S", {"PUT /v0/asks/N/": 0.5})
    flags = "--gpu 4090 --min-reliability 0.9 --volume-size 80 --detach"
    spawned = user.run("spawn", "--models", "A", "B", *flags.split(), "--", "true")

    assert {pod.offer["id"] for pod in idle.pods.values()} == {101, 102}
    assert idle.too_soon == 0
    request = idle.creates()[0]
    assert (request["runtype"], request["disk"], request["cancel_unavail"]) == ("args", 80, True)
    assert ACCOUNT_KEY not in str(idle.creates())
    assert "Nothing would end it" in spawned.stderr


def test_a_create_is_never_sent_twice(user, idle):
    idle.faults.add(CREATE, "lose reply", times=1)
    assert user.spawn("true", "--detach")["pod_id"] == idle.pod.id
    idle.faults.add(CREATE, 502)
    assert "may exist" in user.spawn("true", "--detach", code=1)["detail"]
    assert len(idle.creates()) == 2


def test_an_instance_that_was_rented_without_success_is_destroyed(user, idle):
    idle.rents_without_success = True
    assert user.spawn("true", "--gpu", "A40", code=1)["reason"] == "no_capacity"
    assert idle.pod.ended_by == "delete by account"


def test_a_wrong_key_never_makes_an_instance_look_gone(user, idle):
    user.spawn("true", "--detach")
    user.env["VAST_API_KEY"] = "wrong-key"
    assert user.status()["pod_state"] == "unknown"
    assert "may still be billing" in user.run("down", "A", code=1).stderr

    del user.env["VAST_API_KEY"]
    (user.home / ".vast_api_key").write_text(f"\ufeff{ACCOUNT_KEY}\r\n")
    user.run("down", "A")
    assert idle.existing() == []


def test_a_registry_login_is_sent_and_never_shown(user, idle):
    user.env |= {"MAYFLY_REGISTRY_USERNAME": "me", "MAYFLY_REGISTRY_PASSWORD": "registry-token"}
    shown = user.run("spawn", "--dry-run", "--", "true").stdout
    assert [s for s in ("registry-token", SECRET_KEY) if s in shown] == []
    user.spawn("true", "--detach")
    assert idle.pod.request["image_login"] == "-u me -p registry-token 127.0.0.1:9"


def test_an_outbid_run_keeps_its_checkpoints_and_is_destroyed_before_it_resumes(user, vast):
    job = "cat {checkpoints}/step > {output}/found || { echo 7 > {checkpoints}/step; sleep 600; }"
    run = user.spawn(job, "--gpu", "A40", "--interruptible")
    first = vast.pod
    assert (first.request["price"], run["price_per_hour"]) == (0.228, 0.2405)
    until(lambda: "checkpoint_saved" in first.output())
    first.outbid()
    assert user.status()["reason"] == "outbid"

    user.run("resume", "A", "--dry-run", "--gpu", "3090")
    assert first.status == "EXITED"
    vast.vet = lambda request: first.status == "TERMINATED" or pytest.fail("it could start again")
    (resumed,) = user.json("resume", "A", "--gpu", "3090", "--wait")
    assert (resumed["status"], user.outputs()) == ("succeeded", {"found": b"7\n"})
    assert [pod.ended_by for pod in vast.pods.values()] == ["delete by account", "delete by pod"]


def test_results_that_the_store_refuses_stay_on_a_stopped_instance(user, vast, proxy):
    user.write("launcher.toml", "limits.upload_timeout = 1")
    job = "until [ -e $SCRATCH/go ]; do sleep 0.1; done; echo weights > {output}/model"
    user.spawn(job, "--interruptible")
    proxy.faults.add("PUT", s3_proxy.error(400, "QuotaExceeded"))
    (user.scratch / "go").touch()
    until(lambda: vast.pod.ended_by == "stop by pod")
    assert "only copy" in user.run("down", "A", code=1).stderr
    assert user.json("reap")[0]["action"] == "keep"

    proxy.faults.clear()
    vast.pod.start()
    until(lambda: not vast.existing())
    assert user.outputs() == {"model": b"weights\n"}


def test_the_entrypoint_destroys_an_instance_whose_agent_cannot_start(user, vast, s3, volume):
    vast.pod_env["MAYFLY_PYTHON"] = "false"
    vast.faults.add("DELETE .* by pod", 503, times=1)
    user.spawn("true", "--detach")
    until(lambda: vast.pod.ended_by == "delete by pod")
    run = user.status()
    assert (run["status"], run["reason"]) == ("failed", "bootstrap_failed")
    assert "code 1" in run["detail"]
    (cause,) = s3.contents(volume, cause_key(run["run_id"])).values()
    assert cause.strip() == b"agent"


def test_a_shared_pod_that_is_outbid_while_one_run_saves_is_not_destroyed(user, vast, proxy):
    refused = proxy.faults.add("PUT .*/models/", s3_proxy.error(400, "QuotaExceeded"))
    flags = "--group g --interruptible --grid n=1,2 --pods 1"
    user.run("spawn", *flags.split(), "--", "echo {n} > {output}/model")
    until(lambda: refused.hits and user.status("n=1")["phase"] == "saving")
    vast.pod.outbid()
    assert "only copy" in user.run("resume", "g", code=1).stderr
    assert "only copy" in user.run("down", "--force", "n=2", code=1).stderr
    assert vast.pod.status == "EXITED"
