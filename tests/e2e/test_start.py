"""Stopped pods that start again, with real agents."""

import pytest

from tests.e2e.test_old_images import release, use_old_image  # noqa: F401
from tests.support import s3_proxy
from tests.support.processes import until

FULL = s3_proxy.error(400, "QuotaExceeded")
TRAIN = "echo once >> $SCRATCH/trained; echo weights > {output}/model"
TRAIN_ON = f"{TRAIN}; echo made > found.pt; echo yes > $SCRATCH/working; sleep 600"
SAVED = {"model": b"weights\n"}


def times_trained(user):
    return (user.scratch / "trained").read_text().count("once")


def test_start_saves_what_the_store_had_refused(user, runpod, proxy):
    user.write("launcher.toml", "limits.upload_timeout = 0")
    proxy.faults.add("PUT .*/models/", FULL)
    user.spawn(TRAIN, "--detach", "--volume-size", "20", "--max-runtime", "1m")
    until(lambda: not runpod.billing())
    proxy.faults.clear()
    runpod.gpus_are_taken = True
    assert "again later" in user.run("start", "A", code=1).stderr
    runpod.gpus_are_taken = False

    (run,) = user.json("start", "A")

    assert (run["status"], run["pod_state"], runpod.existing()) == ("succeeded", "gone", [])
    assert (user.outputs(), times_trained(user)) == (SAVED, 1)


@pytest.mark.parametrize("agent", ["new", "old"])
def test_an_outbid_run_that_gets_its_gpu_back_after_down_saves_and_ends(
    user, vast, proxy, agent, request
):
    if agent == "old":
        proxy.quirks.clear()  # the release cannot read RunPod's S3
        use_old_image(request.getfixturevalue("release"), vast)
    user.spawn(TRAIN_ON, "--interruptible")
    user.wait_for("working")
    user.run("extend", "A", "--by", "1h")
    vast.pod.outbid()
    assert "launcher start" in user.run("down", "A", code=1).stderr

    vast.pod.start()
    until(lambda: not vast.existing())

    assert (user.status()["status"], times_trained(user)) == ("cancelled", 1)
    assert user.outputs()["model"] == SAVED["model"]


def test_start_saves_a_shared_pods_interrupted_run_and_begins_no_other(user, vast):
    user.run("spawn", *"--group g --interruptible --models A B --pods 1".split(), "--", TRAIN_ON)
    user.wait_for("working")
    vast.pod.outbid()

    first, second = user.json("start", "g")

    assert (first["status"], first["outputs_complete"]) == ("cancelled", True)
    assert "`launcher start` saved" in first["detail"]
    assert (second["status"], times_trained(user), vast.existing()) == ("cancelled", 1, [])
    assert sorted(user.outputs().values()) == [b"made\n", b"weights\n"]
