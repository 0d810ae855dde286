"""`launcher spawn` against RunPod's stand-in: the requests, its answers, and real signals."""

import json
import signal
import threading
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.processes import until
from tests.support.runpod_stand_in import ACCOUNT_KEY, RefusalError
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY

CREATE = "POST /v2/pods by"


@pytest.fixture
def idle(runpod):
    """For tests of the request alone."""
    runpod.will_start = lambda request: False
    return runpod


def refuse(status, detail, when=lambda request: True):
    def vet(request):
        if when(request):
            raise RefusalError(status, detail)

    return vet


def test_the_request_carries_every_choice_and_a_backstop(user, idle, volume):
    flags = "--gpu h100 --gpu-count 2 --disk 80 --data-centre eu-ro-1 --max-runtime 6h"
    spawned = user.run("spawn", *flags.split(), "--detach", "--", "true")

    (request,) = idle.creates()
    stop_in = datetime.fromisoformat(request.pop("stopAt")) - datetime.now(UTC)
    assert timedelta(hours=6, minutes=30) < stop_in < timedelta(hours=7, minutes=5)
    assert request.pop("name") == f"mayfly-{request.pop('env')['MAYFLY_RUN_ID']}"
    assert "entrypoint-self-terminate.sh" in request.pop("cmd")[0]  # the registry cannot be asked
    assert request == {
        "entrypoint": ["bash", "-c"],
        "ports": ["22/tcp"],
        "startSsh": True,
        "image": "127.0.0.1:9/me/job:1",
        "gpu": {"id": "NVIDIA H100 PCIe", "count": 2},
        "cloud": "SECURE",
        "disk": 80,
        "dataCenterIds": ["EU-RO-1"],
        "mounts": {"network": [{"volumeId": volume, "path": "/workspace"}]},
    }
    assert "$4.80/h" in spawned.stderr
    assert "never starts" in spawned.stderr
    assert "safe to close" not in spawned.stderr


def test_a_dry_run_shows_the_very_request_masked_and_changes_nothing(user, idle, s3, volume):
    user.env["HF_TOKEN"] = "hf_secret"
    user.write("launcher.toml", 'secrets = ["HF_TOKEN"]\npod = {gpu = "A40", cloud = "Secure"}')
    text = user.run("spawn", "--dry-run", "--send-account-key", "--", "true").stdout
    shown = user.spawn("true", "--dry-run")

    assert "$0.40/h" in text
    assert [s for s in (ACCOUNT_KEY, ACCESS_KEY, SECRET_KEY, "hf_secret") if s in text] == []
    assert (idle.creates(), s3.contents(volume)) == ([], {})

    run_id = user.spawn("true", "--detach")["run_id"]
    sent = json.dumps(idle.creates()[0] | {"stopAt": shown["request"]["stopAt"]})
    for secret in (ACCESS_KEY, SECRET_KEY, "hf_secret"):
        sent = sent.replace(secret, "***")
    assert json.loads(sent.replace(run_id, shown["run_id"])) == shown["request"]


def test_sold_out_choices_are_passed_over_and_the_volume_is_left_last(user, idle):
    idle.vet = refuse(400, "no instances", lambda r: "mounts" in r or "A40" in r["gpu"]["id"])
    idle.faults.add(CREATE, 429, times=1)
    run = user.spawn("true", "--gpu", "A40", "a6000", "--detach")
    assert [(r["gpu"]["id"], "mounts" in r) for r in idle.creates()[1:]] == [
        ("NVIDIA A40", True),
        ("NVIDIA RTX A6000", True),
        ("NVIDIA A40", False),
        ("NVIDIA RTX A6000", False),
    ]
    assert (run["gpu"], run["price_per_hour"]) == ("RTX A6000", 0.55)


@pytest.mark.parametrize(
    ("status", "detail", "advice"),
    [
        (402, "insufficient balance", "Add credit"),
        (422, f"bad value {SECRET_KEY}", "bad value ***"),
        (400, "stopAt must be in the future", "clock"),
    ],
)
def test_a_refusal_that_no_other_gpu_mends_is_not_retried(user, idle, status, detail, advice):
    idle.vet = refuse(status, detail)
    run = user.spawn("true", "--gpu", "A40,A6000", code=1)
    assert (run["status"], run["reason"], len(idle.creates())) == ("failed", "create_failed", 1)
    assert advice in run["detail"]


def test_a_refused_stop_at_is_dropped_with_a_warning(user, idle):
    idle.vet = refuse(422, "additional properties 'stopAt' not allowed", lambda r: "stopAt" in r)
    assert "refused stopAt" in user.run("spawn", "--detach", "--", "true").stderr
    assert "stopAt" not in idle.pod.request


def test_a_lost_reply_makes_no_second_pod_even_on_a_later_page(user, idle):
    for number in range(5):
        idle.create({"name": f"other-{number}", "image": "x", "gpu": {"id": "NVIDIA A40"}})
    idle.faults.add(CREATE, "lose reply")
    run = user.spawn("true", "--detach")
    assert (len(idle.creates()), idle.pods[run["pod_id"]].request["name"]) == (1, run["pod_name"])


