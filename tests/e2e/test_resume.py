import importlib.util
import re
import shutil
import signal
import time

import pytest

from tests.support import s3_proxy
from tests.support.processes import REPOSITORY, until

COUNT = """
cd $MAYFLY_CHECKPOINT_DIR
echo "$1 ${MAYFLY_RESUMED-fresh} $(cat step 2>/dev/null) $PWD" >> $MAYFLY_OUTPUT_DIR/history.log
[ -n "$MAYFLY_RESUMED" ] && exit
echo 7 > step
sleep 600
"""


def wait_for_sync(user, s3, volume):
    until(
        lambda: (
            len([k for k in s3.contents(volume, "runs/") if "outputs" in k or "checkp" in k]) == 2
        )
    )


def history(user):
    return [line.split() for line in user.outputs()["history.log"].decode().splitlines()]


def test_a_lost_run_resumes_on_another_gpu_with_its_own_code(user, runpod, s3, volume):
    user.write("count.sh", COUNT)
    first = user.spawn("sh count.sh old", "--gpu", "A40", "--disk", "33")
    wait_for_sync(user, s3, volume)
    assert "still has its pod" in user.run("resume", "A", code=2).stderr
    runpod.pod.end("TERMINATED", "the host")
    assert user.outputs("A", "--checkpoints") == {"step": b"7\n"}
    user.write("count.sh", "exit 1")

    (second,) = user.json("resume", first["run_id"], "--gpu", "4090", "--wait")

    request = runpod.pods[second["pod_id"]].request
    assert (second["gpu"], request["disk"]) == ("RTX 4090", 33)
    assert [line[:-1] for line in history(user)] == [["old", "fresh"], ["old", "1", "7"]]
    assert user.status(first["run_id"])["status"] == "lost"
    assert "nothing to resume" in user.run("resume", "A", code=2).stderr


def test_resume_keeps_the_path_and_can_take_new_code_and_an_unproven_save(user):
    user.write("count.sh", COUNT.replace("sleep 600", "exit 1"))
    first = user.spawn("sh count.sh old", "--wait", code=1)
    assert "has saved no checkpoints" in user.run("fetch", "A", "--checkpoints", code=1).stderr
    assert "may be torn" in user.run("resume", "A", "--dry-run").stderr
    user.write("count.sh", COUNT.replace("$1", "new"))

    user.run("resume", first["run_id"], "--update", "--unproven", "--wait")

    before, after = history(user)
    assert after == ["new", "1", "7", before[-1]]


@pytest.mark.parametrize("wipe_disk", [False, True])
def test_a_restarted_container_resumes_by_itself(user, runpod, s3, volume, wipe_disk):
    user.write("count.sh", COUNT)
    user.spawn("sh count.sh job")
    wait_for_sync(user, s3, volume)
    runpod.pod.restart(wipe_disk)
    until(lambda: not runpod.billing())
    assert (user.status()["status"], user.status()["attempts"]) == ("succeeded", 2)
    assert [line[:-1] for line in history(user)] == [["job", "fresh"], ["job", "1", "7"]]


def test_a_wipe_during_the_last_upload_is_told_and_nothing_trains_twice(
    user, runpod, proxy, s3, volume
):
    stalled = proxy.faults.add("PUT .*/models/", s3_proxy.stall, times=1)
    user.spawn("echo once >> $SCRATCH/trained; echo weights > {output}/model")
    until(lambda: stalled.hits and user.status()["phase"] == "saving")
    runpod.pod.restart(wipe_disk=True)
    until(lambda: not runpod.billing())
    assert (user.status()["reason"], user.status()["outputs_complete"]) == ("upload_failed", False)
    assert user.wait_for("trained") == "once"


def test_at_a_shutdown_small_outputs_and_the_checkpoint_go_before_large_outputs(
    user, runpod, proxy
):
    stalled = proxy.faults.add("PUT .*/large", s3_proxy.stall)
    save = "echo 9 > {checkpoints}/step; echo 1 > {output}/score; truncate -s 17M {output}/large"
    user.spawn(f"trap '{save}; exit 0' TERM; echo up > $SCRATCH/up; sleep 600 & wait")
    user.wait_for("up")
    runpod.pod.process.send_signal(signal.SIGTERM)
    until(lambda: stalled.hits)
    runpod.pod.end("TERMINATED", "the provider")
    assert user.outputs() == {"score": b"1\n"}
    assert user.outputs("A", "--checkpoints") == {"step": b"9\n"}


@pytest.mark.parametrize(
    ("script", "needs"), [("train_torch.py", "torch"), ("train_trainer.py", "accelerate")]
)
@pytest.mark.long
def test_a_trainer_killed_mid_save_ends_with_the_same_weights(user, script, needs):
    if not importlib.util.find_spec(needs):
        pytest.skip(f"{needs} is not installed")
    shutil.copy(REPOSITORY / "tests/jobs" / script, user.project)
    user.env |= {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    run = user.spawn(f"python {script}")
    record = user.project / ".mayfly/store/runs" / run["run_id"] / "checkpoints.json"
    until(lambda: record.exists() and re.search("checkpoint-20|last.pt", record.read_text()), 150)
    time.sleep(2)  # for the second save, which may have followed the first at once
    (user.scratch / "synced").touch()
    until(lambda: user.status()["reason"] == "signal")

    assert "resumed at step 20" in user.run("resume", "A", "--follow").stdout
    weights = user.outputs()
    assert weights["resumed"] == weights["uninterrupted"]
