"""Guests, reruns, owners, the bill and `rm`, together."""

import pytest

from tests.support.processes import until


def test_a_rerun_on_a_held_pod_is_billed_once_and_still_counts_once_removed(user, runpod):
    user.env["MAYFLY_OWNER"] = "ada"
    user.write("job.sh", 'echo $WORD $1 > said; test -n "$WORD"')
    flags = "--grid", "n=1", "--keep-on-failure", "--wait"
    host = user.spawn("sh job.sh {n}", *flags, code=1)["run_id"]
    user.write("job.sh", "exit 3")

    user.env["MAYFLY_OWNER"] = "bo"
    (guest,) = user.json("rerun", host, "n=2", "--env", "WORD=hi", "--on", host, "--wait")
    assert user.outputs(guest["run_id"]) == {"said": b"hi 2\n"}
    assert (guest["owner"], guest["image"]) == ("bo", user.status(host)["image"])
    assert user.json("cost", "--mine")["billing_now"] == []
    user.run("down", host)
    until(lambda: not runpod.existing())

    (pod,) = runpod.pods.values()
    bill = user.json("cost", "--by", "owner")
    assert ({row["name"] for row in bill["rows"]}, bill["total"]["pods"]) == ({"ada", "bo"}, 1)
    assert bill["total"]["pod_hours"] * 3600 == pytest.approx(pod.billed_s, abs=10)

    assert "not yours" in user.run("rm", host, "--mine", "--yes", code=1).stderr
    assert "ran on its pod" in user.run("rm", host, "--yes", code=1).stderr
    user.run("rm", host, guest["run_id"], "--yes")
    assert user.json("status") == []
    assert user.json("cost", "--by", "owner")["rows"] == bill["rows"]
    assert "removed" in user.run("rerun", host, code=2).stderr
