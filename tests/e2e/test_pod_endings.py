"""No pod outlives its work and no result is lost, whatever happens in the pod."""

import json
import shutil
import signal
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import s3_proxy
from tests.support.processes import BIN, is_alive, until
from tests.support.runpod_stand_in import ACCOUNT_KEY

TRAIN = "echo once >> $SCRATCH/trained; echo weights > {output}/model"
TRAIN_AND_LINGER = f"{TRAIN}; echo working; echo $$ > $SCRATCH/pid; sleep 600"
SAVED = {"model": b"weights\n"}


def run_to_the_end(user, runpod, command, *flags):
    user.spawn(command, "--detach", *flags)
    until(lambda: not runpod.billing(), what="the pod to end")
    return runpod.pod


@pytest.mark.parametrize("python", [None, "/no/such/python"], ids=["agent", "entrypoint"])
def test_runpodctl_is_tried_after_the_apis_and_before_stopping(user, runpod, python):
    """tests/contract/test_ending_a_pod.py has the other cases, without a launcher or a store."""
    if python and not shutil.which("curl"):
        pytest.skip("needs curl")
    runpod.pod_key_may = {"stop"}
    runpod.pod_env |= {"PATH": f"{BIN}:{user.scratch}:/usr/bin:/bin", "MAYFLY_PYTHON": python or ""}
    called, runpodctl = user.scratch / "called", user.scratch / "runpodctl"
    runpodctl.write_text(f'#!/bin/sh\necho "$* $RUNPOD_GRAPHQL_URL" > {called}; exit 1\n')
    runpodctl.chmod(0o755)
    order = []
    for request in ("DELETE", "graphql", "action"):
        runpod.faults.watch(
            f"{request}.* by pod", lambda r=request: order.append((r, called.exists()))
        )

    pod = run_to_the_end(user, runpod, "true")

    assert order == [("DELETE", False), ("graphql", False), ("action", True)]
    assert called.read_text() == f"remove pod {pod.id} {runpod.url}/graphql\n"
    assert (pod.ended_by, pod.status, pod.starts) == ("stop by pod", "EXITED", 1)
    assert pod.key not in pod.output()


@pytest.mark.parametrize(
    ("flags", "ended_by"), [([], "graphql by pod"), (["--send-account-key"], "delete by account")]
)
def test_a_pod_whose_key_may_not_delete_it_is_terminated_another_way(user, runpod, flags, ended_by):
    runpod.pod_key_may = {"graphql", "stop"}
    pod = run_to_the_end(user, runpod, "true", *flags)
    assert (pod.ended_by, pod.status, pod.starts) == (ended_by, "TERMINATED", 1)
    assert pod.key not in pod.output()
    assert ACCOUNT_KEY not in pod.output()


def test_an_agent_that_exits_with_zero_proves_nothing(user, runpod):
    runpod.pod_env["MAYFLY_PYTHON"] = shutil.which("true")
    assert run_to_the_end(user, runpod, TRAIN).ended_by == "delete by pod"
    assert user.status()["status"] == "failed"


def test_a_killed_agents_job_is_ended_and_its_outputs_are_saved(user, runpod):
    user.spawn(TRAIN_AND_LINGER)
    job = int(user.wait_for("pid"))
    runpod.pod_key_may = set()  # keeps the pod up, so that it is not the deletion that ends the job
    runpod.pod.agent().kill()

    until(lambda: "event=terminate" in runpod.pod.output())
    assert not is_alive(job)
    runpod.pod_key_may = {"delete"}
    until(lambda: not runpod.billing())
    assert (user.status()["status"], user.status()["reason"]) == ("failed", "agent_crashed")
    assert user.outputs() == SAVED
    assert user.ask("logs", "A").count("working\n") == 1
    assert user.wait_for("trained") == "once"


def test_sigterm_to_the_entrypoint_reaches_the_job_and_saves_the_outputs(user, runpod):
    user.spawn(f"trap 'echo bye > {{output}}/bye; exit' TERM; {TRAIN_AND_LINGER} & wait")
    user.wait_for("pid")
    runpod.pod.process.send_signal(signal.SIGTERM)
    until(lambda: not runpod.billing())
    assert user.status()["reason"] == "interrupted"
    assert user.outputs() == SAVED | {"bye": b"bye\n"}


