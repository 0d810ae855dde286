"""`spawn --on`, with real agents on the stand-in."""

import shutil

import pytest

from tests.e2e.test_pod_keys import minio  # noqa: F401
from tests.support import s3_proxy
from tests.support.processes import until

needs_ssh = pytest.mark.skipif(not shutil.which("ssh"), reason="needs openssh-client")


def has_ended(pod):
    return lambda: pod.ended_by == "delete by pod"


def test_a_held_pod_does_the_edited_job_as_a_new_pod_would(user, runpod):
    user.env |= {"TOKEN": "first-s3cret-value", "OTHER": "other-s3cret-value"}
    setup = 'setup = "echo x >> $SCRATCH/setups; echo made > built"\n'
    user.write("launcher.toml", f'{setup}secrets = ["TOKEN", "OTHER"]')
    for name in ("train.sh", "old/gone.py", "requirements.txt"):
        user.write(name, "1")
    first = user.spawn(
        "mkdir out; echo stale > out/last.pt; exit 3", "--keep-on-failure", "--wait", code=1
    )

    shutil.rmtree(user.project / "old")
    user.write("train.sh", "2")
    user.write("launcher.toml", f'{setup}secrets = ["TOKEN"]')
    job = 'echo "$N ${#TOKEN} ${#OTHER}" $(ls) $(cat train.sh) > {output}/seen; echo hi | tee mine'
    second = user.spawn(job, "--on", "A", "--env", "N=7", "--keep-on-failure", "--wait")
    assert user.outputs(second["run_id"]) == {
        "seen": b"7 18 0 built launcher.toml requirements.txt train.sh 2\n",
        "mine": b"hi\n",
    }
    assert user.wait_for("setups") == "x"
    log = user.ask("logs", second["run_id"])
    assert "files=2 " in log, "only the two that were edited"
    assert "\nhi\n" in log
    assert user.outputs(first["run_id"]) == {"out/last.pt": b"stale\n"}

    user.env["TOKEN"] = "second-s3cret-value"
    assert (
        "another value of the secret TOKEN"
        in user.run("spawn", "--on", "A", "--models", "A", "--", "true", code=2).stderr
    )
    user.env["TOKEN"] = "first-s3cret-value"

    # The pod's own run is ended under a guest, which must still be saved.
    user.write("requirements.txt", "2")
    third = user.spawn("ls > {output}/seen; echo 1 > $SCRATCH/up; sleep 600", "--on", "A")
    user.wait_for("up")
    user.run("down", first["run_id"])
    assert user.wait_for("setups") == "x\nx"
    assert b"mine" not in user.outputs(third["run_id"])["seen"]
    runs = [user.status(run["run_id"]) for run in (first, second, third)]
    assert [run["status"] for run in runs] == ["failed", "succeeded", "cancelled"]
    assert (len(runpod.pods), runpod.pod.is_billing) == (1, False)
    assert len({run["pod_cost"] for run in runs}) == 1
    assert sum(run["cost"] for run in runs) <= runs[0]["pod_cost"]


@needs_ssh
def test_an_up_pod_with_a_narrow_key_serves_two_launchers_and_ends_when_idle(user, runpod, minio):  # noqa: F811
    user.write("launcher.toml", '[pod]\nstore_key = "scoped"')
    user.write(".gitignore", "rows\n")
    user.write("rows", "abc")
    user.run("up", "--idle", "15s", "--max-runtime", "10m", "--setup", "echo x >> $SCRATCH/setups")
    flags = "--on", "up", "--data", "rows", "--setup", "echo x >> $SCRATCH/setups", "--wait"
    both = [
        user.start("spawn", "--models", name, *flags, "--", "cp rows {output}/{model}")
        for name in "AB"
    ]
    for process in both:
        said = process.communicate()
        assert process.returncode == 0, said
    assert (user.outputs("A"), user.outputs("B")) == ({"A": b"abc"}, {"B": b"abc"})
    if shutil.which("sshd", path="/usr/sbin"):
        assert user.run("ssh", "B", "--", "echo $MAYFLY_MODEL $(cat rows)").stdout == "B abc\n"
    until(has_ended(runpod.pod))
    assert (user.status("up")["status"], user.wait_for("setups")) == ("succeeded", "x")
    assert "has ended" in user.run("spawn", "--on", "up", "--", "true", code=2).stderr


def test_down_keeps_the_pod_for_the_next_try_and_resume_goes_on_elsewhere(user, runpod):
    user.spawn("exit 3", "--keep-on-failure", "--wait", code=1)
    job = "cat last.pt > {output}/from || { echo 5 > last.pt; echo 1 > $SCRATCH/up; sleep 600; }"
    guest = user.spawn(job, "--on", "A")["run_id"]
    user.wait_for("up")
    user.run("extend", guest, "--by", "1h")
    assert "pod stays" in user.run("down", guest).stderr
    assert runpod.pod.is_billing
    user.run("down", guest)
    assert not runpod.pod.is_billing
    (resumed,) = user.json("resume", guest, "--wait")
    assert user.outputs(resumed["run_id"])["from"] == b"5\n"


def test_a_guest_is_saved_at_the_pods_limit(user, runpod):
    user.spawn("exit 3", "--keep-on-failure", "20s", "--max-runtime", "25s", "--wait", code=1)
    guest = user.spawn("echo 1 > {output}/so-far; sleep 600", "--on", "A", "--wait", code=1)
    assert (guest["reason"], user.outputs()) == ("max_runtime", {"so-far": b"1\n"})
    assert "reached its max_runtime" in user.run("spawn", "--on", "A", "--", "true", code=2).stderr
    until(has_ended(runpod.pod))


def test_a_guest_that_the_store_refuses_keeps_the_disk_until_start_saves_it(user, runpod, proxy):
    user.write("launcher.toml", "limits.upload_timeout = 0")
    user.spawn("exit 3", "--keep-on-failure", "--volume-size", "20", "--wait", code=1)
    proxy.faults.add("PUT .*/models/", s3_proxy.error(400, "QuotaExceeded"))
    user.spawn("echo x >> $SCRATCH/trained; echo weights > {output}/model", "--on", "A")
    until(lambda: not runpod.billing())
    proxy.faults.clear()
    assert "only copy" in user.run("down", "A", code=1).stderr
    user.run("start", "A")
    assert (user.outputs(), runpod.existing()) == ({"model": b"weights\n"}, [])
    assert (user.status()["status"], user.wait_for("trained")) == ("succeeded", "x")
