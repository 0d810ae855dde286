"""Deletions, by the user and by the job, that must not cost a save."""

import threading

import pytest

from tests.support import s3_proxy
from tests.support.processes import until
from tests.support.stored_saves import await_stored

# Each attempt adds a save. The settings and the first save never change.
TRAIN = """
cd $1; n=$(ls | grep -c step_ || true)
[ -e config.json ] || echo {} > config.json
echo $n > step_$n.pt
[ -e $SCRATCH/last ] || sleep 600
"""


def attempt(user, number, *command):
    (run,) = user.json(*command)
    await_stored(user, run, [f"step_{number}.pt", "config.json"])
    user.run("down", "A")
    return run["run_id"]


def folders_of(run_id):
    return [f"{top}/{run_id}" for top in ("checkpoints", "models/A", "logs", "runs")]


@pytest.mark.parametrize("place", ["{checkpoints}", "{output}", "."])
def test_no_rm_of_one_attempt_damages_another(user, place):
    user.write("train.sh", TRAIN)
    first = attempt(user, 0, "spawn", "--models", "A", "--", f"sh train.sh {place}")
    second = attempt(user, 1, "resume", "A")
    flags = ["--checkpoints"] * (place == "{checkpoints}")
    whole = user.outputs(second, *flags)
    assert set(whole) == {"config.json", "step_0.pt", "step_1.pt"}

    for folder in folders_of(first):
        with user.start("rm", folder, "--yes") as removing:
            told = removing.communicate()[1]
        assert removing.returncode == 0 or "still needs" in told or "Nothing is under" in told
    user.run("rm", "--unused", "--yes")

    assert user.outputs(second, *flags) == whole
    (user.scratch / "last").touch()
    (third,) = user.json("resume", second, "--wait")
    assert user.outputs(third["run_id"], *flags) == whole | {"step_2.pt": b"2\n"}


def test_all_attempts_can_be_removed_together(user):
    user.write("train.sh", TRAIN)
    first = attempt(user, 0, "spawn", "--models", "A", "--", "sh train.sh {checkpoints}")
    attempt(user, 1, "resume", "A")
    user.run("rm", "checkpoints", "--yes")
    assert not [item for item in user.json("ls") if item["key"].startswith("checkpoints")]
    assert user.status(first)["status"] == "cancelled"


def test_rm_of_a_later_attempt_leaves_the_first_whole(user):
    user.write("train.sh", TRAIN)
    first = attempt(user, 0, "spawn", "--models", "A", "--", "sh train.sh .")
    second = attempt(user, 1, "resume", "A")
    user.run("rm", *folders_of(second)[1:], "--yes")
    assert set(user.outputs(first)) == {"config.json", "step_0.pt"}


@pytest.mark.long
def test_the_last_save_is_stored_before_a_thousand_slow_deletions(user, runpod, proxy, s3, volume):
    may_delete = threading.Event()

    def delete_slowly(exchange):
        may_delete.wait()
        proxy.closing.wait(0.1)
        s3_proxy.pass_on(exchange)

    user.write("launcher.toml", "limits.upload_timeout = 2")
    user.write(
        "train.sh",
        """
        cd $MAYFLY_OUTPUT_DIR; mkdir frames; for n in $(seq 1000); do echo $n > frames/$n.png; done
        until [ -e $SCRATCH/go ]; do sleep 0.1; done
        rm -r frames; echo 1 > movie.mp4; echo 2 > $MAYFLY_CHECKPOINT_DIR/last.pt
        """,
    )
    run = user.spawn("sh -e train.sh")
    await_stored(user, run, besides=[f"frames/{n}.png" for n in range(1, 1001)])
    proxy.faults.add("DELETE .*/frames/", delete_slowly)
    (user.scratch / "go").touch()

    try:
        await_stored(user, run, ["last.pt"], ["movie.mp4"])
    finally:
        may_delete.set()
    until(lambda: not runpod.billing(), 200)

    assert (user.status()["status"], user.status()["outputs_complete"]) == ("succeeded", True)
    assert user.outputs("A", "--checkpoints") == {"last.pt": b"2\n"}
    assert list(s3.contents(volume, "models/A/")) == [f"models/A/{run['run_id']}/movie.mp4"]
