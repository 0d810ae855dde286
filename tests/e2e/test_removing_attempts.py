"""Deletions, by the user and by the job, that must not cost a save."""

import contextlib
import shutil
import threading

import pytest

from agent.core.errors import MayflyError
from launcher.project.project import Project
from launcher.runs.fleet import Fleet
from launcher.runs.rm import plan_removal
from tests.support import s3_proxy
from tests.support.processes import until
from tests.support.stored_saves import await_stored
from tests.support.user import User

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


def at(*places):
    """The tests of one place run on one worker, so that its attempts are made only once."""
    params = [pytest.param(p, marks=pytest.mark.xdist_group(f"attempts in {p}")) for p in places]
    return pytest.mark.parametrize("place", params)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """By the place that the job saves to: a user who has made two attempts, and their ids."""
    made = {}

    def two_attempts(place):
        if place not in made:
            user = User(tmp_path_factory.mktemp("attempts"))
            ends.callback(user.close)
            user.write("train.sh", TRAIN)
            first = attempt(user, 0, "spawn", "--models", "A", "--", f"sh train.sh {place}")
            made[place] = user, first, attempt(user, 1, "resume", "A")
        return made[place]

    with contextlib.ExitStack() as ends:
        yield two_attempts


@pytest.fixture
def attempts(trained, place, user):
    """Gives this test's user a copy of that store. Returns the ids of the two attempts."""
    owner, *run_ids = trained(place)
    shutil.copytree(owner.project, user.project, dirs_exist_ok=True)
    return run_ids


@at("{checkpoints}", "{output}", ".")
def test_no_rm_of_one_attempt_damages_another(user, place, attempts, as_user):
    first, second = attempts
    flags = ["--checkpoints"] if place == "{checkpoints}" else []
    whole = user.outputs(second, *flags)
    assert set(whole) == {"config.json", "step_0.pt", "step_1.pt"}

    as_user()
    refusals = []
    for folder in folders_of(first):
        try:
            plan_removal(Fleet(Project()), [folder], unused=False).carry_out()
        except MayflyError as error:
            refusals.append(str(error))
    assert len(refusals) < len(folders_of(first))
    assert all("still needs" in told or "Nothing is under" in told for told in refusals)
    user.run("rm", "--unused", "--yes")

    assert user.outputs(second, *flags) == whole
    (user.scratch / "last").touch()
    (third,) = user.json("resume", second, "--wait")
    assert user.outputs(third["run_id"], *flags) == whole | {"step_2.pt": b"2\n"}


@at("{checkpoints}")
def test_all_attempts_can_be_removed_together(user, attempts):
    user.run("rm", "checkpoints", "--yes")
    assert not [item for item in user.json("ls") if item["key"].startswith("checkpoints")]
    assert user.status(attempts[0])["status"] == "cancelled"


@at(".")
def test_rm_of_a_later_attempt_leaves_the_first_whole(user, attempts):
    first, second = attempts
    user.run("rm", *folders_of(second)[1:], "--yes")
    assert set(user.outputs(first)) == {"config.json", "step_0.pt"}


def test_the_last_save_is_stored_before_many_slow_deletions(user, runpod, proxy, s3, volume):
    """There are more of them than connections, and together they outlast `upload_timeout`."""
    may_delete = threading.Event()

    def delete_slowly(exchange):
        may_delete.wait()
        proxy.closing.wait(0.5)
        s3_proxy.pass_on(exchange)

    user.write("launcher.toml", "limits.upload_timeout = 2")
    user.write(
        "train.sh",
        """
        cd $MAYFLY_OUTPUT_DIR; mkdir frames; for n in $(seq 200); do echo $n > frames/$n.png; done
        until [ -e $SCRATCH/go ]; do sleep 0.1; done
        rm -r frames; echo 1 > movie.mp4; echo 2 > $MAYFLY_CHECKPOINT_DIR/last.pt
        """,
    )
    run = user.spawn("sh -e train.sh")
    await_stored(user, run, besides=[f"frames/{n}.png" for n in range(1, 201)])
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