def test_a_first_pod_that_turns_up_after_the_second_is_deleted(user, idle, monkeypatch):
    monkeypatch.setattr("launcher.launch.create.LOOK_AGAIN_AFTER_S", (0,))
    idle.faults.add(CREATE, 504, times=1)
    idle.faults.add(CREATE, lambda: idle.create(idle.creates()[0]), times=1)
    run = user.spawn("true", "--detach")
    assert len(idle.pods) == 2
    assert [pod.id for pod in idle.billing()] == [run["pod_id"]]


def test_when_nothing_can_be_known_no_more_is_sent_and_a_stray_pod_ends_itself(user, idle):
    idle.faults.add(CREATE, "lose reply")
    idle.faults.add("GET /v2/pods by", 403)
    run = user.spawn("touch $SCRATCH/trained", code=1)
    assert "may exist" in run["detail"]
    idle.pod.start()
    until(lambda: not idle.billing())
    assert not (user.scratch / "trained").exists()


def test_if_c_fails_a_and_b_keep_their_pods_and_the_exit_code_tells(user, idle):
    idle.vet = refuse(400, "no instances", lambda request: "-c-" in request["name"])
    spawned = user.run("spawn", "--models", "A,B,C", "--detach", "--json", "--", "true", code=1)
    assert [run["reason"] for run in json.loads(spawned.stdout)] == [None, None, "no_capacity"]
    assert "Error: C: No pod" in spawned.stderr
    assert len(idle.billing()) == 2


def test_a_late_pod_that_cannot_be_deleted_is_not_called_gone(user, idle):
    idle.faults.add("DELETE", 403)
    spawned = user.run("spawn", "--start-timeout", "0.1s", "--", "true", code=1)
    assert f"{idle.pod.id} may still be billing" in spawned.stderr
    assert "safe to close" not in spawned.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_launch_leaves_no_pod_unrecorded(user, idle, number):
    may_answer = threading.Event()
    held = idle.faults.add(CREATE, may_answer.wait)
    launcher = user.start("spawn", "--models", "A", "B", "--manifest", "m.json", "--", "true")
    until(lambda: held.hits == 2)
    launcher.send_signal(number)
    may_answer.set()
    launcher.communicate()
    until(lambda: len(idle.pods) == 2)

    assert launcher.returncode != 0
    assert {run["pod_id"] for run in user.json("status")} == set(idle.pods)
    if number == signal.SIGINT:
        assert len(json.loads((user.project / "m.json").read_text())) == 2
    user.run("down", "--all")
    assert idle.billing() == []


@pytest.mark.parametrize(
    ("flags", "config", "said"),
    [
        ("--gpu A600", "", "Did you mean A6000?"),
        ("--gpu A40 --gpu-count 16", "", "no machine with 16"),
        ("--gpu A40 --cloud community", "", "community cloud has no"),
        ("--data-center EU-R0-1", "", "Did you mean EU-RO-1?"),
        ("--volume nope", "", "no network volume nope"),
        ("--store results", "", "cannot reach the store"),
        ("", 'image.registry_auth = "mine"', "no registry credential"),
    ],
)
def test_bad_input_is_refused_before_anything_exists(user, idle, s3, volume, flags, config, said):
    user.write("launcher.toml", config)
    assert said in user.run("spawn", *flags.split(), "--", "true", code=2).stderr
    assert (idle.creates(), s3.contents(volume)) == ([], {})


def test_a_wrong_key_and_a_missing_image_each_name_their_fix(user, idle):
    user.env["RUNPOD_API_KEY"] = "rpa_expired"
    message = user.run("spawn", "--", "true", code=1).stderr
    assert "expired. Make a new one" in message
    assert "rpa_expired" not in message
    del user.env["MAYFLY_IMAGE"]
    assert "launcher build-push" in user.run("spawn", "--", "true", code=2).stderr


def test_the_key_of_a_runpod_profile_is_the_last_resort(user, idle):
    del user.env["RUNPOD_API_KEY"]
    assert "RUNPOD_API_KEY" in user.run("spawn", "--", "true", code=2).stderr
    (user.home / ".runpod").mkdir()
    (user.home / ".runpod/config.toml").write_text(f'[default]\napi_key = "{ACCOUNT_KEY}"\n')
    assert user.spawn("true", "--detach")["pod_id"] == idle.pod.id


def test_a_closed_terminal_does_not_end_the_care_of_a_pod(user, idle):
    user.write("launcher.toml", "limits = {start_timeout = 0.3, max_replacements = 0}")
    launcher = user.start("spawn", "--models", "A", "--", "true")
    launcher.stderr.close()
    launcher.wait()
    assert (user.status()["pod_id"], idle.pod.status) == (idle.pod.id, "TERMINATED")


@pytest.mark.parametrize("words", ["A B C", "--max-runtime 6 h", "--disk 5 GB -- true"])
def test_a_stray_word_is_never_taken_for_the_command(user, words):
    user.write("launcher.toml", 'command = "true"')
    assert "belongs to no option" in user.run("spawn", *words.split(), code=2).stderr