def test_a_restart_with_no_disk_after_the_end_trains_and_writes_nothing(user, runpod, proxy):
    runpod.pod_key_may = set()
    user.spawn(TRAIN)
    until(lambda: "event=terminate" in runpod.pod.output())
    proxy.requests.clear()

    runpod.pod.restart(wipe_disk=True)
    runpod.pod_key_may = {"delete"}
    until(lambda: not runpod.billing())

    assert "already_finished" in runpod.pod.output()
    assert [line for line, _ in proxy.requests if not line.startswith(("GET", "HEAD"))] == []
    assert user.wait_for("trained") == "once"


def test_a_restart_during_the_upload_finishes_it_without_training_again(user, runpod, proxy):
    stalled = proxy.faults.add("PUT .*/models/", s3_proxy.stall, times=1)
    user.spawn(TRAIN)
    until(lambda: stalled.hits)
    runpod.pod.restart()
    until(lambda: not runpod.billing())
    assert user.status()["status"] == "succeeded"
    assert user.outputs() == SAVED
    assert user.wait_for("trained") == "once"


@pytest.mark.parametrize(
    ("spec", "said"), [(b"{not json", "damaged"), (b'{"format": 99}', "format 99")]
)
def test_a_bad_spec_fails_once_and_ends_the_pod(user, runpod, s3, volume, spec, said):
    runpod.will_start = lambda request: False
    run = user.spawn(TRAIN, "--detach")
    s3.client.put_object(Bucket=volume, Key=f"runs/{run['run_id']}/spec.json", Body=spec)
    runpod.pod.start()
    until(lambda: not runpod.billing())
    assert (user.status()["reason"], runpod.pod.starts) == ("bad_spec", 1)
    assert said in user.status()["detail"]


def test_an_input_that_was_damaged_in_the_store_never_reaches_training(user, runpod, s3, volume):
    user.write("launcher.toml", 'inputs.data = ["test_data"]')
    user.write("test_data/shard", "rows")
    runpod.will_start = lambda request: False
    user.spawn(TRAIN, "--detach")
    s3.client.put_object(Bucket=volume, Key="test_data/shard", Body=b"\0\0\0\0")
    runpod.pod.start()
    until(lambda: not runpod.billing())
    assert user.status()["reason"] == "pull_failed"
    assert "test_data/shard" in user.status()["detail"]
    assert not (user.scratch / "trained").exists()


def test_a_failed_pod_is_held_until_its_deadline_and_no_longer(user, runpod, s3, volume):
    run = user.spawn(f"{TRAIN}; exit 1", "--keep-on-failure", "2s", "--detach")
    until(lambda: not runpod.billing())
    (result,) = s3.contents(volume, f"runs/{run['run_id']}/result").values()
    held_until = datetime.fromisoformat(json.loads(result)["held_until"])
    ended_at = runpod.pod.created_at + timedelta(seconds=runpod.pod.billed_s)
    assert held_until - timedelta(seconds=0.5) <= ended_at <= datetime.now(UTC)
    assert runpod.pod.ended_by == "delete by pod"


def test_a_successful_pod_is_never_held(user, runpod):
    assert run_to_the_end(user, runpod, TRAIN, "--keep-on-failure").ended_by == "delete by pod"


def test_outputs_that_the_store_drops_or_damages_are_sent_again(user, runpod, proxy):
    proxy.faults.add("PUT .*/models/", s3_proxy.acknowledge_and_drop, times=1)
    damaged = proxy.faults.add("PUT .*/models/", s3_proxy.corrupt_request, times=1)
    proxy.faults.add("PUT .*/result.json", s3_proxy.acknowledge_and_drop, times=1)
    run_to_the_end(user, runpod, TRAIN)
    assert damaged.hits == 1
    assert user.outputs() == SAVED


FULL = s3_proxy.error(507, "InsufficientStorage")


