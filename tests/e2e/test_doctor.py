"""`launcher doctor`, and the pod that it rents with --live."""

import json
import signal

import pytest

from agent.core.store.address import StoreAddress
from agent.core.store.opening import open_store
from tests.support.processes import LoopbackServer, until
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY


@pytest.fixture(autouse=True)
def no_docker(user):
    user.env["DOCKER_HOST"] = f"unix://{user.scratch}/none.sock"


def doctor(user, *flags, code=0, typed=""):
    done = user.run("doctor", "--json", *flags, code=code, typed=typed)
    for name, value in user.env.items():
        if name.endswith(("_API_KEY", "_SECRET", "_PASSWORD")):
            assert value not in done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["ok"] == (code == 0)
    assert all(bool(check["fix"]) == (check["status"] != "ok") for check in report["checks"])
    return {check["name"]: check for check in report["checks"]}, done.stderr


def with_status(status, checks):
    return [name for name, check in checks.items() if check["status"] == status]


def test_a_local_project_needs_no_account_and_no_docker(user):
    user.run("init")
    lines = user.run("doctor").stdout.splitlines()
    assert lines[0].split()[:5] == ["ok", "config", "launcher.toml", "is", "valid:"]
    assert "ok       docker           Not needed: this project builds no image." in lines
    checks, _ = doctor(user, "--provider", "runpod", "--image", "127.0.0.1:9/job", code=1)
    assert with_status("failed", checks) == ["runpod key", "store for pods"]


def test_one_failure_hides_no_other_check(user, runpod, vast, volume, proxy):
    store = f"s3://{volume}", proxy.url, "", ACCESS_KEY, SECRET_KEY
    user.write("launcher.toml", "comand = 'x'\n")
    user.write(".env.runpod", "HF_TOKEN=hf_0123456789\n")
    user.env["RUNPOD_API_KEY"], vast.credit = "rpa_wrong-0123456789", 0
    checks, _ = doctor(user, code=1)
    assert with_status("failed", checks)[:2] == ["config", "runpod key"]
    assert "Did you mean command?" in checks["config"]["detail"]
    assert checks["vast balance"]["status"] == "failed"
    assert checks["vast balance"]["detail"] == "$0.00 of credit."
    assert checks["keys file"]["fix"].startswith("chmod 600 ")
    assert {"vast key", "store", "store for pods", "ssh"} <= set(with_status("ok", checks))
    assert list(open_store(StoreAddress(*store)).walk("")) == []


def test_the_registry_is_asked_about_pulls_and_pushes(user, runpod):
    may_push, asked = False, []

    def registry(request):
        asked.append(f"{request.command} {request.path}")
        if "Authorization" not in request.headers:
            return request.answer(401, headers={"WWW-Authenticate": "Basic"})
        if request.command == "POST":
            return request.answer(202 if may_push else 403, b"", {"Location": f"{request.path}7"})
        return request.answer(404 if request.path.endswith("/gone") else 200, b"{}")

    server = LoopbackServer(registry)
    repository = server.url.removeprefix("http://") + "/me/job"
    user.env |= {"MAYFLY_REGISTRY_USERNAME": "me", "MAYFLY_REGISTRY_PASSWORD": "open-sesame"}
    user.write(
        "launcher.toml", f"command = 'x'\nimage.repository = '{repository}'\npod.gpu = 'A40'"
    )
    try:
        checks, _ = doctor(user, "--image", f"{repository}:gone", code=1)
        assert with_status("failed", checks) == ["image", "registry"]
        may_push = True
        checks, _ = doctor(user, "--image", f"{repository}:1")
        assert with_status("warning", checks) == []
        assert checks["offers"]["detail"] == "1 offer of A40, from $0.40/h."
        assert "DELETE /v2/me/job/blobs/uploads/7" in asked
        del user.env["MAYFLY_IMAGE"]
        checks, _ = doctor(user, code=1)
        assert with_status("failed", checks) == ["image", "docker"]
    finally:
        server.close()


