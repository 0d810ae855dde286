import json
from datetime import datetime, timedelta

from tests.support import s3_proxy
from tests.support.processes import until

WORK = "echo $MAYFLY_MODEL >> $SCRATCH/up; [ $MAYFLY_MODEL = finished ] || sleep 600"


def test_reap_ends_what_bills_for_nothing_and_nothing_else(user, runpod):
    runpod.pod_key_may = set()
    runpod.will_start = lambda request: "never" not in request["name"] and "env" in request
    user.write(
        "launcher.toml", "[models.disk]\nvolume_size = 10\n[models.never]\nstart_timeout = 1"
    )
    models = ["working", "finished", "never", "stopped", "disk"]
    runs = user.json("spawn", "--models", *models, "--gpu", "A40", "--detach", "--", WORK)
    pods = {run["model"]: runpod.pods[run["pod_id"]] for run in runs}
    for name in ("mayfly-20260101-000000-theirs-abcdef", "jupyter"):
        pods[name] = runpod.create({"name": name, "image": "x", "gpu": {"id": "NVIDIA A40"}})
    until(lambda: all(user.status(m)["phase"] for m in ("working", "stopped", "disk")))
    until(lambda: user.status("finished")["status"] == "succeeded")
    for model in ("stopped", "disk"):
        pods[model].end("EXITED", "stopAt")

    def left():
        return {name for name, pod in pods.items() if pod.status != "TERMINATED"}

    shown = user.run("reap", "--dry-run")
    assert "$0.40/h" in shown.stdout
    assert "$0.0027/h" in shown.stdout, "a stopped pod's 10 GB are not free"
    assert "not in this store" in shown.stderr
    assert left() == set(pods)

    reaped = {item["model"]: (item["why"], item["action"]) for item in user.json("reap")}
    assert reaped == {
        "finished": ("finished", "remove"),
        "never": ("never_started", "remove"),
        "stopped": ("stopped", "remove"),
        "disk": ("stopped", "keep"),
    }
    theirs = {"mayfly-20260101-000000-theirs-abcdef", "jupyter"}
    assert left() == {"working", "disk", *theirs}

    user.run("reap", "--force")
    assert left() == {"working", *theirs}
    assert user.run("reap").stdout == ""
    user.run("reap", "--silent-after", "0")
    assert left() == theirs
    assert user.status("working")["reason"] == "silent"


def test_a_silent_pod_with_a_disk_is_stopped_and_an_unreadable_store_stops_reap(
    user, runpod, proxy
):
    user.spawn("sleep 600", "--volume-size", "10")
    proxy.faults.add("state.json", s3_proxy.error(403, "InvalidAccessKeyId"))
    proxy.faults.add("list-type.*state", s3_proxy.error(403, "InvalidAccessKeyId"))
    user.run("reap", "--silent-after", "0", code=1)
    assert runpod.pod.status == "RUNNING"
    proxy.faults.clear()
    proxy.faults.add("PUT", s3_proxy.error(507, "InsufficientStorage"))
    assert "takes no writes" in user.run("reap", "--silent-after", "0").stderr
    assert runpod.pod.status == "RUNNING"
    proxy.faults.clear()
    user.run("reap", "--silent-after", "0")
    assert runpod.pod.status == "EXITED"


def test_a_held_pod_is_left_and_its_hold_can_be_extended(user, runpod):
    held = user.spawn("false", "--keep-on-failure", "1h", "--wait", code=1)
    assert user.json("reap") == []
    (extended,) = user.json("extend", "A", "--by", "1h")
    hours = [datetime.fromisoformat(run["held_until"]) for run in (held, extended)]
    assert hours[1] - hours[0] == timedelta(hours=1)


def test_of_twin_pods_the_one_that_works_stays_and_a_dead_daemon_hides_nothing(
    user, runpod, s3, volume
):
    runpod.will_start = lambda request: len(runpod.pods) > 1
    run = user.spawn("sleep 600", "--detach")
    twin = runpod.create(runpod.creates()[0])
    until(lambda: user.status()["phase"] == "training")
    launch = json.loads(s3.contents(volume)[f"runs/{run['run_id']}/launch.json"])
    rehearsal = json.dumps(launch | {"provider": "docker", "model": "old"})
    s3.client.put_object(
        Bucket=volume, Key="runs/20200101-000000-old-0/launch.json", Body=rehearsal
    )
    user.env["DOCKER_HOST"] = f"unix://{user.scratch}/none.sock"

    assert [item["why"] for item in user.json("reap", code=1)] == ["duplicate"]
    assert runpod.billing() == [twin]
