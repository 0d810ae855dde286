"""`reap` as a command. Its decisions are tested in tests/unit/launcher/runs/test_reap.py."""

import json
from datetime import datetime, timedelta


def test_reap_shows_prices_is_quiet_for_cron_and_outlasts_a_dead_daemon(user, runpod, s3, volume):
    runpod.will_start = lambda request: False
    user.write(
        "launcher.toml", "[models.disk]\nvolume_size = 10\n[models.never]\nstart_timeout = 0.01"
    )
    runs = user.json("spawn", "--models", "disk,never", "--gpu", "A40", "--detach", "--", "true")
    runpod.pods[runs[0]["pod_id"]].end("EXITED", "stopAt")
    name = "mayfly-20260101-000000-theirs-abcdef"
    theirs = runpod.create({"name": name, "image": "x", "gpu": {"id": "NVIDIA A40"}})

    shown = user.run("reap", "--dry-run")
    assert "$0.40/h" in shown.stdout
    assert "$0.0027/h" in shown.stdout, "a stopped pod's 10 GB are not free"
    assert "not in this store" in shown.stderr

    launch = json.loads(s3.contents(volume)[f"runs/{runs[0]['run_id']}/launch.json"])
    rehearsal = json.dumps(launch | {"provider": "docker", "model": "old"})
    key = "runs/20200101-000000-old-0/launch.json"
    s3.client.put_object(Bucket=volume, Key=key, Body=rehearsal)
    user.env["DOCKER_HOST"] = f"unix://{user.scratch}/none.sock"
    reaped = {item["model"]: (item["why"], item["action"]) for item in user.json("reap", code=1)}
    assert reaped == {"disk": ("stopped", "remove"), "never": ("never_started", "remove")}
    assert [pod for pod in runpod.pods.values() if pod.status != "TERMINATED"] == [theirs]

    s3.client.delete_object(Bucket=volume, Key=key)
    assert user.run("reap").stdout == ""


def test_a_pod_is_silent_only_after_the_time_that_is_given(user, runpod):
    user.spawn("sleep 600")
    runpod.pod.agent().suspend()
    assert user.json("reap") == []
    (reaped,) = user.json("reap", "--silent-after", "0.001s")
    assert (reaped["why"], runpod.pod.status) == ("silent", "TERMINATED")


def test_a_held_pod_is_left_and_its_hold_can_be_extended(user, runpod):
    held = user.spawn("false", "--keep-on-failure", "1h", "--wait", code=1)
    assert user.json("reap") == []
    (extended,) = user.json("extend", "A", "--by", "1h")
    hours = [datetime.fromisoformat(run["held_until"]) for run in (held, extended)]
    assert hours[1] - hours[0] == timedelta(hours=1)