def test_with_no_disk_to_keep_an_unsaved_pod_is_terminated_and_says_so(user, runpod, proxy):
    user.write("launcher.toml", 'limits.upload_timeout = "1s"')
    proxy.faults.add("PUT .*/models/.*/model$", FULL)
    pod = run_to_the_end(user, runpod, f"{TRAIN}; echo 1 > {{output}}/score")

    assert pod.status == "TERMINATED"
    assert "terminating_pod_with_unsaved_results" in pod.output()
    run = user.status()
    assert (run["status"], run["reason"], run["exit_code"]) == ("failed", "upload_failed", 0)
    assert user.outputs(code=1) == {"score": b"1\n"}


def test_with_a_volume_disk_it_is_stopped_and_saves_when_started_again(user, runpod, proxy):
    user.write("launcher.toml", 'limits.upload_timeout = "1s"')
    proxy.faults.add("PUT .*/models/", FULL)
    pod = run_to_the_end(user, runpod, TRAIN, "--volume-size", "20")

    assert pod.status == "EXITED"
    assert "only copy" in user.run("down", "A", code=1).stderr
    proxy.faults.clear()
    pod.start()
    until(lambda: pod.status == "TERMINATED")
    assert user.status()["status"] == "succeeded"
    assert user.outputs() == SAVED
    assert user.wait_for("trained") == "once"


def test_the_mounted_volume_is_used_in_place_of_s3(user, runpod, proxy, s3, volume):
    runpod.will_start = lambda request: False
    user.write("run.sh", "#!/bin/sh\necho weights > $MAYFLY_OUTPUT_DIR/model", mode=0o755)
    run = user.spawn("./run.sh", "--detach")
    mount = user.scratch / "workspace"
    for key, data in s3.contents(volume).items():
        if not key.endswith("/"):
            (mount / key).parent.mkdir(parents=True, exist_ok=True)
            (mount / key).write_bytes(data)
            (mount / key).chmod(0o600)
    assert runpod.pod.request["env"]["MAYFLY_MOUNT"] == "/workspace"
    runpod.pod_env["MAYFLY_MOUNT"] = str(mount)
    proxy.requests.clear()

    runpod.pod.start()
    until(lambda: not runpod.billing())

    assert (mount / "models/A" / run["run_id"] / "model").read_text() == "weights\n"
    assert proxy.requests == []


def test_down_waits_for_a_pod_that_is_saving_again(user, runpod, proxy):
    user.write("launcher.toml", "limits.upload_timeout = 0")
    proxy.faults.add("PUT .*/models/", FULL)
    pod = run_to_the_end(user, runpod, TRAIN, "--volume-size", "20")
    assert "launcher start" in user.status()["detail"]
    proxy.faults.clear()
    proxy.faults.add("PUT .*/models/", s3_proxy.stall)
    pod.start()
    user.run("down", "A", "--timeout", "0.1s", code=1)
    until(lambda: user.status()["phase"] == "saving")
    assert user.json("reap") == []
    assert pod.status == "RUNNING"


def test_an_unsaved_pod_that_may_not_stop_is_terminated_after_all(user, runpod, proxy):
    user.write("launcher.toml", "limits.upload_timeout = 0")
    proxy.faults.add("PUT .*/models/", FULL)
    runpod.pod_key_may = {"delete"}
    assert run_to_the_end(user, runpod, TRAIN, "--volume-size", "20").status == "TERMINATED"


def test_a_log_that_the_store_refuses_fails_no_run(user, runpod, proxy):
    proxy.faults.add("PUT .*/logs/", FULL)
    run_to_the_end(user, runpod, f"{TRAIN}; echo last words")
    assert (user.status()["status"], user.outputs()) == ("succeeded", SAVED)
    assert "last words" in user.ask("status", "A")


def test_an_agent_that_is_killed_again_while_saving_is_called_back_again(user, runpod, proxy):
    user.spawn(TRAIN_AND_LINGER)
    user.wait_for("pid")
    proxy.faults.watch("GET .*/spec.json", lambda: runpod.pod.agent().kill())
    runpod.pod.agent().kill()
    until(lambda: not runpod.billing())
    assert runpod.pod.output().count("restarting it") == 2
    assert user.outputs() == SAVED