def test_live_reports_each_link_and_sends_nothing_of_the_project(
    user, runpod, fake_driver, monkeypatch
):
    monkeypatch.setattr("launcher.doctor.deadline.LEAD_S", 4)
    runpod.pod_env["LD_LIBRARY_PATH"] = fake_driver
    user.env |= {"HF_TOKEN": "hf_0123456789", "MAYFLY_GPU": "H100", "MAYFLY_WEBHOOK": runpod.url}
    user.write("launcher.toml", "command = 'x'\nsetup = 'exit 1'\nsecrets = ['HF_TOKEN']\n")
    user.write("private.py", "")
    checks, said = doctor(user, "--live", typed="n\n")
    assert "V100 SXM2 on RunPod, EU-RO-1, volume mounted, at $0.23/h" in said
    assert "a second pod may try the provider's stopAt. Expect about $0.03. Worst case $" in said
    assert runpod.creates() == []

    checks, said = doctor(user, "--live", "--yes")
    links = ["missing key", "start", "gpu", "store", "ending", "ladder", "clean-up"]
    links += ["stopAt move", "stopAt stop", "second pod"]
    assert with_status("ok", checks)[-len(links) :] == [f"live {link}" for link in links]
    assert checks["live odd names"]["detail"].startswith("Not tried"), "a stand-in mounts nothing"
    assert checks["live gpu"]["detail"] == "CUDA sees 1 GPU."
    assert checks["live ending"]["detail"] == "The pod ended itself by delete_with_pod_key."
    hello, _ = runpod.pods.values()
    assert (hello.ended_by, runpod.existing()) == ("delete by pod", [])
    assert not {"HF_TOKEN", "MAYFLY_WEBHOOK", "MAYFLY_ACCOUNT_KEY"} & {*hello.request["env"]}
    assert "Uploaded 2 files" in said


def test_live_claims_no_gpu_that_it_did_not_see(user, vast):
    report = json.loads(user.ask("doctor", "--json", "--live", "--yes"))
    checks = {check["name"]: check for check in report["checks"]}
    assert checks["live gpu"]["status"] == "warning"
    assert checks["live gpu"]["detail"].startswith("No GPU was seen")
    assert checks["live ending"]["detail"] == "The pod ended itself by destroy_with_pod_key."
    assert vast.existing() == []


@pytest.mark.parametrize(("may", "said"), [({"stop"}, "ONLY STOPPED"), ((), "DID NOT END ITSELF")])
def test_a_pod_that_cannot_delete_itself_is_deleted_and_fails(user, runpod, may, said):
    runpod.pod_key_may, runpod.graphql_retired = {"graphql", *may}, True
    checks, _ = doctor(user, "--live", "--yes", code=1)
    assert with_status("failed", checks) == ["live ending"]
    assert said in checks["live ending"]["detail"]
    assert "send_account_key" in checks["live ending"]["fix"]
    assert "not work: delete_with_pod_key, graphql_terminate" in checks["live ladder"]["detail"]
    assert (len(runpod.pods), runpod.existing()) == (1, [])
    assert "cannot delete itself" in user.run("spawn", "--dry-run", "--", "true").stderr


def test_spawn_warns_of_pods_that_cannot_end_themselves_until_that_is_mended(user, vast):
    def warns(*flags):
        return "cannot delete itself" in user.run("spawn", "--dry-run", *flags, "--", "true").stderr

    may, vast.pod_key_may = vast.pod_key_may, ()
    checks, _ = doctor(user, "--live", "--yes", "--send-account-key")
    assert checks["live ladder"]["detail"] == (
        "Worked: destroy_with_account_key. Did not work: destroy_with_pod_key. Not tried: stop."
    )
    assert (warns(), warns("--send-account-key")) == (True, False)
    vast.pod_key_may = may
    doctor(user, "--live", "--yes")
    assert not warns()


def test_the_report_can_be_pasted_anywhere(user, vast):
    key = user.env.pop("VAST_API_KEY")
    (user.home / ".vast_api_key").write_text(key)
    (keys := user.home / "keys.env").write_text("")
    keys.chmod(0o644)
    user.write("launcher.toml", f"command = 'x'\nimage.reference = 'x {key}'")
    del user.env["MAYFLY_IMAGE"]
    text = user.run("doctor", "--json", "--env-file", keys, code=1).stdout
    checks = {check["name"]: check for check in json.loads(text)["checks"]}
    assert checks["keys file"]["fix"] == "chmod 600 ~/keys.env"
    assert "'x ***' is not an image" in checks["image"]["detail"]
    assert key not in text
    assert str(user.home) not in text


def test_ctrl_c_leaves_no_pod(user, runpod):
    runpod.will_start = lambda request: False
    with user.start("doctor", "--live", "--yes") as process:
        until(lambda: runpod.pods)
        process.send_signal(signal.SIGINT)
        assert "The pod was deleted from here." in process.communicate()[0]
    assert (process.returncode, runpod.existing()) == (1, [])
