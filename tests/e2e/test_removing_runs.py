"""`rm RUN` and `rm GROUP` on real runs, and on a real S3 server."""

import os
import pty
import subprocess
import tarfile

import pytest

from tests.support import s3_proxy
from tests.support.processes import REPOSITORY, until
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY

SMALL_RECORDS = ("launch.json", "result.json", "state.json", "control.json")


@pytest.fixture
def released(s3, bucket):
    """Fills the bucket with what the release wrote: the group `pair`, and two more runs."""

    def fill():
        with tarfile.open(REPOSITORY / "tests/released_store/store.tar.gz") as archive:
            for member in archive:
                data = archive.extractfile(member).read()
                s3.client.put_object(Bucket=bucket, Key=member.name, Body=data)

    return fill


def files_of_runs(keys, run_ids):
    """Those that a removed run does not keep."""
    theirs = (key for key in keys if key[0] != "." and any(i in key for i in run_ids))
    return [key for key in theirs if not key.endswith(SMALL_RECORDS)]


def test_a_sweep_is_cut_down_to_its_winner_and_then_removed(user):
    job = "echo loss={n} step=1; echo {n} > {output}/n; echo {n} > {checkpoints}/last.pt"
    user.run("spawn", "--group", "g", "--grid", "n=2,1", "--wait", "--", job)
    until(lambda: all(run["pod_state"] == "gone" for run in user.json("status")))
    loser, winner = (run["run_id"] for run in user.json("status", "g"))
    before = user.json("ls")

    assert loser in user.run("rm", "g", "--keep-best", 1, "--dry-run", "--yes").stdout
    ours, theirs = pty.openpty()
    os.write(ours, b"n\n")
    command = [user.launcher, "rm", "g"]
    asked = subprocess.run(
        command, cwd=user.project, env=user.env, stdin=theirs, capture_output=True, check=False
    )
    os.close(ours)
    os.close(theirs)
    assert (asked.returncode, b"Delete 2 runs from" in asked.stderr) == (1, True)
    assert user.json("ls") == before

    assert "Deleted 1 run," in user.run("rm", "g", "--keep-best", 1, typed="y\n").stdout
    assert "was removed" in user.run("status", loser, code=2).stderr
    assert [row["run_id"] for row in user.json("ls", "--by", "run")] == [winner]
    assert "nothing to delete" in user.run("rm", "--older-than", "1d").stdout
    user.run("rm", "g", "--checkpoints-only", "--yes")
    assert user.outputs(winner) == {"n": b"1\n"}
    assert " 0 bytes " in user.ask("ls", "--by", "project")

    user.run("rm", "--older-than", 0, "--yes")
    assert user.json("status", "--all") == []
    store = user.project / ".mayfly/store"
    left = [str(path.relative_to(store)) for path in store.rglob("*")]
    assert sorted(files_of_runs(left, [loser, winner])) == sorted(
        f"runs/{run_id}" for run_id in (loser, winner)
    )


def test_the_releases_runs_are_removed_from_a_full_volume(
    user, runpod, proxy, s3, volume, released, quick_retries
):
    released()
    runs = {run["name"]: run for run in user.json("status", "--all")}
    user.env["MAYFLY_PROVIDER"] = "runpod"
    user.write("launcher.toml", f'name = "{runs["done"]["project"]}"')
    lost = user.outputs("lost", "--checkpoints")

    def refuse_while_full(exchange):
        is_full = not any(line.startswith("DELETE") for line, _ in proxy.requests)
        (s3_proxy.error(507, "QuotaExceeded") if is_full else s3_proxy.pass_on)(exchange)

    full = proxy.faults.add("PUT ", refuse_while_full)
    assert "Deleted 2 runs" in user.run("rm", "pair", "--yes").stdout
    assert full.hits > 1
    assert not files_of_runs(s3.contents(volume), [runs[n]["run_id"] for n in ("done", "failed")])
    assert {run["name"] for run in user.json("status", "--all")} == {"trainer", "lost"}
    assert user.outputs("lost", "--checkpoints") == lost


def test_a_versioned_bucket_keeps_no_version_of_a_removed_runs_files(user, s3, bucket, released):
    s3.client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    released()
    released()
    user.env |= {
        "MAYFLY_STORE": f"s3://{bucket}",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3.port}",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    }
    run_id = user.status("done")["run_id"]
    user.run("rm", run_id, "--force", "--yes")

    listed = s3.client.list_object_versions(Bucket=bucket)
    keys = [each["Key"] for each in listed["Versions"] + listed.get("DeleteMarkers", [])]
    assert files_of_runs(keys, [run_id]) == []
    assert keys.count(f"runs/{run_id}/launch.json") == 1
    assert keys.count(f"runs/{user.status('failed')['run_id']}/launch.json") == 2
