"""A whole life on a volume whose S3 API has every reported quirk at once."""

import re

from launcher.files.local_inputs import MIN_FILES_TO_PACK
from tests.support import s3_quirks
from tests.support.processes import until
from tests.support.trees import make_tree, noise
from tests.support.user import User, files_of

ODD = ["a,b.txt", "a_b.txt", "cost$", "x&y/p+q.bin", "epoch=1-step=2.txt"]
JOB = """
cd $MAYFLY_OUTPUT_DIR
mkdir -p 'x&y'
for name in 'a,b.txt' a_b.txt 'cost$' 'x&y/p+q.bin' epoch=1-step=2.txt
do printf $name > $name; done
if [ -n "$MAYFLY_RESUMED" ]; then cp $MAYFLY_CHECKPOINT_DIR/step,1.pt resumed; exit; fi
printf 7 > $MAYFLY_CHECKPOINT_DIR/step,1.pt
sleep 1.5  # a save that a failing job has only just written may be torn
exit 3
"""


def run_on_the_mount(runpod, s3, volume, mount):
    """The newest pod works in a copy of the volume, whose changes then bypass the proxy."""
    before = {key: data for key, data in s3.contents(volume).items() if not key.endswith("/")}
    make_tree(mount, before)
    runpod.pod_env["MAYFLY_MOUNT"] = str(mount)
    list(runpod.pods.values())[-1].start()
    until(lambda: not runpod.billing())
    for key, data in files_of(mount).items() - before.items():
        s3.client.put_object(Bucket=volume, Key=key, Body=data)
    del runpod.pod_env["MAYFLY_MOUNT"]


def test_a_job_fails_on_the_mount_is_resumed_over_s3_fetched_and_removed(
    user, runpod, proxy, s3, volume, tmp_path
):
    proxy.quirks.failing_verbs += ("PUT", "POST")
    s3.client.put_object(Bucket=volume, Key="theirs/keep,me", Body=b"theirs")
    expected = {name: name.encode() for name in ODD}
    user.write("job.sh", JOB)
    runpod.will_start = lambda request: False
    first = user.json("spawn", "--detach", "--models", "a+b", "--", "sh job.sh")[0]["run_id"]
    assert [run["run_id"] for run in user.json("status")] == [first]
    run_on_the_mount(runpod, s3, volume, tmp_path / "workspace")
    assert user.outputs(first) == expected
    assert user.outputs(first, "--checkpoints") == {"step,1.pt": b"7"}

    runpod.will_start = lambda request: True
    (second,) = (run["run_id"] for run in user.json("resume", first, "--wait"))
    until(lambda: not runpod.billing())
    assert user.outputs(second) == expected | {"resumed": b"7"}
    keys = s3.contents(volume, "models/")
    assert [key for key in keys if re.search("[,$&+]", key)] == []
    (folder,) = (k.removesuffix("/resumed") for k in keys if k.endswith("/resumed"))
    user.run("download", folder, "back")
    assert files_of(user.project / "back") == expected | {"resumed": b"7"}
    assert [path.name for path in (user.project / "back").iterdir() if path.is_dir()] == ["x&y"]

    user.run("rm", "--yes", folder)
    assert re.search(r"Outputs\W+removed", user.run("status", second).stdout)
    assert "were removed" in user.run("fetch", second, code=1).stderr
    assert user.outputs(first) == expected
    assert "would not delete 1 file" in user.run("rm", "--yes", "theirs").stderr
    user.run("rm", "--yes", "models", "checkpoints", "logs", "runs")
    left = [key for key in s3.contents(volume) if not key.startswith(".mayfly/")]
    assert left == ["theirs/keep,me"]
    unseen = [quirk for quirk in s3_quirks.ALL if not proxy.quirks.hits[quirk]]
    assert unseen == []


def test_uploads_at_once_from_one_machine_and_another_are_all_there(user, volume, tmp_path):
    other = User(tmp_path / "second-machine")
    other.env |= {name: value for name, value in user.env.items() if "RUNPOD" in name}
    expected, uploads = {}, []
    for number, (name, who) in enumerate({"a": user, "b": user, "c": other}.items()):
        files = {f"{n}.txt": noise(20, 1000 * number + n) for n in range(MIN_FILES_TO_PACK + 100)}
        make_tree(who.project / name, files)
        expected |= {f"{name}/{path}": data for path, data in files.items()}
    for name, who in {"a": user, "b": user, "c": other}.items():
        uploads.append(who.start("upload", name, f"sets/{name}"))
    assert [upload.wait() for upload in uploads] == [0, 0, 0]
    user.run("download", "sets", "back")
    assert files_of(user.project / "back") == expected
    other.close()
